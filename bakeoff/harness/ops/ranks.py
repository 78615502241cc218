"""An op at one rank of each variadic axis. Whatever draws or changes sizes works on that, with a size for each axis."""

import dataclasses
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bakeoff.harness.ops.axes import Values, is_variadic
from bakeoff.harness.ops.case import Case, values_of
from bakeoff.harness.ops.expressions import substituted
from bakeoff.harness.ops.keys import FROM_ONE, FROM_ZERO, Size
from bakeoff.harness.ops.signature import Signature


class FixedRank:
    """`axes` has the sizes that stand for each variadic axis of `op`, and `signature` is the op in terms of those."""

    def __init__(self, op: Signature, ranks: tuple[int, ...]) -> None:
        self.op = op
        self.axes = {
            name: (name,) if rank == 1 else tuple(f"_{name}_{axis}" for axis in range(rank))
            for name, rank in zip(op.variadic, ranks, strict=True)
        }
        self.products = {name: " * ".join(axes) or "1" for name, axes in self.axes.items()}
        sizes, where = [], list(op.where)
        for size in op.sizes:
            if (axes := self.axes.get(size.name, (size.name,))) == (size.name,):
                sizes.append(size)
            else:
                sizes += (Size(axis, range(min(size.least, 1), size.most + 1)) for axis in axes)
                where += size.conditions if size.values not in (FROM_ZERO, FROM_ONE) else []
        inputs = [
            dataclasses.replace(spec, axes=self.expanded(spec.axes), below=spec.below and self._text(spec.below))
            for spec in op.inputs
        ]
        self.signature = dataclasses.replace(
            op, inputs=tuple(inputs), sizes=tuple(sizes), where=tuple(map(self._text, where)), order=()
        )

    def expanded(self, axes: tuple[str, ...]) -> tuple[str, ...]:
        parts = (self.axes[axis[1:]] if is_variadic(axis) else [self._text(axis)] for axis in axes)
        return tuple(axis for part in parts for axis in part)

    def values(self, case: Case) -> Values:
        """The sizes, arguments and dtype of a case of these ranks, as `signature` names them."""
        known = self.spread(self.op.defaults | values_of(case))
        return {name: known[name] for name in (*self.signature.own_keys, "dtype")}

    def spread(self, values: Mapping[str, Any]) -> Values:
        """The values with a size for each axis of a variadic one."""
        pairs = (
            zip(self.axes[name], value, strict=True) if name in self.axes else [(name, value)]
            for name, value in values.items()
        )
        return {name: value for own in pairs for name, value in own}

    def keys(self, values: Mapping[str, Any]) -> Values:
        """The reverse of `values`: the keys of a case of `op`."""
        grouped = {name: tuple(values[axis] for axis in axes) for name, axes in self.axes.items()}
        return self.op.as_keys({**values, **grouped})

    def _text(self, text: str) -> str:
        return substituted(text, self.products)


fixed_rank = lru_cache(maxsize=1024)(FixedRank)


def rank_of(op: Signature, case: Case) -> FixedRank:
    return fixed_rank(op, tuple(len(getattr(case, name)) for name in op.variadic))
