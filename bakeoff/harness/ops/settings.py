"""A case's `layout` and `values`: one word for the first tensor, or words by tensor, "x=transposed weight=stepped"."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from bakeoff.harness.common import InvalidArgument, unknown

DEFAULTS = {"layout": "contiguous", "values": "normal"}

_BY_TENSOR = re.compile(r"\s*\w+\s*=")


@lru_cache(maxsize=4096)
def split(text: str, first: str) -> Mapping[str, str]:
    if not _BY_TENSOR.match(text):
        return {first: text}
    try:
        parts = [part.partition("=") for part in shlex.split(re.sub(r"(^\s*|\s)(\w+)\s*=\s*", r"\1\2=", text))]
    except ValueError:
        parts = []
    if not parts or not all(equals for _, equals, _ in parts):
        raise InvalidArgument(f"{text!r} must be one word, or a word for each tensor, as in 'x=stepped w=offset'")
    return {name: word for name, _, word in parts}


def join(key: str, words: Mapping[str, str], tensors: Sequence[str]) -> str:
    """The shortest spelling, so that equal cases have equal keys."""
    unusual = {name: words[name] for name in tensors if words.get(name, "") not in ("", DEFAULTS[key])}
    if set(unusual) <= {tensors[0]}:
        return unusual.get(tensors[0], DEFAULTS[key])
    return " ".join(
        f"{name}={shlex.quote(word) if word.startswith('file:') else word}" for name, word in unusual.items()
    )


def given_words(key: str, given: Mapping[str, Any], tensors: Sequence[str]) -> dict[str, str]:
    """What a user wrote for `key`, by tensor: a string, a table, or keys such as `layout.weight`."""
    written = given.get(key, {})
    words = dict(written if isinstance(written, Mapping) else split(str(written), tensors[0]))
    words |= {name.partition(".")[2]: word for name, word in given.items() if name.startswith(f"{key}.")}
    for name, word in words.items():
        if name not in tensors:
            raise unknown(f"tensor in {key}", name, tensors)
        if not isinstance(word, str):
            raise InvalidArgument(f"the {key} of {name} must be a word, not {word!r}")
    return words
