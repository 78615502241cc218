"""What a variant may ask of its caller: to accept a lower precision, or to give up an input."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from bakeoff.harness.common import DType, InvalidArgument, located

# The bits of each precision's fraction.
FRACTION_BITS = {"float64": 52, "float32": 23, "float16": 10, "tf32": 10, "bfloat16": 7}
FRACTION_BITS |= {"float8_e4m3fn": 3, "float8_e5m2": 2, "float8_e4m3fnuz": 3, "float8_e5m2fnuz": 2}


@dataclass(frozen=True)
class Concessions:
    """Those that a variant declares, or those that a user accepts."""

    precision: str | None = None
    overwrites: tuple[str, ...] = ()

    @classmethod
    def parse(cls, precision: object = None, overwrites: str | Iterable[str] = ()) -> Self:
        is_several = isinstance(overwrites, Iterable) and not isinstance(overwrites, str)
        names = tuple(overwrites) if is_several else (overwrites,)
        if not all(isinstance(name, str) and name.isidentifier() for name in names):
            raise InvalidArgument(f"overwrites must be the name of an input, or a list of them, not {overwrites!r}")
        return cls(parse_precision(precision), tuple(dict.fromkeys(map(str, names))))

    @classmethod
    def of_row(cls, row: object) -> Self:
        """From a row of a run, whose empty cells are None or NaN."""
        precision, overwrites = (getattr(row, name, None) for name in ("precision", "overwrites"))
        names = overwrites.split() if isinstance(overwrites, str) else []
        return cls(precision if isinstance(precision, str) and precision else None, tuple(names))

    def beyond(self, accepted: "Concessions", dtype: str) -> "Concessions":
        """Those that go further than `accepted`, in a case of `dtype`. A precision as fine as the dtype is none."""
        least_bits = min(FRACTION_BITS.get(str(name), FRACTION_BITS["float64"]) for name in (accepted.precision, dtype))
        is_lower = self.precision is not None and FRACTION_BITS[self.precision] < least_bits
        overwrites = tuple(name for name in self.overwrites if name not in accepted.overwrites)
        return Concessions(self.precision if is_lower else None, overwrites)

    @property
    def options(self) -> str:
        """The options of `fit` that accept them."""
        precision = [f"--precision {self.precision}"] if self.precision else []
        return " ".join([*precision, *(f"--overwrites {name}" for name in self.overwrites)])

    def __bool__(self) -> bool:
        return bool(self.precision or self.overwrites)

    def __str__(self) -> str:
        """It follows the name of a variant."""
        precision = [f"is only as accurate as {self.precision}"] if self.precision else []
        return " and ".join([*precision, *([f"overwrites {', '.join(self.overwrites)}"] if self.overwrites else [])])


NO_CONCESSIONS = Concessions()


def parse_precision(precision: object) -> str | None:
    if precision is None:
        return None
    if str(precision).lower() == "tf32":
        return "tf32"
    with located('precision must be "tf32" or a floating-point dtype'):
        dtype = DType.parse(precision)
        if dtype not in FRACTION_BITS:
            raise InvalidArgument(f"{dtype} is {'too coarse to compute in' if dtype.is_floating_point else 'neither'}")
    return str(dtype)
