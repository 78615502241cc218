"""The case at each point of a map: two sizes move, and the rest stays typical of the measured cases."""

import math
from collections.abc import Sequence
from typing import Any

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, Signature, Values, nearest_sizes, products, values_of

# A point stays blank if the nearest valid sizes are further from it than this factor.
_NEAR = 2
_COARSEST_STEP = 64


class Plane:
    cells = 72

    def __init__(self, op: Signature, cases: Sequence[Case], x: str, y: str) -> None:
        asked = {arg.name for arg in op.args if arg.on_request}
        if {key for key, _ in cases[0].args} | asked != set(op.own_keys):
            raise InvalidArgument(f"the table was fitted to another declaration of {op.name}")
        known = [products(op.defaults | values_of(case)) for case in cases]
        usual = {name: _usual(known, name, name in op.size_names) for name in (*op.size_names, *op.defaults, "dtype")}
        self._op, self._axes = op, [x, y]
        if dim := op.dim:  # the rows lie on one side of it, as in most of the cases
            rows, empty = (dim.inner, dim.outer) if usual[dim.inner] > 1 else (dim.outer, dim.inner)
            known = [one | {rows: one["rows"]} for one in known]
            usual |= {rows: _usual(known, rows, True), empty: ()}
            self._axes = [rows if name == "rows" else name for name in self._axes]
        self._empty = {name: value for name, value in usual.items() if value == ()}
        # Medians taken one by one may break a constraint.
        self._values = nearest_sizes(op, products(usual)) or known[0]
        # Where every measured size is a multiple of 8, say, so are the cells, or a rule on `d % 8` would speckle them.
        self._steps = {name: _step([one[name] for one in known]) for name in self._axes if name in usual}
        self.typical = self._case(self._values)

    def case_at(self, across: int, up: int) -> Case | None:
        point = dict(zip(self._axes, (across, up), strict=True))
        moved = {name: max(1, round(point[name] / step)) * step for name, step in self._steps.items()}
        op, target = self._op, self._values | moved
        # A count that is not on an axis of the plot gives way first, as k does to a small n.
        choices = ({*op.counts} - moved.keys(), moved.keys() & op.size_names)
        values = next(filter(None, (nearest_sizes(op, target, free=free) for free in choices)), None)
        is_near = values and all(1 / _NEAR <= values[name] / point[name] <= _NEAR for name in moved)
        return self._case(values) if values and is_near else None

    def _case(self, values: Values) -> Case:
        keys = self._op.as_keys(values | self._empty)
        return self._op.case({key: keys[key] for key in (*self._op.own_keys, "dtype")})


def _step(sizes: Sequence[int]) -> int:
    return math.gcd(*sizes, _COARSEST_STEP)


def _usual(known: Sequence[Values], name: str, is_size: bool) -> Any:
    values = [one[name] for one in known]
    return sorted(values)[len(values) // 2] if is_size else max(dict.fromkeys(values), key=values.count)
