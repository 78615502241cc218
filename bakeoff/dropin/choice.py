"""Which table applies, and the kernel that it picks for a call."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bakeoff.harness.core import BASELINE, REGISTRY, Case, DType
from bakeoff.harness.core.layouts import layout_of
from bakeoff.harness.dispatch import fitness
from bakeoff.harness.dispatch.conditions import Facts
from bakeoff.harness.dispatch.table import REMEMBERED, Table, call_facts
from bakeoff.harness.dispatch.table_file import load_table
from bakeoff.harness.dispatch.tree import EAGER, GRAPH, Tree

# None stands for torch's own.
Kernel = Callable[..., Any] | None
TableLike = Table | str | PathLike[str]

_in_force: list[Table] | None = None  # the first that has a tree for a call answers it


class Plan(NamedTuple):
    dim: int
    eager: Kernel
    graph: Kernel


def use_table(*tables: TableLike) -> None:
    """Have the drop-ins follow these tables, in every thread. For an op or a device that they lack, those named in
    BAKEOFF_TABLE apply, and then the shipped ones. Each call replaces the last."""
    _set([*map(_loaded, tables), *_defaults()])


@contextmanager
def tables_in_front(tables: Sequence[TableLike], *, alone: bool = False) -> Iterator[None]:
    before = _in_force
    _set([*map(_loaded, tables), *([] if alone else _tables())])
    try:
        yield
    finally:
        _set(before)


def _set(tables: list[Table] | None) -> None:
    global _in_force
    _in_force = tables
    plan.cache_clear()
    _chooser.cache_clear()


def _loaded(table: TableLike) -> Table:
    return table if isinstance(table, Table) else load_table(table)


def _tables() -> list[Table]:
    return _defaults() if _in_force is None else _in_force


def _defaults() -> list[Table]:
    return [*map(load_table, filter(None, os.environ.get("BAKEOFF_TABLE", "").split(os.pathsep))), *_shipped()]


@cache
def _shipped() -> list[Table]:
    return [load_table(path) for path in sorted(Path(__file__).with_name("tables").glob("*.json"))]


# Typed, since torch refuses a 2.0 or a True where it takes a 2 or a 1.
@lru_cache(REMEMBERED, typed=True)
def plan(
    op: str, device: torch.device, dtype: torch.dtype, shape: torch.Size, strides: Any, aligned: bool, *arguments: Any
) -> Plan | None:
    """`arguments` are a variant's, with a tensor's length for the tensor. None for a call that is torch's to
    answer, or to refuse in its own words."""
    eager, graph = _chooser(op, device, EAGER), _chooser(op, device, GRAPH)
    either = eager or graph
    if either is None or not shape or 0 in shape:
        return None
    signature = either.tree.op
    keys = dict(zip((key for _, key in signature.call), arguments, strict=True))
    if type(keys["dim"]) is not int or not -len(shape) <= keys["dim"] < len(shape):
        return None
    for arg in signature.visible_args:
        value = keys[arg.name]
        if type(value) is not (int if arg.is_count else bool) or not arg.is_count <= value <= arg.most(
            shape[keys["dim"]]
        ):
            return None
    known = call_facts(signature, shape, strides, dtype, aligned, keys)
    if known is None:
        return None
    kernels = [chooser.kernel(known) if chooser else None for chooser in (eager, graph)]
    return Plan(known["dim"], *kernels) if any(kernels) else None


class _Chooser:
    def __init__(self, table: Table, tree: Tree, device: torch.device, hardware: str) -> None:
        problems = fitness.misfits(tree, hardware)
        self.tree, self._device, self._is_stale = tree, device, bool(problems)
        found = {name: REGISTRY.variants.get((tree.op.name, name)) for name in tree.names if name != BASELINE}
        self._variants = {name: v for name, v in found.items() if v and v.runs_on(device.type) and not v.unavailable()}
        if missing := [name for name in found if name not in self._variants]:
            problems.append(f"cannot use {', '.join(missing)}: not available here, or its plugin is not imported")
        fitness.warn(table, tree.op.name, problems)

    def kernel(self, known: Facts) -> Kernel:
        name = self.tree.decide(known, lambda name: name in self._variants and self._still_supports(name, known))
        return None if name == BASELINE else self._variants[name].call

    def _still_supports(self, name: str, known: Facts) -> bool:
        """The limits in a stale table may be too wide, so the variant is asked too."""
        if not self._is_stale:
            return True
        layout = layout_of(known["shape"], known["strides"], int(not known["aligned"]))
        args = tuple((arg.name, known[arg.name] if arg.name in known else arg.choices[0]) for arg in self.tree.op.args)
        case = Case(self.tree.op.name, known["shape"], known["dim"], args, DType(known["dtype"]), layout)
        if self._device.type == "cpu":
            return self._variants[name].supports(case)
        with torch.get_device_module(self._device.type).device(self._device):
            return self._variants[name].supports(case)


@cache
def _chooser(op: str, device: torch.device, mode: str) -> _Chooser | None:
    found = [(table, tree) for table in _tables() if (tree := table.find(op, mode, device.type))]
    if not found:
        return None
    hardware, table = fitness.hardware_here(device), found[0][0]
    tree = table.find(op, mode, device.type, hardware)
    assert tree is not None
    return _Chooser(table, tree, device, hardware)
