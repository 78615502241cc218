"""Why a call did not pass, as a value. Code decides by its fields, and only `message` turns it into words."""

import re
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Any, Self


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OOM = "oom"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"  # it passed, but so would an output of zeros


# The statuses that are the variant's fault, and make a command exit with 1.
FAULTS = (Status.WRONG, Status.ERROR, Status.CRASH, Status.TIMEOUT)


class Kind(StrEnum):
    """docs/reference/runs.md explains each."""

    # The result is wrong.
    NUMBERS = "numbers"
    DISTRIBUTION = "distribution"
    CONTRACT = "contract"
    FORM = "form"
    SHAPE = "shape"
    DTYPE = "dtype"
    DEVICE = "device"
    NO_GRADIENT = "no gradient"
    # The call broke a rule.
    INPUT_CHANGED = "input changed"
    OUT_OF_BOUNDS = "out of bounds"
    SANITIZER = "sanitizer"
    OUTPUT_REUSED = "output reused"
    REGISTRATION = "registration"
    NOT_REPRODUCIBLE = "not reproducible"
    CACHED_ANSWER = "cached answer"
    OTHER_STREAM = "other stream"
    UNFINISHED = "unfinished"
    CLOCK_REPLACED = "clock replaced"
    IMPOSSIBLE_TIME = "impossible time"
    # It gave no result.
    EXCEPTION = "exception"
    BUILD = "build"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out of memory"
    # It could not be tried or judged.
    UNSUPPORTED = "unsupported"
    TOO_LARGE = "too large"
    NOT_MEANT = "not meant"

    @property
    def status(self) -> Status:
        return _STATUSES.get(self, Status.WRONG)


_STATUSES = {
    Kind.EXCEPTION: Status.ERROR,
    Kind.BUILD: Status.ERROR,
    Kind.CRASH: Status.CRASH,
    Kind.TIMEOUT: Status.TIMEOUT,
    Kind.OUT_OF_MEMORY: Status.OOM,
    Kind.UNSUPPORTED: Status.UNSUPPORTED,
    Kind.TOO_LARGE: Status.UNSUPPORTED,
    Kind.NOT_MEANT: Status.UNSUPPORTED,
}


@dataclass(frozen=True)
class Failure:
    """`rule` is what was broken, or the type of an exception. It leaves out what differs from one case to the next."""

    kind: Kind
    rule: str = ""
    details: str = ""
    tensor: str | None = None
    place: tuple[int, ...] | None = None  # of the worst element
    got: int | float | None = None
    expected: int | float | None = None
    tolerance: float | None = None
    count: int | None = None  # of the elements that are outside their tolerance
    precision: str | None = None  # the finest lower precision that would accept it
    doubt: str = ""  # why that precision may not be the explanation all the same
    pattern: str = ""  # of the wrong elements, as in "rows 64 to 69"
    line: str = ""  # of the variant's own code
    occasion: str = ""  # if it did not show on the first call
    known: str = ""  # the reason, if the variant has it on record
    calls: int = 1  # how many checked calls it took

    @property
    def status(self) -> Status:
        return self.kind.status

    @property
    def message(self) -> str:
        return self.worded('precision="{}"')

    def worded(self, option: str) -> str:
        """`option` is how the reader would ask for a precision, with {} for its name."""
        text = ": ".join(filter(None, [self.rule, self.details]))
        if self.precision:
            asked = option.format(self.precision)
            text += f"; {asked} would accept it, but {self.doubt}" if self.doubt else f"; it would pass with {asked}"
        return text + "".join(f" ({remark})" for remark in (self.line, self.occasion) if remark)

    def to_data(self) -> dict[str, Any]:
        """The fields that are set."""
        return {one.name: value for one in fields(self) if (value := getattr(self, one.name)) != one.default}

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def is_imprecision(self) -> bool:
        """Whether it has the look of rounding at a lower precision."""
        return bool(self.precision and not self.doubt)

    @property
    def symptom(self) -> str:
        """Failures with one symptom are likely one fault. One stray pointer dies of several signals."""
        if self.status == Status.ERROR:
            return f"error: {self.rule} {self.line and f'({self.line})'}"
        return f"{self.status}: {re.sub('[0-9]+', 'N', self.rule) if self.status == Status.WRONG else ''}"

    @property
    def is_costly(self) -> bool:
        """Whether the failure ends the worker, so that each repeat needs a new one."""
        return self.kind in (Kind.CRASH, Kind.TIMEOUT)

    @property
    def may_corrupt(self) -> bool:
        return self.kind in (Kind.CRASH, Kind.OUT_OF_BOUNDS, Kind.INPUT_CHANGED)
