"""What the fuzzer has found in torch and CUB. docs/reference/known-faults.md has the reproducers."""

from bakeoff import Case, KnownFault

_WITH_NEGATIVE_NAN = ("nan", "special", "bits")
_MISRANKED = ("out of order", "not stable", "left out")


def _has_negative_nan(case: Case) -> bool:
    return case.dtype.is_floating_point and case.values in _WITH_NEGATIVE_NAN


NAN_BY_ITS_BITS = KnownFault(
    "on a GPU, radix sorts and selects rank a NaN by its bits, so one with the sign bit set ranks below -inf",
    when=_has_negative_nan,
    symptoms=_MISRANKED,
    device="cuda",
)

HALF_PRECISION_PARTIAL_SUMS = KnownFault(
    "on a CPU, torch rounds each thread's share of a sum with one output to the 16-bit type before adding them",
    when=lambda case: case.dtype.itemsize == 2 and case.rows == 1 and case.n > 32768,
    symptoms=("a sum is off",),
    device="cpu",
)
