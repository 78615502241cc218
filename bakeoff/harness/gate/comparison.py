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
    INCONCLUSIVE = "inconclusive"
    ACCEPTED = "accepted"
    ALREADY_FAILING = "already failing"
    FIXED = "fixed"
    IMPROVED = "improved"
    NEW = "new"
    SAME = "same"
    SKIPPED = "skipped"


FAILING = (Verdict.BROKEN, Verdict.REGRESSED)
UNSURE = (Verdict.UNDECIDED, Verdict.INCONCLUSIVE)
TIMED = (Verdict.REGRESSED, Verdict.IMPROVED, Verdict.SAME)
# These say that the candidate is right, which an inconclusive check has not shown.
_VOUCHING = (Verdict.FIXED, Verdict.IMPROVED, Verdict.NEW, Verdict.SAME)
# The statuses that come with a time.
PASSED = (Status.OK, Status.INCONCLUSIVE)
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
    is_inconclusive: bool = False  # the check of the candidate's result

    @property
    def variants(self) -> str:
        return " -> ".join(dict.fromkeys(self.names))

    def settle_by_status(self, before: Outcome, after: Outcome) -> bool:
        """Whether one side has no time, in which case the statuses give the verdict."""
        (was, _), (now, _) = before, after
        self.is_inconclusive = now == Status.INCONCLUSIVE
        if was in PASSED and now in PASSED:
            return False
        if now in PASSED:
            self.verdict = Verdict.NEW if was == Status.UNSUPPORTED else Verdict.FIXED
        elif was in FAULTS and (now == was or now not in (Status.WRONG, Status.CRASH)):
            self.verdict = Verdict.ALREADY_FAILING
        else:
            self.verdict = Verdict.BROKEN if was in PASSED or now in FAULTS else Verdict.SKIPPED
        message = after[1] if now not in PASSED else before[1]
        self.note = f"was {was}, is {now}" + (f": {message}" if message else "")
        return True

    def flag_if_inconclusive(self) -> None:
        """Called once the times have had their say. A slowdown stays one."""
        if self.is_inconclusive:
            self.verdict = Verdict.INCONCLUSIVE if self.verdict in _VOUCHING else self.verdict
            self.note = "; ".join(filter(None, ["the check is inconclusive: zeros would pass too", self.note]))

    def compare_inputs(self, before: object, after: object) -> None:
        if before != after:
            self.note = "the two sides drew different data from one seed"
