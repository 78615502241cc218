"""Any op, called through its table."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch

from bakeoff.dropin.planning import is_capturing
from bakeoff.harness.common import InvalidArgument, StaleTable, unknown
from bakeoff.harness.common.internals import is_under_autocast
from bakeoff.harness.dispatch.tables import Table, TableLike, as_table, staleness
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.dispatch.tables.table import REMEMBERED
from bakeoff.harness.ops import BASELINE, REGISTRY, Op, Variant
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.ops.rules.facts import ALIGNMENT

_EMPTY = inspect.Parameter.empty


def dispatcher(op: str | Callable[..., Any], table: TableLike) -> Callable[..., Any]:
    """A function with the op's signature, which calls the variant that the table picks.

        fast_matmul = bakeoff.dispatcher("matmul", "matmul.json")
        c = fast_matmul(a, b)

    The op and its variants must be registered in this process. A choice is remembered, so a call costs about a
    microsecond more than the variant's own. Under CUDA graph capture, the table's rules for graphs apply.
    The baseline answers under autocast, and where an input needs a gradient that the op's `backward` does not list.
    """
    load_plugins()
    name = next((name for name, one in REGISTRY.ops.items() if one.function is op), op)
    if name not in REGISTRY.ops:
        raise unknown("op (import the plugin that declares it)", name, REGISTRY.ops)
    table = as_table(table)
    table.signature(name)
    return Dispatcher(REGISTRY.ops[name], table).function()


class Dispatcher:
    def __init__(self, op: Op, table: Table) -> None:
        self._op, self._name, self._table = op, op.signature.name, table
        self._trees = [tree for tree in table.trees if tree.op.name == self._name]
        self._calls: dict[tuple[Any, ...], Any] = {}

    def function(self, *, minds_autocast: bool = True) -> Callable[..., Any]:
        """The dispatching function."""
        return self._generated("(_calls.get(_key) or _choose(_key, {0}))({0})", minds_autocast)

    def chooser(self) -> Callable[..., Variant | None]:
        """A function that only names a call's variant: None for the baseline, and for a call that is not the op's."""
        return self._generated("_calls[_key] if _key in _calls else _name(_key, {0})", True)

    def _name_variant(self, key: tuple[Any, ...], /, *arguments: Any, **named: Any) -> Variant | None:
        try:
            variant = self._variant(key, arguments, named)[0]
        except InvalidArgument:
            variant = None
        return self._remembered(key, None if variant is None or variant.name == BASELINE else variant)

    def _remembered(self, key: tuple[Any, ...], choice: Any) -> Any:
        if len(self._calls) >= REMEMBERED:
            self._calls.clear()
        self._calls[key] = choice
        return choice

    def _generated(self, result: str, minds_autocast: bool) -> Callable[..., Any]:
        """The source is generated, since a loop over the arguments would cost more than all the rest.

        Only identifiers go into it. `result` is an expression, with {0} for the arguments.
        """
        op, parameters = self._op, self._parameters()
        tensors, graded = [spec.name for spec in op.signature.inputs], op.signature.backward
        keys = {name: key for name, key in op.signature.call if name not in (*tensors, *op.defaults)}
        # A size that has a parameter of another name may be the length of a tensor.
        seen = [name if name == key else f"_getattr({name}, 'shape', {name})" for name, key in keys.items()]
        key = [f"{x}.shape, {x}.is_contiguous() or {x}.stride(), {x}.dtype" for x in tensors]
        key += [f"{x}.data_ptr() % {ALIGNMENT}" for x in tensors if any(tree.minds_alignment for tree in self._trees)]
        device = f"{tensors[0]}.get_device()"
        has_graphs = len({tree.mode for tree in self._trees}) > 1
        graph = f"{tensors[0]}.is_cuda and _is_capturing({device})" if has_graphs else "False"
        backward = _needs_a_gradient(graded)
        undeclared = _needs_a_gradient([x for x in tensors if x not in graded])
        unchecked = f"_is_under_autocast() or {undeclared}" if minds_autocast else undeclared

        names = {"_calls": self._calls, "_choose": self._choose, "_is_capturing": is_capturing, "_getattr": getattr}
        names |= {"_name": self._name_variant}
        names |= {"_is_grad_enabled": torch.is_grad_enabled, "_is_under_autocast": is_under_autocast}
        names |= {f"_default_{one.name}": one.default for one in parameters}
        spelt = [one.replace(default=_EMPTY if one.default is _EMPTY else _Name(one.name)) for one in parameters]
        passed = ", ".join(f"{one.name}={one.name}" if one.kind == one.KEYWORD_ONLY else one.name for one in parameters)
        exec(
            f"def dispatched{inspect.Signature(spelt)}:\n"
            f"    _key = {graph}, {backward}, {unchecked}, {device}, {', '.join([*key, *seen])}\n"
            f"    return {result.format(passed)}\n",
            names,
        )
        function: Any = names["dispatched"]
        function.__name__ = function.__qualname__ = self._name
        return function

    def _parameters(self) -> list[inspect.Parameter]:
        op, plain = self._op, inspect.Parameter.POSITIONAL_OR_KEYWORD
        usual = op.signature.defaults | ({"dim": -1} if op.signature.dim else {}) | dict(op.defaults)
        names, keywords = dict(op.signature.call), op.by_keyword
        defaults = {name: usual[key] for name, key in names.items() if key in usual}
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

    def _variant(self, key: tuple[Any, ...], arguments: Any, named: dict[str, Any]) -> tuple[Variant | None, Call]:
        graph, backward, is_unchecked = key[:3]
        op = self._op.signature
        given = named | ({"backward": bool(backward)} if op.backward else {})
        call = Call(op, arguments, given)
        name = self._table.pick(self._name, call, bool(graph))
        variant = REGISTRY.variants.get((self._name, name))
        if is_unchecked:
            variant = None
        elif variant is None or variant.unavailable() or not variant.runs_on(call.device.type):
            message = f"{self._table.source} picks {name}, which is not available here, so {BASELINE} answers instead"
            warnings.warn(message, StaleTable, stacklevel=4)
            variant = None
        elif variant.name in self._changed and not self._takes(variant, call):
            variant = None
        return variant, call

    def _choose(self, key: tuple[Any, ...], /, *arguments: Any, **named: Any) -> Callable[..., Any]:
        op, (variant, call) = self._op.signature, self._variant(key, arguments, named)
        function = (variant or self._baseline()).call
        if op.dim and call.values and call.values["dim"] < 0:  # a variant's dim is never negative
            parameter = next(name for name, key in op.call if key == "dim")
            place = parameter if parameter in named else list(dict(op.call)).index(parameter)
            function = partial(_with_dim, function, place, len(call.values[op.dim.outer]))
        return self._remembered(key, function)

    def _baseline(self) -> Variant:
        if (self._name, BASELINE) not in REGISTRY.variants:
            raise InvalidArgument(f"no variant of {self._name} takes this call, and it has none named {BASELINE}")
        return REGISTRY.variants[self._name, BASELINE]

    @cached_property
    def _changed(self) -> set[str]:
        return {name for tree in self._trees for name in staleness.changed(tree)}

    def _takes(self, variant: Variant, call: Call) -> bool:
        """The limits in a stale table may be too wide, so the variant itself is asked."""
        try:
            return REGISTRY.takes(variant, self._op.signature.case(call.keys))
        except InvalidArgument:
            return False


def _needs_a_gradient(tensors: Sequence[str]) -> str:
    """The source of a test of these parameters."""
    return f"({' or '.join(f'{x}.requires_grad' for x in tensors)}) and _is_grad_enabled()" if tensors else "False"


class _Name:
    """Prints as the name under which a default is given to the generated code."""

    def __init__(self, parameter: str) -> None:
        self._parameter = parameter

    def __repr__(self) -> str:
        return f"_default_{self._parameter}"


def _with_dim(function: Callable[..., Any], place: int | str, dim: int, /, *arguments: Any, **named: Any) -> Any:
    if isinstance(place, str):
        return function(*arguments, **named | {place: dim})
    return function(*arguments[:place], dim, *arguments[place + 1 :], **named)
