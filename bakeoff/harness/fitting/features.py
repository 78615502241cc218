"""The quantities that a tree may split on, and the range of calls that it may answer for."""

import math
from collections.abc import Sequence

import numpy as np

from bakeoff.harness.core import Signature
from bakeoff.harness.rules.conditions import Facts, all_of, holds, negated, one_of
from bakeoff.harness.fitting.costs import Array

# A size more than this many times beyond the measured ones is far outside the range.
_REACH = 4


class Features:
    """`values` has a column for each of `names`. A name that is a condition has values of 0 and 1."""

    def __init__(self, op: Signature, known: Sequence[Facts]) -> None:
        counts = _counts(op)
        self._amounts = ["n", "rows", *counts, "elements", "itemsize", "elements * itemsize", "stride", "inner"]
        self._amounts += [*(f"{name} / n" for name in counts), *(f"rows * {name}" for name in counts)]
        self._amounts += ["n * itemsize"]
        options = [(arg.name, choice) for arg in op.visible_args for choice in arg.choices if choice is not False]
        conditions = [name if choice is True else one_of(name, [choice]) for name, choice in options]
        conditions += ["contiguous", "aligned", *(one_of("dtype", [str(dtype)]) for dtype in op.dtypes)]
        self.names = self._amounts + conditions
        self.values = self.of(known)

    def of(self, known: Sequence[Facts]) -> Array:
        """An empty row counts as one element long here. A tree never answers for one."""
        together = f"[{', '.join(self.names)}]"
        return np.array([holds(together, one if one["n"] else one | {"n": 1}) for one in known], float)

    def threshold(self, column: int, below: float, above: float) -> float:
        """The roundest number from `below` up to, but not including, `above`."""
        if column >= len(self._amounts) or below <= 0:
            return below
        # Kernels change their ways at powers of two, so one of those is the likeliest place of a true boundary.
        middle, whole = math.sqrt(below * above), "/" not in self.names[column]
        powers = [2.0**power for power in range(math.ceil(math.log2(below)), math.ceil(math.log2(above)))]
        rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 16))
        candidates = [*sorted(powers, key=lambda power: abs(math.log(power / middle))), *rounded]
        return next((c for c in candidates if below <= c < above and (c.is_integer() or not whole)), below)

    def at_most(self, column: int, threshold: float) -> str:
        name = self.names[column]
        if column >= len(self._amounts):
            return negated(name)
        return f"{name} <= {int(threshold) if threshold.is_integer() else threshold}"


def measured_range(op: Signature, known: Sequence[Facts]) -> str:
    """Sizes near the measured ones, in a measured dtype, and strided or dense as some measured case was."""
    bounds = []
    for name in ["n", "rows", *_counts(op), "elements"]:
        sizes = [one[name] for one in known]
        bounds += [f"{name} >= {max(min(sizes) // _REACH, 1)}", f"{name} <= {max(sizes) * _REACH}"]
    for condition in ("stride == 1", "inner == 1"):
        if len(seen := {holds(condition, one) for one in known}) == 1:
            bounds.append(condition if True in seen else negated(condition))
    dtypes = [str(dtype) for dtype in op.dtypes if any(one["dtype"] == str(dtype) for one in known)]
    return all_of(*bounds, one_of("dtype", dtypes))


def _counts(op: Signature) -> list[str]:
    return [arg.name for arg in op.visible_args if arg.is_count]
