"""The cases that the search for speed cliffs starts from, and the neighbours that it compares them with."""

import math
import random
from collections.abc import Iterator

from bakeoff.harness.core import Case, Signature
from bakeoff.harness.specs.sizes import draw_size, next_prime

_LAYOUTS = ("transposed", "stepped", "offset", "padded:4")
_PATTERNS = ("ascending", "descending", "equal", "ties", "narrow", "masked", "infinite", "nan")
# Above this length the next prime is under 2% away, so the work is the same.
_PRIMES_FROM = 2000


def draw_start(rng: random.Random, op: Signature, least: int, most: int) -> Case:
    """A plain case of a round length, with `least` to `most` elements: from one long row to many tiny ones."""
    elements = draw_size(rng, least, most, "any")
    rows = rng.choice([1, 1, draw_size(rng, 2, 64, "any"), draw_size(rng, 2, elements // 2, "any")])
    rows = rng.choice([rows] * 7 + [elements // rng.choice([2, 3, 4])])
    n = max(elements // rows, 2)
    n = rng.choice([2 ** round(math.log2(n)), round(n, 1 - len(str(n)))])
    counts = {
        arg.name: draw_size(rng, 1, min(n, 100) if arg.at_most_n else n, "any") for arg in op.args if arg.is_count
    }
    return op.case({"shape": [rows, n], **counts})


def neighbours(rng: random.Random, op: Signature, case: Case) -> Iterator[tuple[str, Case]]:
    """Each with the name of what differs."""
    if case.n >= 32:
        yield "n + 1", case.replace(shape=case.resized(case.n + 1))
    if case.n >= _PRIMES_FROM:
        yield "the divisors of n", case.replace(shape=case.resized(next_prime(case.n)))
    for arg in op.args:
        if arg.is_count and (large := case.n // rng.choice([200, 100, 50, 20, 10, 3])) > 4 * getattr(case, arg.name):
            yield f"large {arg.name}", case.replace(**{arg.name: large})
    if case.rows > 1:
        yield "the dim", case.replace(shape=case.shape[::-1], dim=0)
    layouts = _LAYOUTS if case.rows > 1 else _LAYOUTS[1:]
    yield "the layout", case.replace(layout=rng.choice(layouts))
    if patterns := [pattern for pattern in _PATTERNS if pattern in op.patterns]:
        yield "the values", case.replace(values=rng.choice(patterns))
