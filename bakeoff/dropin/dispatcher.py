"""Any op, called through its table."""

import inspect
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch

from bakeoff.dropin.planning import is_capturing
from bakeoff.harness.common import InvalidArgument, StaleTable, unknown
from bakeoff.harness.dispatch.tables import staleness
from bakeoff.harness.dispatch.tables.named_call import CallReader
from bakeoff.harness.dispatch.tables.table import REMEMBERED, Table
from bakeoff.harness.dispatch.tables.table_file import TableLike, as_table
from bakeoff.harness.ops import BASELINE, REGISTRY, Op, Variant
from bakeoff.harness.ops.layouts import layout_of
from bakeoff.harness.ops.op import ReferenceOp
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.ops.rules.facts import ALIGNMENT, misalignment

_EMPTY = inspect.Parameter.empty


def dispatcher(op: str | Callable[..., Any], table: TableLike) -> Callable[..., Any]:
    """A function with the op's signature, which calls the variant that the table picks.

        fast_matmul = bakeoff.dispatcher("matmul", "matmul.json")
        c = fast_matmul(a, b)

    The op and its variants must be registered in this process. A choice is remembered, so a call costs about a
    microsecond more than the variant's own. Under CUDA graph capture, the table's rules for graphs apply.
    """
    load_plugins()
    name = next((name for name, one in REGISTRY.ops.items() if getattr(one, "function", None) is op), op)
    if name not in REGISTRY.ops:
        raise unknown("op (import the plugin that declares it)", name, REGISTRY.ops)
    table = as_table(table)
    table.signature(name)
    return Dispatcher(REGISTRY.ops[name], table).function()


