"""One case under the baseline and the candidate, and the verdicts that it can get."""

import math
from dataclasses import dataclass
from enum import StrEnum

from bakeoff.harness.core import Case, Status
from bakeoff.harness.core.status import FAULTS


class Verdict(StrEnum):
    """The worst first."""

    BROKEN = "broken"
    REGRESSED = "regressed"
    UNDECIDED = "undecided"
    ACCEPTED = "accepted"
    ALREADY_FAILING = "already failing"
    FIXED = "fixed"
    IMPROVED = "improved"
    NEW = "new"
    SAME = "same"
    SKIPPED = "skipped"


FAILING = (Verdict.BROKEN, Verdict.REGRESSED)
TIMED = (Verdict.REGRESSED, Verdict.ACCEPTED, Verdict.IMPROVED, Verdict.SAME)
# The status of a variant that one side does not have.
ABSENT = Status.UNSUPPORTED, "there is no such variant, or it is unavailable"

Outcome = tuple[Status, str]


@dataclass
class Comparison:
    case: Case
    names: tuple[str, str]  # the baseline's variant and the candidate's
    verdict: Verdict = Verdict.UNDECIDED
    note: str = ""
    times_us: tuple[float, float] = (math.nan, math.nan)
    # The candidate's time over the baseline's, and the ends of its 95% interval.
    ratio: tuple[float, float, float] = (math.nan, math.nan, math.nan)
    replicates: int = 0

    @property
    def variants(self) -> str:
        return " -> ".join(dict.fromkeys(self.names))

    def settle_by_status(self, before: Outcome, after: Outcome) -> bool:
        """Whether one side has no time, in which case the statuses give the verdict."""
        (was, _), (now, _) = before, after
        if was == now == Status.OK:
            return False
        if now == Status.OK:
            self.verdict = Verdict.NEW if was == Status.UNSUPPORTED else Verdict.FIXED
        elif was in FAULTS and (now == was or now not in (Status.WRONG, Status.CRASH)):
            self.verdict = Verdict.ALREADY_FAILING
        else:
            self.verdict = Verdict.BROKEN if was == Status.OK or now in FAULTS else Verdict.SKIPPED
        message = after[1] if now != Status.OK else before[1]
        self.note = f"was {was}, is {now}" + (f": {message}" if message else "")
        return True

    def compare_inputs(self, before: object, after: object) -> None:
        if before != after:
            self.note = "the two sides drew different data from one seed"
