"""A dispatch table: its trees, and the choice for a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from bakeoff.harness.core import BASELINE, InvalidArgument, Signature
from bakeoff.harness.core.errors import unknown
from bakeoff.harness.core.hardware import hardware_of
from bakeoff.harness.dispatch.conditions import ALIGNMENT, Facts, facts
from bakeoff.harness.dispatch.tree import EAGER, GRAPH, Tree

if TYPE_CHECKING:
    import torch

# How many distinct calls have their choice remembered.
REMEMBERED = 4096


class Table:
    """`source` names it in messages."""

    def __init__(self, trees: Sequence[Tree], source: str = "the table") -> None:
        self.trees, self.source = list(trees), source
        self._takes_tensors = any(name != key for tree in trees for name, key in tree.op.call)
        self._remembered = lru_cache(REMEMBERED)(self._choose)
        self._checked: dict[tuple[str, torch.device, bool], Tree | None] = {}

    def choose(self, x: torch.Tensor, *arguments: Any, op: str | None = None, graph: bool = False, **named: Any) -> str:
        """The name of the variant for a call, which is given as to a variant: `choose(x, k, dim)` for top-k.

        `op` is needed if the table has several. `graph` asks for a call under CUDA graph capture.
        A tensor on the meta device asks about the table's own hardware.
        """
        if self._takes_tensors:
            arguments = tuple(map(_length, arguments))
            named = {name: _length(value) for name, value in named.items()}
        aligned = not x.storage_offset() * x.itemsize % ALIGNMENT
        return self._remembered(op, graph, x.device, x.dtype, x.shape, x.stride(), aligned, *arguments, **named)

    def _choose(
        self,
        op: str | None,
        graph: bool,
        device: torch.device,
        dtype: torch.dtype,
        shape: torch.Size,
        strides: tuple[int, ...],
        aligned: bool,
        /,
        *arguments: Any,
        **named: Any,
    ) -> str:
        signature = self.signature(op)
        known = call_facts(signature, shape, strides, dtype, aligned, _bound(signature, arguments, named))
        key = signature.name, device, graph
        if key not in self._checked:
            from bakeoff.harness.dispatch.fitness import checked_tree

            self._checked[key] = checked_tree(self, *key)
        tree = self._checked[key]
        if tree is None:
            return BASELINE
        return tree.last_resort if known is None else tree.decide(known)

    def signature(self, op: str | None = None) -> Signature:
        ops = {tree.op.name: tree.op for tree in self.trees}
        if op is None and len(ops) > 1:
            raise InvalidArgument(f"{self.source} covers several ops; name one of {', '.join(ops)}")
        if op is not None and op not in ops:
            raise unknown(f"op of {self.source}", op, ops)
        return ops[op or next(iter(ops))]

    def find(self, op: str, mode: str, device: str | None = None, hardware: str | None = None) -> Tree | None:
        """For this type of device, and for this very hardware if there is one."""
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


def call_facts(
    op: Signature, shape: Sequence[int], strides: Sequence[int], dtype: object, aligned: bool, keys: dict[str, Any]
) -> Facts | None:
    """`keys` has `dim` and the op's arguments. None for a tensor that no case of the op can describe."""
    name, dim = str(dtype).removeprefix("torch."), keys.pop("dim")
    if not shape or name not in map(str, op.dtypes):
        return None
    if not -len(shape) <= dim < len(shape):
        raise InvalidArgument(f"dim = {dim} is out of range for {len(shape)} dimensions")
    return facts(tuple(shape), strides, dim % len(shape), name, aligned, keys)


def _bound(op: Signature, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    keys = dict(op.call)
    given = dict(zip(keys.values(), arguments, strict=False))
    bound = {"dim": -1} | {arg.name: arg.choices[0] for arg in op.visible_args if arg.choices}
    bound |= given | {keys.get(name, name): value for name, value in named.items()}
    if len(arguments) > len(keys) or set(bound) != set(keys.values()) or any(keys.get(name) in given for name in named):
        raise InvalidArgument(f"a call of {op.name} is given as (x, {', '.join(keys)})")
    return bound


def _length(argument: Any) -> Any:
    return argument.numel() if hasattr(argument, "numel") else argument
