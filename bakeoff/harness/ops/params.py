"""A variant's `params`: the settings that a registration gives, and those that a stored name holds."""

import ast
import inspect
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from bakeoff.harness.common import InvalidArgument

Setting = dict[str, Any]
Params = Mapping[str, Sequence[Any]] | Sequence[Any] | None

# The defaults of a `triton.Config`. A variant need not take a setting that is left at its default.
_TRITON_DEFAULTS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}
_NEXT_KEY = re.compile(r",(?=[^\W\d]\w*=)")


def settings_of(params: Params, function: Callable[..., Any]) -> list[Setting]:
    if params is None:
        return [{}]
    if isinstance(params, Mapping):
        for key, values in params.items():
            if isinstance(values, str) or not isinstance(values, Sequence) or not values:
                raise InvalidArgument(f"params[{key!r}] must be a list of settings, not {values!r}")
        return [dict(zip(params, values, strict=True)) for values in itertools.product(*params.values())]
    params = list(params)
    settings = [_of_triton(one) if hasattr(one, "all_kwargs") else dict(one) for one in params]
    if any(hasattr(one, "all_kwargs") for one in params):
        taken = _keywords(function)
        for key, default in _TRITON_DEFAULTS.items():
            is_needed = key != "num_ctas" if taken is None else key in taken
            if not is_needed and all(setting.get(key, default) == default for setting in settings):
                settings = [{name: value for name, value in one.items() if name != key} for one in settings]
    return settings


def _of_triton(config: Any) -> Setting:
    if config.pre_hook is not None:
        raise InvalidArgument("a triton.Config with a pre_hook cannot be a setting; do that work in the variant")
    return config.all_kwargs()


def _keywords(function: Callable[..., Any]) -> list[str] | None:
    """The names of the function's parameters, or None if it takes any keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return None if any(one.kind == one.VAR_KEYWORD for one in parameters) else [one.name for one in parameters]


def with_setting(supports: Callable[..., bool], setting: Setting) -> Callable[..., bool]:
    """`supports`, given those of the params that it names after the case."""
    names = _keywords(supports) if setting else []
    named = {key: value for key, value in setting.items() if names is None or key in names[1:]}
    return partial(supports, **named) if named else supports


def params_of(name: str) -> Setting:
    """The params in a variant's name, such as "tiles[block=64,order=rows]". A value that is no literal stays text."""
    return dict(_parsed(name))


@lru_cache(maxsize=4096)
def _parsed(name: str) -> tuple[tuple[str, Any], ...]:
    listed = name.partition("[")[2].removesuffix("]") if name.endswith("]") else ""
    pairs = [part.partition("=") for part in _NEXT_KEY.split(listed)]
    return tuple((key, _value(text)) for key, _, text in pairs) if all(equals for _, equals, _ in pairs) else ()


def _value(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    return value if isinstance(value, int | float | tuple | None) and repr(value) == text else text


_ADDRESS = r"\s+at 0[xX][0-9a-fA-F]+"
_FUNCTION_OR_OBJECT = re.compile(rf"<(?:function )?(?:[\w<>]+\.)*?<?(\w+)>?(?: object)?{_ADDRESS}>")


def label(value: object) -> str:
    """As the value prints, but a function by its name, a plain object by its class, and a set in order."""
    if isinstance(value, set | frozenset) and not all(isinstance(item, int | float) for item in value):
        return "{" + ", ".join(sorted(repr(item) if isinstance(item, str) else label(item) for item in value)) + "}"
    text = f"{value}"
    if isinstance(value, str):
        return text
    stable = re.sub(rf"{_ADDRESS}|(?i:0x0*{id(value):x})\b", "", _FUNCTION_OR_OBJECT.sub(r"\1", text))
    name = getattr(value, "__name__", None) if stable != text else None
    return name.strip("<>") if isinstance(name, str) else stable
