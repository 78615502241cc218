"""A [[grid]] section: every combination of the settings that it lists."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, InvalidSizes, whole_number
from bakeoff.harness.ops import Signature, settings
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.signature import MAX_ELEMENTS
from bakeoff.harness.ops.tensor_files import is_file
from bakeoff.harness.runs.specs.choices import choices, pop_option, singular

Keys = dict[str, Any]


def size(table: Keys, op: Signature) -> int:
    """The number of combinations, found without listing them."""
    return math.prod(len(choices(key, value)) for key, value in _known(table, op).items())


def expand(table: Keys, op: Signature, folder: Path, overrides: Keys) -> Iterator[Keys]:
    table = _known(table, op)
    max_elements = whole_number("max_elements", pop_option(table, "max_elements", MAX_ELEMENTS, op))
    skip_invalid = pop_option(table, "skip_invalid", False, op)
    if not isinstance(skip_invalid, bool):
        raise InvalidArgument(f"skip_invalid must be true or false, not {skip_invalid!r}")
    for combination in itertools.product(*(choices(key, value) for key, value in table.items())):
        keys = dict(zip(table, combination, strict=True))
        if isinstance(op, NamedSignature):
            elements = _named_elements(keys | overrides, op, folder, skip_invalid)
        else:
            keys = _with_shape(keys, op)
            elements = _elements_along_dim(keys, op, folder, skip_invalid)
        if elements <= max_elements:
            yield keys


def _known(table: Keys, op: Signature) -> Keys:
    along_dim = () if isinstance(op, NamedSignature) else ("rows", "n")
    return singular(table, (*op.keys, *along_dim, "max_elements", "skip_invalid"))


def _named_elements(keys: Keys, op: NamedSignature, folder: Path, skip_invalid: bool) -> float:
    """The elements of a combination's inputs, or infinity if it is to be skipped."""
    try:
        return op.case(keys, folder).elements
    except InvalidSizes as error:
        if skip_invalid:
            return math.inf
        raise InvalidSizes(f"{error}; skip_invalid = true leaves such combinations out") from None


def _with_shape(keys: Keys, op: Signature) -> Keys:
    from_file = any(map(is_file, settings.given_words("values", keys, op.tensor_names).values()))
    given = keys.keys() & {"shape", "rows", "n"}
    if given not in ({"shape"}, {"n"}, {"rows", "n"}) and (given or not from_file):
        raise InvalidArgument("a grid needs either shape, or n with optional rows")
    if "n" in keys:
        shape = [keys.pop("rows", 1), keys.pop("n")]
        keys["shape"] = shape[::-1] if keys.get("dim") in (0, -2) else shape
    return keys


def _elements_along_dim(keys: Keys, op: Signature, folder: Path, skip_invalid: bool) -> float:
    """The elements of a combination's input, or infinity if it is to be skipped."""
    counts = [arg for arg in op.args if arg.is_count]
    # Counts are left out here, so that every other mistake is refused even with skip_invalid.
    case = op.case(keys | {arg.name: 0 for arg in counts}, folder)
    too_large = (isinstance(keys.get(arg.name), int | float) and keys[arg.name] > arg.most(case.n) for arg in counts)
    return math.inf if skip_invalid and any(too_large) else case.elements
