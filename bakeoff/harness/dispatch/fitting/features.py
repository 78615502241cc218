"""The quantities that a tree may split on."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeoff.harness.dispatch.fitting.costs import Array
from bakeoff.harness.ops import Signature
from bakeoff.harness.ops.rules.conditions import Facts, holds, negated, one_of
from bakeoff.harness.ops.rules.coverage import size_traits
from bakeoff.harness.ops.rules.facts import call_facts

# A size more than this many times beyond the measured ones is far outside the range.
REACH = 4
# Rules are evaluated in 64 bits in C++.
LARGEST = 2**62
# Triton compiles a kernel anew for each way in which its sizes are 1 or multiples of this. Vector loads need as much.
SPECIALISED_MULTIPLE = 16


class Features:
    """`values` has a column for each of `names`. A name that is a condition has values of 0 and 1."""

    def __init__(self, op: Signature, known: Sequence[Facts]) -> None:
        self._amounts, conditions = _candidates(op, known)
        self._floats = {one.name for one in call_facts(op).parameters if one.kind == "float"}
        self._sizes = size_traits(op)
        self.names = [*self._amounts, *conditions, "aligned", *(one_of("dtype", [str(d)]) for d in op.dtypes)]
        self.values = self.of(known)

    def of(self, known: Sequence[Facts]) -> Array:
        """An empty axis counts as one element long here. A tree never answers for one."""
        together = f"[{', '.join(self.names)}]"
        filled = (one | {name: 1 for name in self._sizes if not one[name]} for one in known)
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


def _candidates(op: Signature, known: Sequence[Facts]) -> tuple[list[str], list[str]]:
    """The numeric features and the conditions.

    Only sizes that vary are multiplied and divided, since a product with a fixed size would say nothing new.
    """
    facts, sizes = call_facts(op), size_traits(op)
    kinds = {one.name: one.kind for one in facts.parameters if one.name in op.defaults}
    most = {name: seen(name, known)[-1] * REACH for name in sizes if len(seen(name, known)) > 1}
    of_inputs = (tuple(name for name in most if name in spec.factors) for spec in op.inputs)
    larger = (group for group in (*of_inputs, tuple(most)) if len(group) > 2)
    groups = dict.fromkeys([*itertools.combinations(most, 2), *larger])
    products = [" * ".join(group) for group in groups if math.prod(most[name] for name in group) < LARGEST]
    ratios = [f"{a} / {b}" for a, b in itertools.combinations(most, 2)]
    numbers = [name for name, kind in kinds.items() if kind in ("int", "float")]
    numbers += [condition.removesuffix(" == 1") for condition in facts.layouts if condition.endswith(" == 1")]
    amounts = [*sizes, *numbers, "elements", *products, *ratios, "itemsize", "elements * itemsize"]
    amounts += [f"{name} * itemsize" for name in most]
    flags = [name for name, kind in kinds.items() if kind == "bool"]
    words = [name for name, kind in kinds.items() if kind in ("word", "dtype")]
    choices = [one_of(name, [word]) for name in words for word in seen(name, known)]
    multiples = [f"{name} % {SPECIALISED_MULTIPLE} == 0" for name in most]
    return amounts, [*flags, *choices, *facts.contiguity.values(), *multiples]


def seen(name: str, known: Sequence[Facts]) -> list[Any]:
    return sorted({one[name] for one in known})
