"""Tells a solution that is only less precise than its dtype from a wrong one, by the oracle's hints.

It is imprecise if a lower precision accepts each of its failures, and if one of them has the look of rounding.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from bakeoff.harness.core import Status
from bakeoff.harness.core.trial import Trial
from bakeoff.harness.fuzz.runner import Failure

_LOOKS_LIKE_ROUNDING = re.compile(r'; it would pass with precision="(\w+)"')
_MAY_BE_ROUNDING = re.compile(r'; precision="(\w+)" would accept it')
_FINEST_FIRST = ("float32", "tf32", "bfloat16")


def accepting_precision(failure: Failure) -> str | None:
    hint = _LOOKS_LIKE_ROUNDING.search(failure.message) or _MAY_BE_ROUNDING.search(failure.message)
    return hint[1] if hint and failure.status == Status.WRONG else None


def is_imprecise(failure: Failure) -> bool:
    return failure.status == Status.WRONG and bool(_LOOKS_LIKE_ROUNDING.search(failure.message))


def deciding(failures: Sequence[tuple[Trial, Failure]]) -> tuple[Trial, Failure]:
    """The failure of one solution that its verdict rests on. If it is imprecise, it names what all of them need."""
    needed = []
    for trial, failure in failures:
        if (precision := accepting_precision(failure)) is None:
            return trial, failure
        needed.append(precision)
    trial, failure = next((one for one in failures if is_imprecise(one[1])), failures[0])
    hint = f'; it would pass with precision="{max(needed, key=_FINEST_FIRST.index)}"'
    return trial, replace(failure, message=_LOOKS_LIKE_ROUNDING.sub(hint, failure.message))


def with_command_line_hint(message: str) -> str:
    message = _LOOKS_LIKE_ROUNDING.sub(r"; it would pass with --precision \1", message)
    return _MAY_BE_ROUNDING.sub(r"; --precision \1 would accept it", message)
