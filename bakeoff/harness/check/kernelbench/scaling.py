"""Finds smaller sizes at which a problem still runs. Nothing says which globals are sizes, so they are tried."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bakeoff.harness.check.kernelbench.problem import KernelBenchProblem
from bakeoff.harness.common.internals import tree_leaves, tree_map
from bakeoff.harness.ops.reference.growth import Extent

Settings = dict[str, Any]


class Floor(NamedTuple):
    size: int
    batch: int


# The least that a size and a batch are halved to. Small numbers are mostly windows, strides, dims and counts of layers,
# which say what the function is, and normalising over a batch of two leaves little but signs. So those come last.
_FLOORS = (Floor(16, 4), Floor(6, 4), Floor(6, 2))
# A stack of batch norms over fewer values than this is too ill-conditioned to judge.
_FEWEST_NORMALISED = 8
_META = torch.device("meta")


class _Size(Extent):
    fewest_normalised = math.inf  # of the values over which a batch norm takes its statistics

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if operator is torch.ops.aten.native_batch_norm.default:
            self.fewest_normalised = min(self.fewest_normalised, args[0].numel() // max(args[0].shape[1], 1))
        return super().on_operator(operator, args, kwargs)


def size_of(problem: KernelBenchProblem) -> tuple[int, int] | None:
    """The elements of its largest tensor, and what its FLOPs are worth in elements. None if it does not run."""
    size = _size_of(problem)
    return size.in_elements if size else None


def _size_of(problem: KernelBenchProblem) -> _Size | None:
    try:
        with _Size() as size, torch.no_grad():
            try:
                with _META:
                    model = problem.model(_META)
            except (RuntimeError, NotImplementedError):  # it reads a tensor's values while it is built
                model = problem.model(torch.device("cpu")).to(_META)
            with _META:
                output = model(*problem.inputs())
    except Exception:
        return None
    is_empty = any(isinstance(x, Tensor) and not x.numel() for x in tree_leaves(output))
    return None if is_empty else size


def scaled_down(path: Path, fixed: Mapping[str, Any], most_elements: int) -> Settings:
    """Halves the sizes until the problem fits, or none can be halved: all together if that runs, else some."""
    problem = KernelBenchProblem(path, fixed)
    declared = sizes = _sizes(problem)
    size, failed = _size_of(problem), set[tuple[str, ...]]()
    while size and max(size.in_elements) > most_elements:
        for names, smaller in _halvings(sizes):
            if names not in failed:
                found = _size_of(KernelBenchProblem(path, {**fixed, **smaller}))
                if found and _is_a_gain(found, size):
                    sizes, size = smaller, found
                    break
                failed.add(names)
        else:
            break
    return {**fixed, **{name: value for name, value in sizes.items() if value != declared[name]}}


def _is_a_gain(smaller: _Size, size: _Size) -> bool:
    is_well_conditioned = smaller.fewest_normalised >= min(size.fewest_normalised, _FEWEST_NORMALISED)
    return is_well_conditioned and sum(smaller.in_elements) < sum(size.in_elements)


def with_odd_sizes(path: Path, settings: Mapping[str, Any]) -> Settings | None:
    """The settings with as many sizes as possible one less, so that no tile divides them.

    None if no size can change.
    """
    sizes = _sizes(KernelBenchProblem(path, settings), also=settings)
    odd = dict(settings)
    for names in [tuple(sizes), *_equal_groups(sizes)]:
        changes = _changed(sizes, names, lambda size: size - 1 + size % 2, Floor(15, 3))
        if changes and size_of(KernelBenchProblem(path, odd | changes)):
            odd |= changes
            if len(names) == len(sizes):
                break
    return odd if odd != settings else None


def _sizes(problem: KernelBenchProblem, also: Mapping[str, Any] | None = None) -> Settings:
    """The globals that hold whole numbers. One that the user has set is left alone, unless it is in `also`."""
    names = (name for name in problem.source.free_names if name not in problem.settings or name in (also or {}))
    values = {name: problem.globals[name] for name in names if name in problem.globals}
    return {name: value for name, value in values.items() if _is_whole(value)}


def _is_whole(value: Any) -> bool:
    return type(value) is int or (type(value) in (list, tuple) and bool(value) and all(map(_is_whole, value)))


def _halvings(sizes: Settings) -> Iterator[tuple[tuple[str, ...], Settings]]:
    groups = list(_equal_groups(sizes))
    singles = ((name,) for group in groups for name in group)
    for floor, names in itertools.product(_FLOORS, [tuple(sizes), *groups, *singles]):
        if changes := _changed(sizes, names, lambda size: size // 2, floor):
            yield tuple(changes), sizes | changes


def _equal_groups(sizes: Settings) -> Iterator[tuple[str, ...]]:
    """Equal sizes often have to stay equal. The largest come first."""
    largest = {name: max(tree_leaves(value)) for name, value in sizes.items()}
    for most in sorted(set(largest.values()), reverse=True):
        yield tuple(name for name in sizes if largest[name] == most)


def _changed(sizes: Settings, names: Sequence[str], change: Callable[[int], int], floor: Floor) -> Settings:
    def of(name: str) -> Any:
        least = floor.batch if "batch" in name.lower() else floor.size
        return tree_map(lambda size: change(size) if change(size) >= least else size, sizes[name])

    return {name: value for name in names if (value := of(name)) != sizes[name]}
