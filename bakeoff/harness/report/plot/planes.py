"""The case at each point of a map: two sizes move, and the rest stays typical of the measured cases."""

import math
from collections.abc import Sequence
from typing import Any

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, Signature
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.solver import nearest_sizes

# A point stays blank if the nearest valid sizes are further from it than this factor.
_NEAR = 2
_COARSEST_STEP = 64


class RowsPlane:
    """The plane of n and rows, for an op along a dim."""

    cells = 120

    def __init__(self, op: Signature, cases: Sequence[Case], x: str, y: str) -> None:
        if not {x, y} <= {"n", "rows", *(arg.name for arg in op.args if arg.is_count)}:
            raise InvalidArgument(f"the regions of a table for {op.name} are drawn over n, rows and its counts only")
        cases = sorted(cases, key=lambda case: case.dim < len(case.shape) - 1)
        settings = {arg.name: _usual(cases, arg.name, arg.is_count) for arg in op.args if not arg.on_request}
        self.typical = cases[len(cases) // 2].replace(dtype=_usual(cases, "dtype"), layout=Case.layout, **settings)
        self._counts = [arg for arg in op.args if arg.is_count]
        self._axes, self._sizes = (x, y), {name: _usual(cases, name, True) for name in ("n", "rows")}

    def case_at(self, across: int, up: int) -> Case:
        typical, sizes = self.typical, self._sizes | dict(zip(self._axes, (across, up), strict=True))
        n, rows = sizes["n"], sizes["rows"]
        shape, dim = ((n, rows), 0) if typical.dim < len(typical.shape) - 1 else ((rows, n), 1)
        fitting = {arg.name: min(sizes.get(arg.name, getattr(typical, arg.name)), arg.most(n)) for arg in self._counts}
        return typical.replace(shape=shape, dim=dim, **fitting)


class NamedPlane:
    cells = 60  # a cell may need the solver

    def __init__(self, op: Signature, cases: Sequence[Case], x: str, y: str) -> None:
        if not isinstance(op, NamedSignature) or set(op.keys).symmetric_difference(_keys(cases[0])):
            raise InvalidArgument(f"the table was fitted to another declaration of {op.name}")
        usual = {name: _usual(cases, name, name in op.size_names) for name, _ in cases[0].args}
        usual["dtype"] = _usual(cases, "dtype")
        # Medians taken one by one may break a constraint.
        self._values = nearest_sizes(op, usual) or dict(cases[0].args, dtype=cases[0].dtype)
        self.typical = cases[0].replace(layout=Case.layout, **self._values)
        self._op, self._axes = op, (x, y)
        # Where every measured size is a multiple of 8, say, so are the cells, or a rule on `d % 8` would speckle them.
        self._steps = {name: _step([getattr(case, name) for case in cases]) for name in (x, y) if name in usual}

    def case_at(self, across: int, up: int) -> Case | None:
        point = dict(zip(self._axes, (across, up), strict=True))
        moved = {name: max(1, round(point[name] / step)) * step for name, step in self._steps.items()}
        values = self._values | moved
        if self._op.broken_condition(values):
            values = nearest_sizes(self._op, values, free=moved.keys() & self._op.size_names) or {}
        is_near = values and all(1 / _NEAR <= values[name] / point[name] <= _NEAR for name in moved)
        return self.typical.replace(**values) if is_near else None


def _keys(case: Case) -> set[str]:
    return {*case.to_data(), "calls"} - {"inputs"}


def _step(sizes: Sequence[int]) -> int:
    return math.gcd(*sizes, _COARSEST_STEP)


def _usual(cases: Sequence[Case], name: str, is_size: bool = False) -> Any:
    values = [getattr(case, name) for case in cases]
    return sorted(values)[len(values) // 2] if is_size else max(dict.fromkeys(values), key=values.count)
