"""The axes of an input, as a declaration writes them: "rows 2*d", or "*batch d".

A variadic axis such as `*batch` stands for any number of axes. Its size is a tuple, and an expression sees the product.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from bakeoff.harness.ops.expressions import expression

# Sizes and arguments by name.
Values = dict[str, Any]


class Dim(NamedTuple):
    """An input such as "*outer n *inner", whose shape does not show where the middle axis lies.

    A call says that with `dim`, and a case gives the three sizes as `shape` and `dim`.
    """

    tensor: str
    outer: str
    length: str
    inner: str

    def sizes(self, shape: Sequence[int], dim: int) -> Values:
        return {self.outer: tuple(shape[:dim]), self.length: shape[dim], self.inner: tuple(shape[dim + 1 :])}

    def keys(self, sizes: Mapping[str, Any]) -> Values:
        outer, inner = as_axes(sizes[self.outer]), as_axes(sizes[self.inner])
        return {"shape": (*outer, sizes[self.length], *inner), "dim": len(outer)}


def default_axes(taken: Collection[str]) -> str:
    """The axes of `x` in an op that declares no inputs. `taken` has the names of the op's own arguments."""
    return f"*{'outer_' if 'outer' in taken else 'outer'} n *inner"


@lru_cache(maxsize=256)
def dim_of(inputs: tuple[tuple[str, tuple[str, ...]], ...]) -> Dim | None:
    """`inputs` has each one's name and axes."""
    for tensor, axes in inputs:
        if list(map(is_variadic, axes)) == [True, False, True] and axes[1].isidentifier():
            return Dim(tensor, axes[0][1:], axes[1], axes[2][1:])
    return None


def is_variadic(axis: str) -> bool:
    return axis.startswith("*")


def variadic_names(axes: Iterable[str]) -> list[str]:
    return [axis[1:] for axis in axes if is_variadic(axis)]


def as_axes(size: int | Sequence[int]) -> tuple[int, ...]:
    """Where only the product of a variadic axis is known, it is one axis of that length."""
    return (size,) if isinstance(size, int) else tuple(size)


def products(values: Mapping[str, Any]) -> Values:
    """The values as an expression sees them."""
    return {name: math.prod(value) if type(value) is tuple else value for name, value in values.items()}


def shape_of(axes: Sequence[str], values: Mapping[str, Any]) -> tuple[int, ...]:
    shape: list[int] = []
    for axis in axes:
        size = values.get(axis.lstrip("*"))
        shape += as_axes(int(expression(axis).evaluate(products(values))) if size is None else size)
    return tuple(shape)


def matched(axes: Sequence[str], shape: Sequence[int], known: Mapping[str, Any]) -> list[tuple[str, Any]] | None:
    """Each axis, without its star, and its part of the shape. None if the rank does not fit, or leaves that open."""
    unknown = [name for name in variadic_names(axes) if name not in known]
    counts = [len(known.get(axis[1:], ())) if is_variadic(axis) else 1 for axis in axes]
    spare, pairs, at = len(shape) - sum(counts), [], 0
    if len(unknown) > 1 or spare < 0 or (spare and not unknown):
        return None
    for axis, count in zip(axes, counts, strict=True):
        end = at + (spare if is_variadic(axis) and axis[1:] in unknown else count)
        pairs.append((axis[1:], tuple(shape[at:end])) if is_variadic(axis) else (axis, shape[at]))
        at = end
    return pairs
