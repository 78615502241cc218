"""What a worker finds out about one variant on one case."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from bakeoff.harness.common import FAULTS, Failure, Status
from bakeoff.harness.ops.case import Case


@dataclass(frozen=True)
class Result:
    """A measurement. Only an `ok` or `inconclusive` one has figures."""

    case: Case
    variant: str
    source_hash: str
    status: Status
    message: str = ""
    known_fault: str = ""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    host_us: float | None = None
    floor_us: float | None = None
    peak_bytes: int | None = None
    samples_us: list[float] | None = None
    checksum: str | None = None
    error_ulps: float | None = None
    unjudged: float | None = None
    precision: str | None = None
    overwrites: str | None = None  # names, with spaces between
    flops: float | None = None
    bytes_moved: int | None = None
    noisy: bool = False
    disturbance: str = ""
    clock_mhz: int | None = None
    seeds: int | None = None
    slowest_seed: int | None = None
    slowest_us: float | None = None
    dependencies: dict[str, str] = field(default_factory=dict)
    failure: Failure | None = None

    @classmethod
    def failed(cls, case: Case, variant: str, source_hash: str, failure: Failure, **fields: Any) -> Self:
        return cls(case, variant, source_hash, failure.status, failure.message, failure=failure, **fields)


class Meaning(StrEnum):
    """What the reference makes of a case."""

    MEANT = "meant"
    NOT_FINITE = "not finite"
    REFUSED = "refused"


@dataclass(frozen=True)
class Outcome:
    """A trial, or a few unchecked calls."""

    variant: str
    failure: Failure | None = None
    is_inconclusive: bool = False
    note: str = ""  # why it is inconclusive, or why its pass is weaker than usual
    samples_us: tuple[float, ...] = ()
    is_partly_unjudged: bool = False
    lacks_an_answer: bool = False  # whether the reference itself gave NaN

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.INCONCLUSIVE if self.is_inconclusive else Status.OK

    @property
    def message(self) -> str:
        return self.failure.message if self.failure else self.note

    @property
    def fault(self) -> Failure | None:
        """Its failure, if that is the variant's own doing."""
        return self.failure if self.status in FAULTS else None
