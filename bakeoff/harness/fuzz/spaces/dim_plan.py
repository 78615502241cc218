"""A covering design for an op along a dim, so that no rare combination is left to chance.

Each round has every pair of a class of row lengths and a value pattern. Over six rounds, each such pair meets every
dtype and every class of counts.
"""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from bakeoff.harness.common import DType
from bakeoff.harness.fuzz.spaces.base import shuffled
from bakeoff.harness.fuzz.spaces.layouts import draw_layout
from bakeoff.harness.ops import Arg, Case, Signature
from bakeoff.harness.ops.values import SPAN_PATTERNS

_COUNT_CLASSES = ("few", "small", "middling", "up to half", "over half", "nearly all")
# A class of lengths covers this many powers of two.
_OCTAVES = 2
# Repeated entries are weights. A short last tile is the likeliest place of a fault.
_LENGTH_STYLES = ("just above",) * 4 + ("any",) * 4 + ("power", "below")


def rounds(op: Signature, rng: random.Random, longest_power: int, free_elements: int) -> Iterator[list[dict[str, Any]]]:
    """The keys of each round's cases, the shortest rows first. Up to `free_elements`, more rows cost little."""
    pairs = list(itertools.product(range(1, longest_power, _OCTAVES), op.patterns))
    while True:
        settings = [
            list(zip(_dtypes(op, pattern, rng), shuffled(_COUNT_CLASSES, rng), strict=False)) for _, pattern in pairs
        ]
        for column in zip(*settings, strict=True):
            yield [
                _keys(op, rng, power, counts, free_elements) | {"dtype": dtype, "values": pattern}
                for (power, pattern), (dtype, counts) in zip(pairs, column, strict=True)
            ]


def _dtypes(op: Signature, pattern: str, rng: random.Random) -> Iterator[DType]:
    integers = [dtype for dtype in op.dtypes if not dtype.is_floating_point]
    return itertools.cycle(shuffled(integers if integers and pattern in SPAN_PATTERNS else op.dtypes, rng))


def _keys(op: Signature, rng: random.Random, power: int, counts: str, free_elements: int) -> dict[str, Any]:
    n = _length(rng, 2 ** rng.randrange(power, power + _OCTAVES))
    arguments = {
        arg.name: _count(rng, arg, n, counts) if arg.is_count else rng.choice(arg.choices[:1] + arg.choices)
        for arg in op.args
    }
    most_rows = max(free_elements // max([n, *(int(arguments[arg.name]) for arg in op.args if arg.is_count)]), 1)
    rows = rng.randint(-(-most_rows // 2), most_rows) if rng.random() < 0.75 else rng.randint(1, min(most_rows, 3))
    shape, dim = ([rows, n], 1) if rng.random() < 0.85 else ([n, rows], 0)
    layout = Case.layout if rng.random() < 0.7 else draw_layout(rng.choice, shape)
    return {"shape": shape, "dim": dim, "layout": layout, "seed": rng.randrange(256), **arguments}


def _length(rng: random.Random, base: int) -> int:
    lengths = {"just above": base + rng.choice((1, 1, rng.randint(1, min(base, 64)))), "power": base, "below": base - 1}
    return lengths.get(rng.choice(_LENGTH_STYLES), rng.randrange(base, 2 * base))


def _count(rng: random.Random, arg: Arg, n: int, kind: str) -> int:
    least, most = {
        "few": (1, 8),
        "small": (9, 128),
        "middling": (n // 200, n // 8),
        "up to half": (n // 8, n // 2),
        "over half": (n // 2, n - n // 4),
        "nearly all": (n - n // 4, n),
    }[kind]
    return max(1, min(rng.randint(least, most), arg.most(n)))
