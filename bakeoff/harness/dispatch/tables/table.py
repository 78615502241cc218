"""A dispatch table: its trees, and the choice for a call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from bakeoff.harness.common import InvalidArgument, hardware_of, unknown
from bakeoff.harness.dispatch.tables.named_call import CallReader
from bakeoff.harness.dispatch.tables.python_source import chooser
from bakeoff.harness.dispatch.tables.tree import EAGER, GRAPH, Tree
from bakeoff.harness.ops import BASELINE, Signature
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.params import params_of
from bakeoff.harness.ops.rules.facts import is_aligned, ordered_args

if TYPE_CHECKING:
    import torch

# How many distinct calls have their choice remembered.
REMEMBERED = 4096


class Table:
    """`source` names it in messages."""

    def __init__(self, trees: Sequence[Tree], source: str = "the table") -> None:
        self.trees, self.source = list(trees), source
        self._takes_tensors = any(name != key for tree in trees for name, key in tree.op.call)
        self._minds_alignment = any(tree.minds_alignment for tree in trees)
        self._readers = {tree.op.name: CallReader(tree.op) for tree in trees if isinstance(tree.op, NamedSignature)}
        self._choices: dict[tuple[Any, ...], str] = {}
        self._choosers: dict[tuple[Any, ...], Callable[..., str]] = {}
        self._checked: dict[tuple[str, bool, torch.device], Tree | None] = {}

    def choose(
        self, x: Any = None, /, *arguments: Any, op: str | None = None, graph: bool = False, **named: Any
    ) -> str:
        """The name of the variant for a call, which is given as to a variant: `choose(x, k, dim)` for top-k.

        For an op from a reference, those are the reference's arguments, and the sizes are read off the tensors.
        `op` is needed if the table has several. `graph` asks for a call under CUDA graph capture.
        A tensor on the meta device asks about the table's own hardware.
        """
        if self._readers and (own := self.signature(op).name) in self._readers:
            return self._choose_by_sizes(own, () if x is None and not arguments else (x, *arguments), named, graph)
        if x is None and (x := named.pop("x", None)) is None:
            raise InvalidArgument("choose needs the call's tensor")
        if self._takes_tensors:
            arguments = tuple([value if isinstance(value, int) else _length(value) for value in arguments])
        if named:
            arguments = _in_order(self.signature(op), arguments, named)
        aligned = not self._minds_alignment or is_aligned(x)
        call = x.shape, x.stride(), x.dtype, aligned, arguments, op, graph, x.device
        name = self._choices.get(call)
        if name is None:
            if len(self._choices) >= REMEMBERED:
                self._choices.clear()
            where = (*call[5:], len(arguments))
            chooser = self._choosers.get(where) or self._choosers.setdefault(where, self._chooser(*where))
            name = self._choices[call] = chooser(*call[:5])
        return name

    def choose_params(self, x: Any = None, /, *arguments: Any, **named: Any) -> tuple[str, dict[str, Any]]:
        """As `choose`, with the variant given as its family and its params: ("tiles", {"block": 64})."""
        name = self.choose(x, *arguments, **named)
        return (name.partition("[")[0], params) if (params := params_of(name)) else (name, {})

    def _choose_by_sizes(self, op: str, arguments: Sequence[Any], named: Mapping[str, Any], graph: bool) -> str:
        call = self._readers[op].read(arguments, named)
        name = self._choices.get((op, graph, call))
        if name is None:
            if len(self._choices) >= REMEMBERED:
                self._choices.clear()
            parameters, tree = self._readers[op].parameters(call), self._checked_tree(op, graph, call.device)
            name = self._choices[op, graph, call] = chooser(tree)(**parameters) if tree and parameters else BASELINE
        return name

    def _checked_tree(self, op: str, graph: bool, device: torch.device) -> Tree | None:
        """The tree for these calls, with a warning if it does not fit. A table's only mode serves both."""
        from bakeoff.harness.dispatch.tables import staleness  # it imports torch, which loading a table must not

        if (op, graph, device) not in self._checked:
            where = (None, None) if device.type == "meta" else (device.type, staleness.hardware_here(device))
            wanted, other = (GRAPH, EAGER) if graph else (EAGER, GRAPH)
            tree = self.find(op, wanted, *where) or self.find(op, other, *where)
            problems = [f"has no rules for {where[1]}"] if tree is None else staleness.misfits(tree, where[1])
            staleness.warn_of(self.source, op, problems)
            self._checked[op, graph, device] = tree
        return self._checked[op, graph, device]

    def _chooser(self, op: str | None, graph: bool, device: torch.device, given: int) -> Callable[..., str]:
        """The choosing function for calls with this many arguments."""
        signature = self.signature(op)
        defaults = _in_order(signature, (0,) * given, {})[given:]
        tree = self._checked_tree(signature.name, graph, device)
        if tree is None:
            return lambda *call: BASELINE
        choose, (dim_at, args_of) = chooser(tree), places(signature)

        def by_tree(shape: Any, strides: Any, dtype: object, aligned: bool, arguments: tuple[Any, ...]) -> str:
            arguments += defaults
            if shape and not -len(shape) <= arguments[dim_at] < len(shape):
                raise InvalidArgument(f"dim = {arguments[dim_at]} is out of range for {len(shape)} dimensions")
            return choose(tuple(shape), strides, arguments[dim_at], dtype_name(dtype), *args_of(arguments), aligned)

        return by_tree

    def signature(self, op: str | None = None) -> Signature:
        ops = {tree.op.name: tree.op for tree in self.trees}
        if op is None and len(ops) > 1:
            raise InvalidArgument(f"{self.source} covers several ops; name one of {', '.join(ops)}")
        if op is not None and op not in ops:
            raise unknown(f"op of {self.source}", op, ops)
        return ops[op or next(iter(ops))]

    def find(self, op: str, mode: str, device: str | None = None, hardware: str | None = None) -> Tree | None:
        """The trees for this type of device, and for this very hardware if it has some."""
        trees = [
            t for t in self.trees if (t.op.name, t.mode) == (op, mode) and device in (None, t.environment["device"])
        ]
        return min(trees, key=lambda tree: hardware_of(tree.environment) != hardware, default=None)

    def for_timer(self, op: str, environment: Mapping[str, Any]) -> Tree:
        """The tree that minimises what this environment's timer measures, or else the other."""
        where = environment["device"], hardware_of(environment)
        modes = (EAGER, GRAPH) if environment["timer"] == "wall" else (GRAPH, EAGER)
        tree = self.find(op, modes[0], *where) or self.find(op, modes[1], *where)
        if tree is None:
            raise InvalidArgument(f"has no rules for {op} on {environment['device']}")
        return tree


@cache
def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def places(op: Signature) -> tuple[int, Callable[[tuple[Any, ...]], tuple[Any, ...]]]:
    """Where `dim` is among a variant's arguments, and what picks out the others in a chooser's order."""
    keys = [key for _, key in op.call]
    others = [keys.index(arg.name) for arg in ordered_args(op)]
    if len(others) > 1:
        return keys.index("dim"), operator.itemgetter(*others)
    return keys.index("dim"), operator.itemgetter(slice(others[0], others[0] + 1) if others else slice(0))


def _in_order(op: Signature, arguments: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
    """All of a call's arguments, with their defaults."""
    keys = dict(op.call)
    given = dict(zip(keys.values(), arguments, strict=False))
    bound = {"dim": -1} | {arg.name: arg.choices[0] for arg in op.visible_args if arg.choices}
    bound |= given | {keys.get(name, name): _length(value) for name, value in named.items()}
    if len(arguments) > len(keys) or set(bound) != set(keys.values()) or any(keys.get(name) in given for name in named):
        raise InvalidArgument(f"a call of {op.name} is given as (x, {', '.join(keys)})")
    return tuple(bound[key] for key in keys.values())


def _length(argument: Any) -> Any:
    return argument.numel() if hasattr(argument, "numel") else argument
