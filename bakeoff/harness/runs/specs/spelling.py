"""Keys and arguments as they are typed on a command line or in a spreadsheet, where letter case is loose."""

from collections.abc import Collection

from bakeoff.harness.ops import Arg, Signature
from bakeoff.harness.ops.settings import DEFAULTS as BY_TENSOR


def keys_of(op: Signature) -> tuple[str, ...]:
    """The op's keys, including those for one tensor, such as layout.weight."""
    return (*op.keys, *(f"{key}.{tensor}" for key in BY_TENSOR for tensor in op.tensor_names))


def is_by_tensor(key: str) -> bool:
    """Whether it is `layout` or `values`, alone or with a tensor's name."""
    return key.partition(".")[0].lower() in BY_TENSOR


def respelt(word: str, known: Collection[str]) -> str:
    """The known word that differs only in letter case, if there is just one. An op may have both n and N."""
    alike = [other for other in known if other.lower() == word.lower()]
    return alike[0] if len(alike) == 1 else word


def as_choice(arg: Arg, text: str) -> str | None:
    """The text as the argument's value, if it takes that word or any word."""
    words = [choice for choice in arg.choices if isinstance(choice, str)]
    if arg.any_value:
        return text if words else None
    return word if (word := respelt(text, words)) in words else None
