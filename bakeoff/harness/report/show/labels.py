"""Short names for the cases of a run: what all of them share is said once."""

from collections.abc import Iterable

from bakeoff.harness.ops import case_of


class Labels:
    """`labels[key]` has the words of a case that some other case lacks, and `shared` has the rest."""

    def __init__(self, keys: Iterable[str]) -> None:
        cases = {key: case_of(key) for key in keys}
        words = {key: str(case).removeprefix(f"{case.op} ").split() for key, case in cases.items()}
        first, *others = [*words.values()] or [[]]
        common = set(first).intersection(*others)
        self.shared = " ".join(word for word in first if word in common)
        self._labels = {key: " ".join(word for word in own if word not in common) for key, own in words.items()}
        if len(set(self._labels.values())) < len(cases):
            self._labels = {key: f"{self._labels[key]} seed={case.seed}".strip() for key, case in cases.items()}
        self.is_single = len(cases) == 1

    def __getitem__(self, key: str) -> str:
        return self._labels[key] or "the plain case"
