"""Words for the values of `params` that are the same in every process."""

import re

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
