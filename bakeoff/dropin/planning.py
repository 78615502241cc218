"""From trees to the kernels for one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from bakeoff.harness.core import BASELINE, REGISTRY, Case, DType, Signature
from bakeoff.harness.core.layouts import layout_of
from bakeoff.harness.tables import staleness
from bakeoff.harness.tables.python_source import chooser
from bakeoff.harness.tables.table import Table, dtype_name, places
from bakeoff.harness.tables.tree import Tree

# None stands for torch's own.
Kernel = Callable[..., Any] | None


# What torch.cuda.is_current_stream_capturing() calls, which spares a Python frame.
is_capturing = torch.cuda.graphs._cuda_isCurrentStreamCapturing


@dataclass(frozen=True, slots=True)
class Plan:
    dim: int
    eager: Kernel
    graph: Kernel
    only_in_graphs: bool
    types: tuple[type, ...]  # of the arguments
    unaligned: "Plan | None"  # for an input off a 16-byte boundary, where that matters


class Planner:
    """`rules` are for eager calls and, on a CUDA device, for graphs."""

    def __init__(self, rules: Sequence["Rules | None"], op: Signature) -> None:
        self._rules, self._dim_at = rules, places(op)[0]
        args = {arg.name: arg for arg in op.args}
        self._counts = [(at, args[key]) for at, (_, key) in enumerate(op.call) if key in args and args[key].is_count]
        self._minds_alignment = any(one and one.minds_alignment for one in rules)
        self.types = tuple(int if key == "dim" or args[key].is_count else bool for _, key in op.call)

    def plan(self, shape: Any, strides: Any, dtype: torch.dtype, arguments: Any, aligned: bool = True) -> Plan | None:
        shape, dim = tuple(shape), arguments[self._dim_at]
        if not -len(shape) <= dim < len(shape) or 0 in shape:
            return None
        for at, arg in self._counts:
            if not 0 < arguments[at] <= arg.most(shape[dim]):
                return None
        call = shape, strides, dim % len(shape), dtype_name(dtype), arguments, aligned
        kernels = [one.kernel(*call) if one else None for one in self._rules]
        eager, graph = kernels[0], kernels[-1]
        unaligned = self.plan(shape, strides, dtype, arguments, False) if aligned and self._minds_alignment else None
        any_eager, any_graph = eager or (unaligned and unaligned.eager), graph or (unaligned and unaligned.graph)
        if aligned and not (any_eager or any_graph):
            return None
        return Plan(call[2], eager, graph, not any_eager, self.types, unaligned)


class Rules:
    """One tree, with the variants that this process has."""

    def __init__(self, table: Table, tree: Tree, device: torch.device, hardware: str) -> None:
        problems = staleness.misfits(tree, hardware)
        found = {name: REGISTRY.variants.get((tree.op.name, name)) for name in tree.names if name != BASELINE}
        self._variants = {name: v for name, v in found.items() if v and v.runs_on(device.type) and not v.unavailable()}
        if missing := [name for name in found if name not in self._variants]:
            problems.append(f"cannot use {', '.join(missing)}: not available here, or its plugin is not imported")
        staleness.warn(table.source, tree.op.name, problems)
        self.tree, self._device, self._is_stale = tree, device, bool(problems)
        self._choose, self._args_of = chooser(tree), places(tree.op)[1]
        self._dtypes = set(map(str, tree.op.dtypes))
        self.minds_alignment = tree.minds_alignment or self._is_stale

    def kernel(self, shape: Any, strides: Any, dim: int, dtype: str, arguments: Any, aligned: bool) -> Kernel:
        if dtype not in self._dtypes:
            return None
        name = self._choose(shape, strides, dim, dtype, *self._args_of(arguments), aligned)
        if self._is_stale and name != BASELINE:
            keys = dict(zip((key for _, key in self.tree.op.call), arguments, strict=True))
            usual = (arg for arg in self.tree.op.args if not arg.on_request)
            args = tuple((arg.name, keys[arg.name] if arg.name in keys else arg.choices[0]) for arg in usual)
            case = Case(self.tree.op.name, shape, dim, args, DType(dtype), layout_of(shape, strides, int(not aligned)))
            if not self._takes(name, case):
                name = self.tree.decide(self.tree.facts.of_case(case), lambda other: self._takes(other, case))
        return self._variants[name].call if name in self._variants else None

    def _takes(self, name: str, case: Case) -> bool:
        """The limits in a stale table may be too wide, so the variant itself is asked."""
        if name not in self._variants:
            return False
        if self._device.type == "cpu":
            return REGISTRY.takes(self._variants[name], case)
        with torch.get_device_module(self._device.type).device(self._device):
            return REGISTRY.takes(self._variants[name], case)
