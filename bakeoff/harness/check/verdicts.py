"""What is said of one solution."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bakeoff.harness.common import Failure, Kind, Style
from bakeoff.harness.common.text import terminal_width

RIGHT, IMPRECISE, WRONG, INCONCLUSIVE = "right", "imprecise", "wrong", "inconclusive"
_FAULTS = dict.fromkeys([Kind.NUMBERS, Kind.DISTRIBUTION, Kind.FORM, Kind.SHAPE, Kind.DTYPE, Kind.DEVICE], "numbers")
_FAULTS |= dict.fromkeys([Kind.EXCEPTION, Kind.CRASH, Kind.TIMEOUT, Kind.OUT_OF_MEMORY], "crash") | {
    Kind.BUILD: "build"
}


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass
class Judgement:
    """docs/reference/check.md explains the fields."""

    problem: str
    solution: str
    key: str  # of both files and the options
    verdict: str = INCONCLUSIVE
    reason: str = ""
    case: str = ""
    reproducer: str = ""
    sizes: str = ""
    at_other_sizes: str = ""
    mode: str = ""
    weights: str = ""
    passes_own_check: bool | None = None
    launches_own_kernel: bool | None = None
    hardware: str = ""
    tf32: dict[str, bool] | None = None
    time_us: float | None = None
    speedup: float | None = None
    speedup_over_compile: float | None = None
    noisy: bool = False
    format: str = "KernelBench"
    status: str = ""  # of the call that showed it wrong
    failure: Failure | None = None  # the same call's
    is_final: bool = False  # or else a resumed batch judges it again, since a missing library may be there by then
    workloads: list[dict[str, Any]] = field(default_factory=list)
    least_speedup: float | None = None  # at the near ends of both intervals, less what two processes differ by
    why_own_check_differs: str = ""
    imports: dict[str, str] = field(default_factory=dict)  # the digest of each file of the project that it loaded

    @property
    def fault(self) -> str:
        """What kind of failure it has: "numbers", "rule", "build", "crash", or "" for none."""
        return _FAULTS.get(self.failure.kind, "rule") if self.failure else ""

    @property
    def is_current(self) -> bool:
        return all(Path(path).is_file() and digest_of(Path(path)) == digest for path, digest in self.imports.items())

    @property
    def is_right_and_faster(self) -> bool:
        return self.verdict == RIGHT and not self.noisy and (self.least_speedup or self.speedup or 0) > 1

    def to_line(self) -> str:
        return json.dumps(dataclasses.asdict(self) | {"fault": self.fault})

    def __str__(self) -> str:
        problem = Path(self.problem)
        named = problem.parent.name if problem.name == "definition.json" else problem.name
        head = f"{Path(self.solution).name} for {named}: {self.verdict}" + " (a broken rule)" * (self.fault == "rule")
        style = Style(width=terminal_width() - 2)
        lines = [line for detail in self._details() for line in style.paragraph(detail).splitlines()]
        return "\n  ".join([style.text(head), *lines])

    def _details(self) -> Iterator[str]:
        if self.reason:
            yield self.reason
        if self.speedup is not None:
            compiled = f", {self.speedup_over_compile:.2f}x torch.compile" if self.speedup_over_compile else ""
            tf32 = "".join(f", TF32 {'on' if on else 'off'} for {what}" for what, on in (self.tf32 or {}).items())
            form = ".2f" if self.speedup >= 0.1 else ".2g"
            doubt = (
                " (noisy)" if self.noisy else " (within noise)" * (self.speedup > 1 and not self.is_right_and_faster)
            )
            yield f"{self.time_us:,.1f} us: {self.speedup:{form}}x eager torch{compiled}{doubt}{tf32}"
        if self.launches_own_kernel is False:
            yield "it launches no kernel of its own"
        named = {
            "input": self.case,
            "reproducer": self.reproducer,
            "sizes": self.sizes,
            "only at other sizes": self.at_other_sizes,
            "mode": self.mode,
            "weights": self.weights * (self.weights != "none"),
            f"{self.format}'s own check": {True: "passes", False: "fails", None: ""}[self.passes_own_check],
            "the two differ since": self.why_own_check_differs,
        }
        yield from (f"{name}: {text}" for name, text in named.items() if text)


class Judgements(list[Judgement]):
    """It prints as the command's output."""

    def __repr__(self) -> str:
        return "\n".join([*map(str, self), tally(self)])


def tally(judgements: Sequence[Judgement]) -> str:
    counts = {word: sum(one.verdict == word for one in judgements) for word in (RIGHT, IMPRECISE, WRONG, INCONCLUSIVE)}
    faster = sum(one.is_right_and_faster for one in judgements)
    said = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    if counts[RIGHT] and all(one.speedup is None for one in judgements):
        return f"{said}; none was timed"
    share = f"{faster:,} of {len(judgements):,} ({faster / len(judgements):.0%})"
    return f"{said}; {share} right and faster than eager torch"
