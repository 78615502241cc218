"""One case under the baseline and the candidate, and the verdicts that it can get."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from bakeoff.harness.common import FAULTS, Status
from bakeoff.harness.common.text import change_text
from bakeoff.harness.ops import NO_CONCESSIONS, Case, Concessions


class Verdict(StrEnum):
    """The verdicts, from the worst to the best."""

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
# The candidate has no right result.
NOT_PASSED = (Verdict.BROKEN, Verdict.ALREADY_FAILING, Verdict.SKIPPED)
TIMED = (Verdict.REGRESSED, Verdict.IMPROVED, Verdict.SAME)
# These say that the candidate is right, which an inconclusive check has not shown.
_VOUCHING = (Verdict.FIXED, Verdict.IMPROVED, Verdict.NEW, Verdict.SAME)
# The statuses that come with a time.
PASSED = (Status.OK, Status.INCONCLUSIVE)
# The status of a variant that one side does not have.
ABSENT = Status.UNSUPPORTED, "there is no such variant, or it is unavailable"

Outcome = tuple[Status, str]


def is_shared_fault(was: Status, now: Status) -> bool:
    """Whether the candidate's failure is no worse than the baseline's."""
    return was in FAULTS and (now == was or now not in (Status.WRONG, Status.CRASH))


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
    is_noisy: bool = False  # whether noise is what left it undecided
    is_host_gated: bool = False
    slower_host: float = 0  # the ratio of the host times, if it is over the threshold
    outcome: Outcome = (Status.OK, "")  # the candidate's, even if the baseline fails too
    # For each replicate, the log of the candidate's time over the baseline's.
    calm_logs: list[float] = field(default_factory=list)
    disturbed_logs: list[float] = field(default_factory=list)
    concessions: Concessions = NO_CONCESSIONS  # those of the candidate that the baseline does not need

    def compare_concessions(self, before: Concessions, after: Concessions) -> None:
        self.concessions = after.beyond(before, self.case.dtype)

    @property
    def variants(self) -> str:
        return " -> ".join(dict.fromkeys(self.names))

    def settle_by_status(self, before: Outcome, after: Outcome) -> bool:
        """Whether one side has no time, in which case the statuses give the verdict."""
        (was, _), (now, _) = before, after
        self.outcome, self.is_inconclusive = after, now == Status.INCONCLUSIVE
        if was in PASSED and now in PASSED:
            return False
        if now in PASSED:
            self.verdict = Verdict.NEW if was == Status.UNSUPPORTED else Verdict.FIXED
        elif is_shared_fault(was, now):
            self.verdict = Verdict.ALREADY_FAILING
        else:
            self.verdict = Verdict.BROKEN if was in PASSED or now in FAULTS else Verdict.SKIPPED
        message = after[1] if now not in PASSED else before[1]
        self.note = f"was {was}, is {now}" + (f": {message}" if message else "")
        return True

    def flag_if_inconclusive(self) -> None:
        """Called after the times have given a verdict. A regression stays a regression."""
        if self.is_inconclusive:
            self.verdict = Verdict.INCONCLUSIVE if self.verdict in _VOUCHING else self.verdict
            self.note = "; ".join(filter(None, ["the check is inconclusive: zeros would pass too", self.note]))

    def compare_inputs(self, before: object, after: object) -> None:
        if before != after:
            self.add_note("the two sides drew different data from one seed")

    def blame_noise(self, disturbance: str) -> None:
        if self.verdict == Verdict.UNDECIDED:
            self.is_noisy = True
            self.add_note(f"noisy: {disturbance}" if disturbance else "noisy")

    def weigh_host(self, verdict: Verdict, ratio: float, *, is_slower: bool, is_gated: bool) -> None:
        """`verdict` is the one that the host times would get alone."""
        self.is_host_gated, self.slower_host = is_gated, 0
        if is_slower:
            self.slower_host = ratio
            self.add_note(f"host time {change_text(ratio)}")
        if is_gated and verdict in (Verdict.REGRESSED, Verdict.UNDECIDED) and self.verdict != Verdict.REGRESSED:
            self.verdict = verdict
            if not is_slower:
                self.add_note("the host time is undecided")

    def add_note(self, text: str) -> None:
        self.note = "; ".join(filter(None, [self.note, text]))
