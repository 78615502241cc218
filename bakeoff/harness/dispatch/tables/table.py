"""A dispatch table: its trees, and the choice for a call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from bakeoff.harness.common import InvalidArgument, architecture_of, hardware_of, unknown
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.dispatch.tables.python_source import chooser
from bakeoff.harness.dispatch.tables.tree import EAGER, GRAPH, Tree
from bakeoff.harness.ops import BASELINE, Signature
from bakeoff.harness.ops.params import params_of
from bakeoff.harness.ops.rules.coverage import is_fuzzed
from bakeoff.harness.ops.rules.facts import is_aligned

if TYPE_CHECKING:
    import torch

# How many distinct calls have their choice remembered.
REMEMBERED = 4096


@cache
def _modes() -> tuple[Callable[[], bool], Callable[[], bool]]:
    """Whether autograd records, and whether autocast is on. Loading a table must not import torch."""
    import torch

    from bakeoff.harness.common.internals import is_under_autocast

    return torch.is_grad_enabled, is_under_autocast


class Table:
    """`source` names it in messages."""

    def __init__(self, trees: Sequence[Tree], source: str = "the table") -> None:
        self.trees, self.source = list(trees), source
        self._minds_alignment = any(tree.minds_alignment for tree in trees)
        self._choices: dict[tuple[Any, ...], str] = {}
        self._checked: dict[tuple[str, bool, torch.device], Tree | None] = {}

    def choose(self, /, *arguments: Any, op: str | None = None, graph: bool = False, **named: Any) -> str:
        """The name of the variant for a call, which is given as to a variant: `choose(x, k, dim)` for top-k.

        `op` is needed if the table has several. `graph` asks for a call under CUDA graph capture.
        A tensor on the meta device asks about the table's own hardware. Under autocast, or if an input needs a gradient
        that the op does not declare, the answer is the baseline.
        """
        is_grad_enabled, is_under_autocast = _modes()
        key = (
            op,
            graph,
            is_grad_enabled(),
            is_under_autocast(),
            *named,
            *map(self._seen, (*arguments, *named.values()) if named else arguments),
        )
        if (name := self._choices.get(key)) is None:
            if len(self._choices) >= REMEMBERED:
                self._choices.clear()
            signature = self.signature(op)
            call = Call(signature, arguments, named)
            graded = {name for name, x in call.tensors.items() if x.requires_grad and is_grad_enabled()}
            if call.values and graded and signature.backward:
                call.values["backward"] = named.get("backward", True)
            is_unchecked = is_under_autocast() or not graded <= set(signature.backward)
            name = self._choices[key] = BASELINE if is_unchecked else self.pick(signature.name, call, graph)
        return name

    def pick(self, op: str, call: Call, graph: bool) -> str:
        """By the rules alone. The caller has seen to gradients and autocast."""
        tree = self._checked_tree(op, graph, call.device)
        name = chooser(tree)(**call.parameters) if tree and call.values else BASELINE
        return BASELINE if call.has_far_strides and not is_fuzzed(op, name) else name

    def choose_params(self, /, *arguments: Any, **named: Any) -> tuple[str, dict[str, Any]]:
        """As `choose`, with the variant given as its family and its params: ("tiles", {"block": 64})."""
        name = self.choose(*arguments, **named)
        return (name.partition("[")[0], params) if (params := params_of(name)) else (name, {})

    def _seen(self, value: Any) -> Any:
        """All of an argument that a choice can depend on."""
        if hasattr(value, "stride"):
            aligned = self._minds_alignment and is_aligned(value)
            return value.shape, value.stride(), value.dtype, value.device, value.requires_grad, aligned
        return None if type(value).__hash__ is None else value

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

    def signature(self, op: str | None = None) -> Signature:
        ops = {tree.op.name: tree.op for tree in self.trees}
        if op is None and len(ops) > 1:
            raise InvalidArgument(f"{self.source} covers several ops; name one of {', '.join(ops)}")
        if op is not None and op not in ops:
            raise unknown(f"op of {self.source}", op, ops)
        return ops[op or next(iter(ops))]

    def find(self, op: str, mode: str, device: str | None = None, hardware: str | None = None) -> Tree | None:
        """The trees for this type of device, and for this very hardware or else its architecture, if it has some."""
        trees = [
            t for t in self.trees if (t.op.name, t.mode) == (op, mode) and device in (None, t.environment["device"])
        ]

        def distance(tree: Tree) -> tuple[bool, bool]:
            fitted_on = hardware_of(tree.environment)
            return architecture_of(fitted_on) != architecture_of(hardware or ""), fitted_on != hardware

        return min(trees, key=distance, default=None)

    def for_timer(self, op: str, environment: Mapping[str, Any]) -> Tree:
        """The tree that minimises what this environment's timer measures, or else the other."""
        where = environment["device"], hardware_of(environment)
        modes = (EAGER, GRAPH) if environment["timer"] == "wall" else (GRAPH, EAGER)
        tree = self.find(op, modes[0], *where) or self.find(op, modes[1], *where)
        if tree is None:
            raise InvalidArgument(f"has no rules for {op} on {environment['device']}")
        return tree
