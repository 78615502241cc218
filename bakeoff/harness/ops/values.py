"""The words that say what a tensor holds. inputs/ draws them."""

import math
import re
from typing import NamedTuple

from bakeoff.harness.common import InvalidArgument, unknown

# Whole numbers whose range is about that many bits wide. They are made for integer dtypes.
SPAN_PATTERNS = ("span8", "span16", "span32")
# Plainer ones come first, because the fuzzer shrinks toward the front.
PATTERNS = (
    "normal",
    "uniform",
    "negative",
    "ties",
    "equal",
    "ones",
    "integers",
    "ascending",
    "descending",
    "sawtooth",
    "late",
    "narrow",
    "adjacent",
    "zeros",
    "tiny",
    "extremes",
    "masked",
    "infinite",
    "nan",
    "special",
    "bits",
    "rowwise",
    *SPAN_PATTERNS,
)
# Ordinary values, none of them huge, subnormal or non-finite, on which any kernel should work.
FINITE_PATTERNS = PATTERNS[: PATTERNS.index("tiny")]
# Those with values that the ordinary ones never hold, however many are drawn.
SPECIAL_PATTERNS = ("zeros", "tiny", "extremes", "masked", "infinite", "nan", "special", "bits")
BOOL_PATTERNS = ("normal", "ones", "zeros", "late", "ascending", "descending")
INDEX_PATTERNS = ("random", "sorted", "repeated", "first", "last", "distinct")
# The fuzzer tries these on a tensor only if the reference shows that it takes them.
MASKS, ZERO_BLOCKS, POISONED, PADDED = ("partmask", "rowmask"), "zeroblocks", "poisoned", "padded"
# Positive, and spread over several powers of two, as the scales of blocks are. It is drawn only where it is named.
SCALES = "scales"
GUESSED_PATTERNS = (*MASKS, ZERO_BLOCKS, POISONED, PADDED)
# Below where a running maximum may start, if that is not -inf. The spread grows too, or rounding would hide it.
DEEP_SHIFTS = ("normal*30-30000", "normal*30000-30000000")
# Quantised and packed integers fill their dtype, which the ordinary patterns do not.
WHOLE_RANGE = ("bits", "extremes")

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_PATTERN = re.compile(rf"([a-z]+[0-9]*)(?:\*(-?{_NUMBER}))?([+-]{_NUMBER})?")


class Pattern(NamedTuple):
    """A pattern's values times `scale`, plus `offset`."""

    name: str
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def parse(cls, word: str) -> "Pattern":
        match = _PATTERN.fullmatch(word)
        if match is None:
            raise InvalidArgument(f"{word!r} is not a value pattern such as normal, normal*100 or uniform*2-1")
        pattern = cls(match[1], float(match[2] or 1), float(match[3] or 0))
        if not math.isfinite(pattern.scale + pattern.offset):
            raise InvalidArgument(f"the numbers in {word!r} must be finite")
        return pattern

    @property
    def is_plain(self) -> bool:
        return (self.scale, self.offset) == (1, 0)

    def __str__(self) -> str:
        scale = f"*{self.scale:.15g}" if self.scale != 1 else ""
        return self.name + scale + (f"{self.offset:+.15g}" if self.offset else "")


def parse_pattern(word: str, *, index: bool) -> Pattern:
    pattern, known = (
        Pattern.parse(word),
        (*INDEX_PATTERNS, PADDED) if index else (*PATTERNS, SCALES, *GUESSED_PATTERNS[:-1]),
    )
    if pattern.name not in known:
        raise unknown("index pattern" if index else "value pattern", pattern.name, known)
    if pattern.name == PADDED and pattern.scale == 1 and float(pattern.offset).is_integer():
        return pattern  # the offset is the index that pads
    if (index or pattern.name == POISONED) and not pattern.is_plain:
        raise InvalidArgument(f"the {'index ' * index}pattern {pattern.name} cannot be scaled or shifted")
    return pattern
