"""The quantities that a tree may split on."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeoff.harness.dispatch.fitting.costs import Array
from bakeoff.harness.ops import Signature
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.rules.conditions import Facts, holds, negated, one_of
from bakeoff.harness.ops.rules.facts import call_facts, contiguity_names

# A size more than this many times beyond the measured ones is far outside the range.
REACH = 4
# Rules are evaluated in 64 bits in C++.
LARGEST = 2**62
# Triton compiles a kernel anew for each way in which its sizes are 1 or multiples of this. Vector loads need as much.
SPECIALISED_MULTIPLE = 16


class Features:
    """`values` has a column for each of `names`. A name that is a condition has values of 0 and 1."""

    def __init__(self, op: Signature, known: Sequence[Facts]) -> None:
        self._amounts, conditions = _of_named(op, known) if isinstance(op, NamedSignature) else _along_dim(op)
        self._floats = {one.name for one in call_facts(op).parameters if one.kind == "float"}
        self._has_dim = not isinstance(op, NamedSignature)
        self.names = [*self._amounts, *conditions, "aligned", *(one_of("dtype", [str(d)]) for d in op.dtypes)]
        self.values = self.of(known)

    def of(self, known: Sequence[Facts]) -> Array:
        """An empty row counts as one element long here. A tree never answers for one."""
        together = f"[{', '.join(self.names)}]"
        filled = (one | {"n": 1} if self._has_dim and not one["n"] else one for one in known)
        return np.clip(np.array([holds(together, one) for one in filled], float), -LARGEST, LARGEST)

    def threshold(self, column: int, below: float, above: float) -> float:
        """The roundest number from `below` up to, but not including, `above`."""
        if column >= len(self._amounts) or below <= 0:
            return below
        # Kernels change their method at powers of two, so such a number is the likeliest place of a true boundary.
        name = self.names[column]
        middle, whole = math.sqrt(below * above), "/" not in name and name not in self._floats
        powers = [2.0**power for power in range(math.ceil(math.log2(below)), math.ceil(math.log2(above)))]
        rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 16))
        candidates = [*sorted(powers, key=lambda power: abs(math.log(power / middle))), *rounded]
        return next((c for c in candidates if below <= c < above and (c.is_integer() or not whole)), below)

    def at_most(self, column: int, threshold: float) -> str:
        name = self.names[column]
        if column >= len(self._amounts):
            return negated(name)
        return f"{name} <= {int(threshold) if threshold.is_integer() else threshold}"


def _along_dim(op: Signature) -> tuple[list[str], list[str]]:
    """The numeric features and the conditions of an op along a dim."""
    counts = counts_of(op)
    amounts = ["n", "rows", *counts, "elements", "itemsize", "elements * itemsize", "stride", "inner"]
    amounts += [*(f"{name} / n" for name in counts), *(f"rows * {name}" for name in counts), "n * itemsize"]
    options = [(arg.name, choice) for arg in op.visible_args for choice in arg.choices if choice is not False]
    return amounts, [*(name if choice is True else one_of(name, [choice]) for name, choice in options), "contiguous"]


def _of_named(op: NamedSignature, known: Sequence[Facts]) -> tuple[list[str], list[str]]:
    """The features of an op with named sizes.

    Only sizes that vary are multiplied and divided, since a product with a fixed size would say nothing new.
    """
    kinds = {one.name: one.kind for one in call_facts(op).parameters}
    varying = [size for size in op.sizes if len(seen(size.name, known)) > 1]
    most = {size.name: seen(size.name, known)[-1] * REACH for size in varying}
    of_inputs = (tuple(name for name in most if name in spec.axes) for spec in op.inputs)
    larger = (group for group in (*of_inputs, tuple(most)) if len(group) > 2)
    groups = dict.fromkeys([*itertools.combinations(most, 2), *larger])
    products = [" * ".join(group) for group in groups if math.prod(most[name] for name in group) < LARGEST]
    ratios = [f"{a.name} / {b.name}" for a, b in itertools.combinations(varying, 2) if b.least]
    numbers = [arg.name for arg in op.args if kinds[arg.name] in ("int", "float")]
    amounts = [*op.size_names, *numbers, *products, "elements", *ratios, "itemsize", "elements * itemsize"]
    amounts += [f"{name} * itemsize" for name in most]
    flags = [arg.name for arg in op.args if kinds[arg.name] == "bool"]
    words = [arg.name for arg in op.args if kinds[arg.name] in ("word", "dtype")]
    choices = [one_of(name, [word]) for name in words for word in seen(name, known)]
    multiples = [f"{name} % {SPECIALISED_MULTIPLE} == 0" for name in most]
    return amounts, [*flags, *choices, *contiguity_names(op).values(), *multiples]


def seen(name: str, known: Sequence[Facts]) -> list[Any]:
    return sorted({one[name] for one in known})


def counts_of(op: Signature) -> list[str]:
    return [arg.name for arg in op.visible_args if arg.is_count]