class Dispatcher:
    def __init__(self, op: Op | ReferenceOp, table: Table) -> None:
        self._op, self._name, self._table = op, op.signature.name, table
        self._trees = [tree for tree in table.trees if tree.op.name == self._name]
        self._calls: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def function(self) -> Callable[..., Any]:
        """The dispatching function.

        Its source is generated, since a loop over the arguments would cost more than all the rest. Only identifiers go
        into that source.
        """
        op, parameters = self._op, self._parameters()
        if isinstance(op, ReferenceOp):
            tensors, graded = [spec.name for spec in op.signature.inputs], op.signature.backward
            seen = [one.name for one in parameters if one.name not in tensors and one.name not in op.defaults]
        else:
            tensors, graded = ["x", *(name for name, key in op.signature.call if name != key)], ()
            seen = [name for name, key in op.signature.call if name == key]
        key = [f"{x}.shape, {x}.is_contiguous() or {x}.stride(), {x}.dtype" for x in tensors]
        key += [f"{x}.data_ptr() % {ALIGNMENT}" for x in tensors if any(tree.minds_alignment for tree in self._trees)]
        device = f"{tensors[0]}.get_device()"
        has_graphs = len({tree.mode for tree in self._trees}) > 1
        graph = f"{tensors[0]}.is_cuda and _is_capturing({device})" if has_graphs else "False"
        backward = (
            f"_is_grad_enabled() and ({' or '.join(f'{x}.requires_grad' for x in graded)})" if graded else "False"
        )

        names = {"_calls": self._calls, "_choose": self._choose, "_is_capturing": is_capturing}
        names |= {"_is_grad_enabled": torch.is_grad_enabled} | {
            f"_default_{one.name}": one.default for one in parameters
        }
        spelt = [one.replace(default=_EMPTY if one.default is _EMPTY else _Name(one.name)) for one in parameters]
        passed = ", ".join(f"{one.name}={one.name}" if one.kind == one.KEYWORD_ONLY else one.name for one in parameters)
        exec(
            f"def dispatched{inspect.Signature(spelt)}:\n"
            f"    _key = {graph}, {backward}, {device}, {', '.join([*key, *seen])}\n"
            f"    return (_calls.get(_key) or _choose(_key, {passed}))({passed})\n",
            names,
        )
        function: Any = names["dispatched"]
        function.__name__ = function.__qualname__ = self._name
        return function

    def _parameters(self) -> list[inspect.Parameter]:
        op, plain = self._op, inspect.Parameter.POSITIONAL_OR_KEYWORD
        defaults = {arg.name: arg.choices[0] for arg in op.signature.args if arg.choices}
        if isinstance(op, ReferenceOp):
            names, keywords, defaults = op.signature.parameters, op.by_keyword, defaults | dict(op.defaults)
        else:
            names, keywords, defaults = ("x", *dict(op.signature.call)), frozenset(), defaults | {"dim": -1}
        positional = [name for name in names if name not in keywords]
        required = max((at + 1 for at, name in enumerate(positional) if name not in defaults), default=0)
        return [
            *(
                inspect.Parameter(n, plain, default=defaults[n] if at >= required else _EMPTY)
                for at, n in enumerate(positional)
            ),
            *(
                inspect.Parameter(n, plain.KEYWORD_ONLY, default=defaults.get(n, _EMPTY))
                for n in names
                if n in keywords
            ),
        ]

    def _choose(self, key: tuple[Any, ...], /, *arguments: Any, **named: Any) -> Callable[..., Any]:
        graph, backward = key[:2]
        if isinstance(self._op, ReferenceOp):
            named = named | ({"backward": bool(backward)} if self._op.signature.backward else {})
        name = self._table.choose(*arguments, op=self._name, graph=bool(graph), **named)
        variant = REGISTRY.variants.get((self._name, name))
        if variant is None or variant.unavailable() or not variant.runs_on(self._first(arguments, named).device.type):
            message = f"{self._table.source} picks {name}, which is not available here, so {BASELINE} answers instead"
            warnings.warn(message, StaleTable, stacklevel=3)
            variant = None
        elif variant.name in self._changed and not self._takes(variant, arguments, named):
            variant = None
        call = (variant or self._baseline()).call
        if isinstance(self._op, Op):  # a variant's dim is never negative
            at = 1 + [key for _, key in self._op.signature.call].index("dim")
            if arguments[at] < 0:
                call = partial(_with_dim, call, at, arguments[at] + arguments[0].ndim)
        if len(self._calls) >= REMEMBERED:
            self._calls.clear()
        self._calls[key] = call
        return call

    def _baseline(self) -> Variant:
        if (self._name, BASELINE) not in REGISTRY.variants:
            raise InvalidArgument(f"no variant of {self._name} takes this call, and it has none named {BASELINE}")
        return REGISTRY.variants[self._name, BASELINE]

    def _first(self, arguments: Any, named: Any) -> torch.Tensor:
        return next(value for value in (*arguments, *named.values()) if isinstance(value, torch.Tensor))

    @cached_property
    def _changed(self) -> set[str]:
        return {name for tree in self._trees for name in staleness.changed(tree)}

    def _takes(self, variant: Variant, arguments: Any, named: Any) -> bool:
        """The limits in a stale table may be too wide, so the variant itself is asked."""
        op = self._op

        def layout(x: torch.Tensor) -> str:
            return layout_of(x.shape, x.stride(), misalignment(x))

        if isinstance(op, ReferenceOp):
            reader, given = (
                CallReader(op.signature),
                dict(zip(op.signature.parameters, arguments, strict=False)) | named,
            )
            known = reader.parameters(reader.read(arguments, named)) or {}
            keys = {key: known[key] for key in op.signature.keys if key in known}
            keys["layout"] = {spec.name: layout(given[spec.name]) for spec in op.signature.inputs}
        else:
            x, others = arguments[0], (one.numel() if isinstance(one, torch.Tensor) else one for one in arguments[1:])
            keys = dict(zip((key for _, key in op.signature.call), others, strict=True))
            keys |= {"shape": list(x.shape), "dtype": x.dtype, "layout": layout(x)}
        try:
            return REGISTRY.takes(variant, op.signature.case(keys))
        except InvalidArgument:
            return False


class _Name:
    """Prints as the name under which a default is given to the generated code."""

    def __init__(self, parameter: str) -> None:
        self._parameter = parameter

    def __repr__(self) -> str:
        return f"_default_{self._parameter}"


def _with_dim(call: Callable[..., Any], at: int, dim: int, *arguments: Any) -> Any:
    return call(*arguments[:at], dim, *arguments[at + 1 :])
