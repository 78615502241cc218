"""From a call of a program's function or module to the arguments of the op that replaces it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Any

from torch import Tensor, nn

from bakeoff.dropin.planning import PLAIN
from bakeoff.dropin.programs.targets import Function
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.internals import own_weights
from bakeoff.harness.ops import Op

# The positional and the keyword arguments, or None for a call that the op does not stand for.
Bound = tuple[tuple[Any, ...], dict[str, Any]] | None
_REST = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters_of(function: Function) -> list[Parameter]:
    """None if it does not tell, as a built-in does not."""
    with suppress(ValueError, TypeError):
        found = list(inspect.signature(function).parameters.values())
        return found if any(one.kind not in _REST for one in found) else []
    return []


def binder(op: Op, original: Function) -> Callable[..., Bound]:
    """It takes what `original` takes. For a call that lacks something, it may raise TypeError or AttributeError.

    Whatever the op has no parameter for must have its default, or the op would compute something else. The source is
    generated for speed, and only identifiers go into it.
    """
    own = [name for name, _ in op.signature.call]
    theirs = parameters_of(original) or parameters_of(op.function or original)
    sources, used = _sources(op, own, theirs)
    names: dict[str, Any] = {"_is": _is_the_same, "_PLAIN": PLAIN, "_holds_only": _holds_only}
    names["_known"] = frozenset(own)
    names |= {f"_theirs_{one.name}": one.default for one in theirs}
    names |= {f"_own_{name}": value for name, value in (op.signature.defaults | dict(op.defaults)).items()}
    tests = [f"type(_{spec.name}_) in _PLAIN" for spec in op.signature.inputs]
    tests += [f"_is(_{name}_, _own_{name})" for name in op.defaults]
    for one in (one for one in theirs if one.name not in used):
        if one.kind in _REST or one.default is not Parameter.empty:
            tests.append(f"not {one.name}" if one.kind in _REST else f"_is({one.name}, _theirs_{one.name})")
    tests += ["_holds_only(self, _known)"] * _is_a_method(theirs)
    positional = "".join(f"_{name}_, " for name in own if name not in op.by_keyword)
    keywords = ", ".join(f"{name!r}: _{name}_" for name in own if name in op.by_keyword)
    spelt = [one.replace(annotation=one.empty, default=_default_in_source(one)) for one in theirs]
    assignments = "".join(f"    _{name}_ = {sources[name]}\n" for name in own)
    exec(
        f"def bound{inspect.Signature(spelt)}:\n{assignments}"
        f"    return (({positional}), {{{keywords}}}) if {' and '.join(tests)} else None",
        names,
    )
    return names["bound"]


def _is_a_method(parameters: list[Parameter]) -> bool:
    return bool(parameters) and parameters[0].name == "self"


def _sources(op: Op, own: list[str], theirs: list[Parameter]) -> tuple[dict[str, str], set[str]]:
    """An expression for each parameter of the op, and the original's parameters that they use.

    One is found by its name. Failing that, a module has it as an attribute, and a function at the same position.
    """
    named, sources = [one.name for one in theirs if one.kind not in _REST], {}
    for at, name in enumerate(own):
        has_a_default = name in op.defaults
        if name in named:
            sources[name] = name
        elif _is_a_method(theirs):
            sources[name] = f"getattr(self, {name!r}, _own_{name})" if has_a_default else f"self.{name}"
        elif at < len(named) and named[at] not in own:
            sources[name] = named[at]
        elif has_a_default or name in op.signature.defaults:
            sources[name] = f"_own_{name}"
        else:
            raise InvalidArgument(f"it has no parameter for {name}, only {', '.join(named)}")
    return sources, set(sources.values())


def _default_in_source(parameter: Parameter) -> object:
    name = f"_theirs_{parameter.name}"
    return parameter.empty if parameter.default is parameter.empty else type("Name", (), {"__repr__": lambda _: name})()


def _is_the_same(value: object, default: object) -> bool:
    return value is default or (not isinstance(value, Tensor) and type(value) is type(default) and value == default)


def _holds_only(module: object, known: frozenset[str]) -> bool:
    """Whether a module has no weight that the op leaves out, such as a bias."""
    if isinstance(module, nn.Module):
        for name, weight in own_weights(module).items():
            if weight is not None and name not in known:
                return False
    return True
