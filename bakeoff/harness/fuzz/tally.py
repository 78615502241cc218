"""What the workers of one fuzz have found and covered, and the summary of it."""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from bakeoff.harness.common import FAULTS, Status, counted
from bakeoff.harness.fuzz.cases.draws import is_large
from bakeoff.harness.fuzz.cases.guesses import candidates
from bakeoff.harness.fuzz.cases.tensors import kind_of_values
from bakeoff.harness.fuzz.findings import Finding
from bakeoff.harness.ops import Case, Outcome, Signature, setting_of
from bakeoff.harness.ops.rules.coverage import UNKNOWN, Coverage, Record, gaps_line, untried
from bakeoff.harness.ops.values import MASKS, PADDED, POISONED, ZERO_BLOCKS

_GUESSES = {
    MASKS[0]: "-inf masks",
    ZERO_BLOCKS: "blocks of zeros",
    POISONED: "garbage in unread elements",
    PADDED: "padding indices",
}
_WITH_NAN = {"nan", "special", "bits"}


class Tally:
    """Hold `lock` to change it."""

    def __init__(self, op: Signature, variants: Sequence[str]) -> None:
        self.op, self.variants, self.lock = op, variants, threading.RLock()
        self.findings: list[Finding] = []
        self.coverage = {name: Coverage(op) for name in variants}
        self.counts: defaultdict[str, Counter[Status]] = defaultdict(Counter)
        self.too_slow: Counter[str] = Counter()  # by variant, the trials that it skipped
        self.cases = self.large_cases = self.unjudged_cases = 0
        self.without_an_answer: Case | None = None  # the smallest on which the reference gives NaN
        self._reasons: dict[tuple[str, Status], str] = {}
        self._checked, self._patterns = Coverage(op), set[str]()

    def add(self, case: Case, outcomes: Mapping[str, Outcome]) -> None:
        with self.lock:
            self.cases += 1
            self.unjudged_cases += any(one.is_partly_unjudged or one.is_inconclusive for one in outcomes.values())
            for name, outcome in outcomes.items():
                self.counts[name][outcome.status] += 1
                if outcome.message and not outcome.fault:
                    self._reasons.setdefault((name, outcome.status), outcome.message)
                if outcome.status == Status.OK:
                    self.coverage[name].add_passed(case)
            if any(outcome.status in (Status.OK, *FAULTS) for outcome in outcomes.values()):
                self.large_cases += is_large(case)
                self._checked.add_passed(case)
                self._patterns |= {kind_of_values(setting_of(case, "values", name)) for name in self.op.tensor_names}

    @property
    def faults(self) -> list[Finding]:
        """The findings, without the known faults."""
        return [finding for finding in self.findings if not finding.failure.known]

    @property
    def unchecked(self) -> list[str]:
        """The variants on which no trial could have shown a fault."""
        return [name for name in self.variants if not any(self.counts[name][one] for one in (Status.OK, *FAULTS))]

    @property
    def untried(self) -> list[str]:
        op = self.op
        askable = {kind_of_values(word) for name in op.tensor_names for word in candidates(op, name)}
        words = [text for kind, text in _GUESSES.items() if kind in askable and kind not in self._patterns]
        words += ["NaN inputs"] * self._patterns.isdisjoint(_WITH_NAN) + ["offsets past 2^31"] * (not self.large_cases)
        return [*untried(op, self._checked), *words, *["gradients"] * (not op.backward), "autocast"]

    def records_of(self, name: str) -> list[Record]:
        """A variant's evidence, as a run stores it."""
        faults = (finding for finding in self.faults if finding.variant == name)
        return self.coverage[name].records + [Record(UNKNOWN, None, f.case.key, f.status, f.message) for f in faults]

    def report(self) -> list[str]:
        """The findings, each variant's count of outcomes, and what the search does not speak for."""
        lines = [line for finding in self.findings for line in (*finding.lines(), "")]
        for name in self.variants:
            counts = ", ".join(
                f"{self.counts[name][status]:,} {status}" for status in Status if self.counts[name][status]
            )
            spared = f", {self.too_slow[name]:,} left out as maybe too slow" if self.too_slow[name] else ""
            lines.append(f"{name}: {counts or 'no case ran'}{spared}")
            if name in self.unchecked:
                reasons = (f"; {status}: {why}" for (of, status), why in self._reasons.items() if of == name)
                lines.append(f"  no case was checked{''.join(reasons)}")
        if case := self.without_an_answer:
            lines.append(f"The reference itself gives NaN on {case} seed={case.seed}, whose inputs hold none.")
        lines.append(gaps_line(self.untried, self.unjudged_cases))
        large = f" ({self.large_cases:,} past 2^31 bytes)" if self.large_cases else ""
        known = len(self.findings) - len(self.faults)
        found = f"{counted(len(self.faults), 'finding')}, {counted(known, 'known fault')}"
        return [*lines, f"{counted(self.cases, 'case')}{large}, {found}"]

    def to_data(self) -> dict[str, Any]:
        variants = {
            name: {
                "outcomes": {status: count for status, count in self.counts[name].items() if count},
                "too_slow": self.too_slow[name],
                "passed": {trait: sorted(values) for trait, values in self.coverage[name].passed.items() if values},
            }
            for name in self.variants
        }
        return {
            "op": self.op.name,
            "cases": self.cases,
            "findings": [finding.to_data() for finding in self.faults],
            "known_faults": [finding.to_data() for finding in self.findings if finding.failure.known],
            "variants": variants,
            "untried": self.untried,
            "unjudged_cases": self.unjudged_cases,
            "reference_gives_nan": self.without_an_answer and self.without_an_answer.to_data(),
        }
