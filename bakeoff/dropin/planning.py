"""From trees to the variants for one call."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.core import BASELINE, REGISTRY, Case, DType, Signature, Variant
from bakeoff.harness.core.layouts import layout_of
from bakeoff.harness.rules.facts import ALIGNMENT
from bakeoff.harness.tables import staleness
from bakeoff.harness.tables.python_source import chooser
from bakeoff.harness.tables.table import Table, dtype_name, places
from bakeoff.harness.tables.tree import Tree

# A top-k orders all that lies between the k-th value and the nearer end, so it pays only near an end. And picking out
# the last winners takes two more ops, which a small input does not repay.
_MOST_SHARE_OF_KTH, _FEWEST_FOR_KTH = 1 / 32, 4096
# Planning a new shape takes 100 us or more, which one call with fewer outputs than this does not win back.
# Under a shipped table, such a shape goes to torch until it comes again. Only these ops give the same bits either way.
_FEWEST_TO_PLAN_AT_ONCE = {
    ("sort", "cpu"): 2**12,
    ("sort", "cuda"): 2**21,
    ("index_select", "cpu"): 2**18,
    ("index_select", "cuda"): 2**25,
}


def is_capturing(device: int) -> bool:
    """The default stream is never captured, and asking for the stream costs less than asking the driver."""
    return bool(torch._C._cuda_getCurrentRawStream(device)) and torch.cuda.graphs._cuda_isCurrentStreamCapturing()


class Choice:
    """The variants for the calls of one shape, layout, dtype, device and arguments. None stands for torch's own.

    `runs` holds what launch.py has prepared for each situation: the tensors' alignment, and `circumstance()`.
    """

    __slots__ = (
        "_variants",
        "arguments",
        "awaits_a_repeat",
        "circumstance",
        "dim",
        "may_vary",
        "name",
        "only_in_graphs",
        "runs",
        "types",
    )

    def __init__(self, variants: Sequence[Sequence[Variant | None]], device: int, dim: int, arguments: Any) -> None:
        """`variants[is_unaligned]` has the one for eager calls and, on a GPU, the one for graphs."""
        self._variants, self.dim, self.arguments = variants, dim, arguments
        self.name = next(variant.name for modes in variants for variant in modes if variant)
        self.only_in_graphs = not (variants[0][0] or variants[-1][0])
        self.circumstance: Callable[[], int] = int
        if len(variants[0]) == 1:
            self.circumstance = torch.get_num_threads
        elif any(eager is not graph for eager, graph in variants):
            self.circumstance = partial(is_capturing, device)
        self.runs: dict[Any, Callable[..., Any]] = {}
        self.types: tuple[type, ...] = ()  # of the caller's arguments
        self.awaits_a_repeat = False  # whether the first call is left to torch
        self.may_vary = False  # whether the result depends on the order in which threads find the winners

    def variant_for(self, x: Tensor) -> Variant | None:
        modes = self._variants[-1 if x.data_ptr() % ALIGNMENT else 0]
        return modes[-1 if self.circumstance() else 0]


def as_topk(shape: Sequence[int], k: int, dim: int) -> tuple[int, int, bool, bool] | None:
    """The arguments of the top-k whose last winner is the k-th smallest, if that pays."""
    if not -len(shape) <= dim < len(shape) or math.prod(shape) < _FEWEST_FOR_KTH:
        return None
    count, largest = min((k, False), (shape[dim] + 1 - k, True))
    return (count, dim, largest, True) if 0 < count <= _MOST_SHARE_OF_KTH * shape[dim] else None


class Planner:
    """`rules` are for eager calls and, on a CUDA device, for graphs."""

    def __init__(self, rules: Sequence["Rules | None"], op: Signature, device: torch.device) -> None:
        self._rules, self._dim_at, self._is_topk = rules, places(op)[0], op.name == "topk"
        args = {arg.name: arg for arg in op.args}
        self._counts = [(at, args[key]) for at, (_, key) in enumerate(op.call) if key in args and args[key].is_count]
        self._alignments = (True, False) if any(one and one.minds_alignment for one in rules) else (True,)
        is_shipped = rules[0] is not None and rules[0].is_shipped
        self._fewest_at_once = _FEWEST_TO_PLAN_AT_ONCE.get((op.name, device.type), 0) if is_shipped else 0
        self.types = tuple(int if key == "dim" or args[key].is_count else bool for _, key in op.call)

    def choose(self, x: Tensor, arguments: tuple[Any, ...]) -> Choice | None:
        shape, at = tuple(x.shape), self._dim_at
        if not -len(shape) <= arguments[at] < len(shape) or 0 in shape:
            return None
        dim = arguments[at] % len(shape)
        for place, arg in self._counts:
            if not 0 < arguments[place] <= arg.most(shape[dim]):
                return None
        call = shape, x.stride(), dim, dtype_name(x.dtype), arguments
        variants = [
            [one.variant(*call, aligned) if one else None for one in self._rules] for aligned in self._alignments
        ]
        if not any(map(any, variants)):
            return None
        choice = Choice(variants, x.get_device(), dim, (*arguments[:at], dim, *arguments[at + 1 :]))
        # On a GPU, so does the choice among the values that tie with the last winner.
        choice.may_vary = self._is_topk and not (arguments[-1] and x.is_cpu)
        length = arguments[self._counts[0][0]] if self._counts else shape[dim]
        if x.numel() // shape[dim] * length < self._fewest_at_once:
            choice.awaits_a_repeat = x.is_cpu or not is_capturing(x.get_device())
        return choice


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
        self.is_shipped = staleness.is_shipped(table.source)
        self._dtypes = set(map(str, tree.op.dtypes))
        self.minds_alignment = tree.minds_alignment or self._is_stale

    def variant(self, shape: Any, strides: Any, dim: int, dtype: str, arguments: Any, aligned: bool) -> Variant | None:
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
        return self._variants.get(name)

    def _takes(self, name: str, case: Case) -> bool:
        """The limits in a stale table may be too wide, so the variant itself is asked."""
        if name not in self._variants:
            return False
        if self._device.type == "cpu":
            return REGISTRY.takes(self._variants[name], case)
        with torch.get_device_module(self._device.type).device(self._device):
            return REGISTRY.takes(self._variants[name], case)
