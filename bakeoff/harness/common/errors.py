"""The exceptions and the warning that users meet, and the helpers that word them."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from bakeoff.harness.common.failures import Failure, Kind


class InvalidArgument(ValueError):
    """Bad input. The command prints the message and exits with 2."""


class InvalidSizes(InvalidArgument):
    """A case's sizes break one of its op's constraints."""


class BadDeclaration(InvalidArgument):
    """An op's declaration and its reference disagree, which shows only when the reference runs."""


class Unsupported(Exception):
    """The op's reference cannot run a case on this device, so no variant can be judged on it."""

    kind = Kind.UNSUPPORTED


class TooLargeToJudge(Unsupported):
    kind = Kind.TOO_LARGE


class NotMeant(Unsupported):
    """The reference gives no answer on a case that its declaration does not promise one for."""

    kind = Kind.NOT_MEANT


class BuildError(Exception):
    """A solution cannot be imported or compiled."""


class MissingInTorch(Unsupported):
    """This release of torch lacks a private name that bakeoff needs for the work at hand."""


class WrongResult(AssertionError):
    """A result breaks its op's contract. Word it as "the broken rule: the details".

    The keywords are further fields of its `failure`.
    """

    def __init__(self, problem: object = "", kind: Kind = Kind.CONTRACT, **fields: Any) -> None:
        if not isinstance(problem, Failure):
            text = " ".join(str(problem).encode(errors="backslashreplace").decode().split())
            rule, _, details = (text or "the op's check failed").partition(": ")
            problem = Failure(kind, rule, details, **fields)
        super().__init__(problem.message)
        self.failure = problem


class StaleTable(UserWarning):
    """A dispatch table was fitted on other hardware, or to other code."""


# If there is one, it gets the warnings. An unchanged program knows nothing of them, and might turn them into errors.
warning_listeners: list[Callable[[Warning], None]] = []


def warn(warning: Warning) -> None:
    for listener in warning_listeners or [lambda warning: warnings.warn(warning, stacklevel=4)]:
        listener(warning)


def nearest(name: object, known: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    spellings = {word.lower(): word for word in sorted(known)}
    matches = difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def unknown(what: str, name: object, known: Iterable[str]) -> InvalidArgument:
    """The error for a misspelt name, with the nearest known one or else all of them."""
    names = sorted(known)
    meant = nearest(name, names)
    hint = f"did you mean '{meant}'?" if meant else f"choose from {', '.join(names)}" if names else "there is none"
    return InvalidArgument(f"unknown {what} {name!r}; {hint}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any InvalidArgument raised inside."""
    try:
        yield
    except InvalidArgument as error:
        raise type(error)(f"{place}: {error}") from None


def whole_number(what: str, value: object, *, least: int = 0) -> int:
    """`value` as an int. Floats such as 1e6 pass; booleans and fractions do not."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise InvalidArgument(f"{what} must be a whole number, not {value!r}")
    if value < least:
        raise InvalidArgument(f"{what} must be at least {least}, not {value}")
    return value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
