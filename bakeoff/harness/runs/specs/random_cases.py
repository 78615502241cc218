"""A [random] section of an op along a dim: seeded shapes, regular and irregular."""

import math
import random
from collections.abc import Iterator
from typing import Any

from bakeoff.harness.common import InvalidArgument, unknown, whole_number
from bakeoff.harness.ops import Signature, settings
from bakeoff.harness.ops.signature import MAX_ELEMENTS, MAX_RANK
from bakeoff.harness.ops.tensor_files import is_file
from bakeoff.harness.runs.specs.choices import choices, singular
from bakeoff.harness.runs.specs.sizes import SIZE_KINDS, draw_size

_DEFAULTS = {"rows": [1, 4096], "n": [100, 1_000_000], "rank": 2, "dim": -1, "sizes": list(SIZE_KINDS)}
_DEFAULT_COUNT_RANGE = [1, 2048]
DEFAULT_MAX_ELEMENTS = 50_000_000
# Draws that repeat an earlier case, in a row, before the section counts as having no more to give.
PATIENCE = 1000


def size(table: dict[str, Any]) -> int:
    if "count" not in table:
        raise InvalidArgument("count, the number of cases to draw, is missing")
    return whole_number("count", table["count"], least=1)


def draw(table: dict[str, Any], op: Signature, rng: random.Random) -> Iterator[dict[str, Any]]:
    known = {*op.keys, *_DEFAULTS, "count", "max_elements"} - {"shape"}
    counts = [arg for arg in op.args if arg.is_count]
    table = _DEFAULTS | {arg.name: _DEFAULT_COUNT_RANGE for arg in counts} | singular(table, known)
    wanted = size({"count": table.pop("count")})
    max_elements = whole_number("max_elements", table.pop("max_elements", DEFAULT_MAX_ELEMENTS), least=1)
    ranges = {key: _range(key, table.pop(key)) for key in ("rows", "n", *(arg.name for arg in counts))}
    lists = {key: choices(key, value) for key, value in table.items()}
    axes = _axes(lists.pop("rank"), lists.pop("dim"), ranges["rows"])
    kinds = lists.pop("sizes")
    _refuse_bad_settings(op, kinds, lists, max(rank for rank, _ in axes))

    (least_rows, most_rows), (least_n, most_n) = ranges["rows"], ranges["n"]
    least_n = max([least_n, *(ranges[arg.name][0] for arg in counts if arg.at_most_n)])
    most_n = min(most_n, max_elements // least_rows)
    if least_n > most_n:
        raise InvalidArgument(f"no shape fits: the ranges need n >= {least_n} and n <= {most_n}")

    seen: set[str] = set()
    repeats = 0
    while len(seen) < wanted and repeats < PATIENCE:
        kind, (rank, dim) = rng.choice(kinds), rng.choice(axes)
        n = draw_size(rng, least_n, most_n, kind)
        rows = draw_size(rng, least_rows, min(most_rows, max_elements // n), kind)
        shape = _factors(rng, rows, rank - 1)
        shape.insert(dim, n)
        keys = {"shape": shape, "dim": dim} | {key: rng.choice(listed) for key, listed in lists.items()}
        for arg in counts:
            least, most = ranges[arg.name]
            keys[arg.name] = draw_size(rng, least, min(most, arg.most(n)), kind)
        repeats = repeats + 1 if repr(keys) in seen else 0
        if not repeats:
            seen.add(repr(keys))
            yield keys


def _range(key: str, value: object) -> tuple[int, int]:
    bounds = [whole_number(key, bound, least=1) for bound in choices(key, value)]
    if len(bounds) > 2 or bounds[0] > bounds[-1] or bounds[-1] > MAX_ELEMENTS:
        raise InvalidArgument(f"{key} must be a range [least, most] within 1 to {MAX_ELEMENTS:,}")
    return bounds[0], bounds[-1]


def _axes(ranks: list[Any], dims: list[Any], rows: tuple[int, int]) -> list[tuple[int, int]]:
    """The (rank, dim) pairs that go together."""
    ranks = [whole_number("rank", rank, least=1) for rank in ranks]
    dims = [whole_number("dim", dim, least=-MAX_RANK) for dim in dims]
    if max(ranks) > MAX_RANK:
        raise InvalidArgument(f"rank must be at most {MAX_RANK}")
    if 1 in ranks and rows[0] > 1:
        raise InvalidArgument(f"rank 1 has one row, but rows starts at {rows[0]}")
    for dim in dims:
        if not -max(ranks) <= dim < max(ranks):
            raise InvalidArgument(f"dim = {dim} is out of range for rank {max(ranks)}")
    return [(rank, dim % rank) for rank in ranks for dim in dims if -rank <= dim < rank]


def _refuse_bad_settings(op: Signature, kinds: list[Any], lists: dict[str, list[Any]], rank: int) -> None:
    """A misspelt setting is refused whether or not this seed draws it."""
    for kind in kinds:
        if kind not in SIZE_KINDS:
            raise unknown("kind of sizes", kind, SIZE_KINDS)
    plain = {"shape": [1] * rank} | {arg.name: 0 for arg in op.args if arg.is_count}
    for key, listed in lists.items():
        for setting in listed:
            if any(map(is_file, settings.given_words("values", {key: setting}, op.tensor_names).values())):
                raise InvalidArgument("a file has one shape, so give it in a [[case]] or a [[grid]]")
            op.case(plain | {key: setting})


def _factors(rng: random.Random, product: int, count: int) -> list[int]:
    """`count` sizes that multiply to `product`; none if count is 0."""
    factors = []
    for _ in range(count - 1):
        low = [d for d in range(1, min(math.isqrt(product), 4096) + 1) if product % d == 0]
        factors.append(rng.choice(low[1:] or low))
        product //= factors[-1]
    factors += [product] if count else []
    rng.shuffle(factors)
    return factors
