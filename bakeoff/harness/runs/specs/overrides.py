"""--set KEY=VALUE."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from bakeoff.harness.common import InvalidArgument, parse_toml
from bakeoff.harness.ops import Signature, TensorFile, is_file, settings
from bakeoff.harness.runs.specs.spelling import as_choice, is_by_tensor, keys_of, respelt


def parse_overrides(written: Iterable[str]) -> dict[str, Any]:
    """From ["sorted=false", "eps=1e-5", "layout.weight=stepped"] to a table. A value is TOML, or else a bare word."""
    overrides = {}
    for setting in written:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or key == "op":
            raise InvalidArgument(f"--set {setting}: write a case's KEY=VALUE, as in sorted=false")
        # 0x5 is a shape, not hex, and nan is a value pattern.
        is_word = re.fullmatch(r"[0-9 ]+(x[0-9 ]+)+", text) or (is_by_tensor(key) and text.isalpha())
        overrides[key] = text if is_word else _value(text)
    return overrides


def overrides_for(op: Signature, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides as `op` spells them.

    Layouts and values get a key for each tensor, so the other tensors keep theirs.

    A relative `file:` lies in the current folder.
    """
    given = {respelt(key, keys_of(op)): value for key, value in overrides.items()}
    given = op.with_other_layouts(given)
    spelt = {key: value for key, value in given.items() if not is_by_tensor(key)}
    for key in settings.DEFAULTS:
        for tensor, word in settings.given_words(key, given, op.tensor_names).items():
            spelt[f"{key}.{tensor}"] = str(TensorFile.find(word, tensor)) if is_file(word) else word
    for arg in op.args:
        if (value := spelt.get(arg.name)) is not None and not isinstance(value, list | dict):
            choice = as_choice(arg, str(value).lower() if isinstance(value, bool) else str(value))
            spelt[arg.name] = value if choice is None else choice
    return spelt


def _value(text: str) -> object:
    for spelling in (text, text.lower()):  # True is true
        try:
            return parse_toml(f"value = {spelling}")["value"]
        except InvalidArgument:
            continue
    try:
        return float(text) if "." in text else text  # TOML has no .5
    except ValueError:
        return text
