"""From trees to the variants for one call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common.internals import stream_handle
from bakeoff.harness.dispatch.tables import Table, Tree, staleness
from bakeoff.harness.dispatch.tables.calls import dtype_name
from bakeoff.harness.dispatch.tables.python_source import chooser
from bakeoff.harness.ops import BASELINE, REGISTRY, Case, Signature, Variant
from bakeoff.harness.ops.layouts import layout_of
from bakeoff.harness.ops.rules.facts import ALIGNMENT

PLAIN = (Tensor, torch.nn.Parameter)


def is_capturing(device: int) -> bool:
    """The default stream is never captured, and asking for the stream costs less than asking the driver."""
    return bool(stream_handle(device)) and torch.cuda.is_current_stream_capturing()


class Choice:
    """The variants for the calls of one fingerprint. None stands for torch's op.

    `runs` holds what launch.py has prepared for each `circumstance()`: the number of threads on a CPU, and on a GPU
    whether a graph is being captured, where that matters.
    """

    __slots__ = (
        "_variants",
        "arguments",
        "circumstance",
        "dim",
        "is_new",
        "is_small",
        "may_vary",
        "name",
        "only_in_graphs",
        "runs",
    )

    def __init__(self, variants: Sequence[Variant | None], device: int, dim: int, arguments: Any) -> None:
        """`variants` has the one for eager calls and, on a GPU, the one for graphs. `arguments` hold no tensor."""
        self._variants, self.dim, self.arguments = variants, dim, arguments
        self.name = next(variant.name for variant in variants if variant)
        self.only_in_graphs = not variants[0]
        self.circumstance: Callable[[], int] = int
        if len(variants) == 1:
            self.circumstance = torch.get_num_threads
        elif variants[0] is not variants[1]:
            self.circumstance = partial(is_capturing, device)
        self.runs: dict[int, Callable[..., Any]] = {}
        self.is_new = True  # until its first launch
        self.is_small = False  # whether a call gains less than its interception and its plan cost
        self.may_vary = False  # whether a plugin's result is likely to depend on the order in which threads arrive

    def variant(self) -> Variant | None:
        return self._variants[-1 if self.circumstance() else 0]


class Planner:
    """Chooses the variants for new calls. `rules` has those for eager calls and, on a CUDA device, those for graphs."""

    def __init__(self, rules: Sequence["Rules | None"], op: Signature) -> None:
        keys = [key for _, key in op.call[1:]]
        self._rules, self._dim_at, self._is_topk = rules, keys.index("dim"), op.name == "topk"
        self._counts = [at for at, key in enumerate(keys) if key in op.counts]
        self._routed_from = rules[0].tree.routed_from if rules[0] else 0
        self._takes_an_index = any(name != key for name, key in op.call)
        self._types = tuple(bool if key in op.defaults else int for key in keys)

    def choose(self, x: Tensor, arguments: tuple[Any, ...]) -> Choice | None:
        """The variant for a call. The choice may depend only on what the call's fingerprint holds."""
        if self._takes_an_index:
            if not _is_an_index_for(x, arguments[-1]):
                return None
            arguments = *arguments[:-1], arguments[-1].numel()
        shape, at = tuple(x.shape), self._dim_at
        # torch refuses a 2.0 or a True where it takes a 2 or a 1.
        if tuple(map(type, arguments)) != self._types or not -len(shape) <= arguments[at] < len(shape):
            return None
        dim, address = arguments[at] % len(shape), x.data_ptr()
        if not address or 0 in shape:
            return None
        for place in self._counts:
            if arguments[place] < 1 or (not self._takes_an_index and arguments[place] > shape[dim]):
                return None
        call = shape, x.stride(), dim, dtype_name(x.dtype), arguments, address % ALIGNMENT == 0
        variants = [one.variant(*call) if one else None for one in self._rules]
        if not any(variants):
            return None
        if self._is_topk and not arguments[-1] and any(map(_leaves_winners_as_found, variants)):
            return self.choose(x, (*arguments[:-1], True))
        choice = Choice(variants, x.get_device(), dim, (*arguments[:at], dim, *arguments[at + 1 :]))
        size = x.numel() // shape[dim] * arguments[-1] if self._takes_an_index else x.numel()
        choice.is_small = size < self._routed_from
        choice.may_vary = self._is_topk and not (arguments[-1] and x.is_cpu)
        return choice


def _leaves_winners_as_found(variant: Variant | None) -> bool:
    """Whether an unsorted top-k comes in the order in which threads arrive, which no two calls share."""
    return variant is not None and variant.is_built_in and variant.devices == ("cuda",)


def _is_an_index_for(x: Tensor, index: Any) -> bool:
    if type(index) not in PLAIN or index.dtype not in (torch.int64, torch.int32):
        return False
    return index.ndim == 1 and index.device == x.device and index.data_ptr() != 0


class Rules:
    """One tree, with the variants that this process has."""

    def __init__(self, table: Table, tree: Tree, device: torch.device, hardware: str) -> None:
        problems = staleness.misfits(tree, hardware)
        found = {name: REGISTRY.variants.get((tree.op.name, name)) for name in tree.names if name != BASELINE}
        self._variants = {name: v for name, v in found.items() if v and v.runs_on(device.type) and not v.unavailable()}
        if missing := [name for name in found if name not in self._variants]:
            problems.append(f"cannot use {', '.join(missing)}: not available here, or its plugin is not imported")
        staleness.warn_of(table.source, tree.op.name, problems)
        self.tree, self._device, self._is_stale = tree, device, bool(problems)
        self._choose, self._keys = chooser(tree), [key for _, key in tree.op.call[1:]]
        self._dtypes = set(map(str, tree.op.dtypes))
        self._usual = {arg.name: arg.default for arg in tree.op.args if not arg.on_request}
        # Where the arguments are that `_choose` takes between the dtype and the alignment.
        self._places = [self._keys.index(one.name) for one in tree.facts.parameters[4:-1]]

    def variant(self, shape: Any, strides: Any, dim: int, dtype: str, arguments: Any, aligned: bool) -> Variant | None:
        if dtype not in self._dtypes:
            return None
        name = self._choose(shape, strides, dim, dtype, *map(arguments.__getitem__, self._places), aligned)
        if name != BASELINE and (self._is_stale or not self._variants[name].deterministic):
            # The call is known to be valid, and `Signature.case` would take longer than the plan.
            keys = self._usual | dict(zip(self._keys, arguments, strict=True), shape=shape, dim=dim)
            common = {"dtype": dtype, "layout": layout_of(shape, strides, int(not aligned)), "values": Case.values}
            own = {key: keys[key] for key in self.tree.op.own_keys if key in keys}
            case = Case.from_data({"op": self.tree.op.name, **own, **common, "seed": 0})
            if not self._takes(name, case):
                name = self.tree.decide(self.tree.facts.of_case(case), lambda other: self._takes(other, case))
        return self._variants.get(name)

    def _takes(self, name: str, case: Case) -> bool:
        """Whether the variant repeats its bits, and takes the case. The limits in a stale table may be too wide."""
        if name not in self._variants or not self._variants[name].deterministic:
            return False
        if self._device.type == "cpu":
            return REGISTRY.takes(self._variants[name], case)
        with torch.get_device_module(self._device.type).device(self._device):
            return REGISTRY.takes(self._variants[name], case)
