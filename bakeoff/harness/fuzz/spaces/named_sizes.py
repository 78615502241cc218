"""Draws valid sizes for an op from a reference, inside one variant's limits and a bound on the work."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from bakeoff.harness.common import DType, InvalidArgument
from bakeoff.harness.fuzz.spaces.base import NO_LIMIT, shuffled
from bakeoff.harness.fuzz.spaces.edges import comparisons, edges
from bakeoff.harness.fuzz.spaces.work import WorkModel
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.rules.conditions import spelt
from bakeoff.harness.ops.rules.facts import contiguity_names
from bakeoff.harness.ops.rules.limits import Limits
from bakeoff.harness.ops.solver import nearest_sizes
from bakeoff.harness.runs.specs.sizes import next_prime

Values = dict[str, Any]

# In a traced limit, that every input starts at an aligned address.
ALIGNED = "aligned"
# Repeated entries are weights.
_STYLES = ("tiles",) * 8 + ("long",) * 4 + ("small", "aligned") * 3 + ("mixed", "mixed", "powers", "equal", "tiny")
_TILES = (8, 16, 32, 32, 32, 64, 64, 64, 64, 128, 128, 128, 256, 512)
_TINY = (1, 1, 2, 2, 2, 3, 3, 4, 5)
# Where the smallest valid case is large already, a draw may be this many times that.
_ROOM_ABOVE_SMALLEST = 64
_ATTEMPTS = 6
_FEW = 12
# Kernels mostly tile the last two axes of a tensor, so their sizes are this much likelier to be picked for tiles.
_INNER_ODDS = 4
_TIED = (1, 2, 2, 2, 3, 4, 4, 6, 6)


def limits_of(traced: Limits, op: NamedSignature) -> tuple[str, ...]:
    """The conditions to draw a variant's cases under. Where tracing fell short, the second is unrestricted."""
    known = {*op.keys, *contiguity_names(op).values(), ALIGNED}
    try:
        usable = traced.condition != "False" and expression(traced.condition).names <= known
    except InvalidArgument:
        usable = False
    if not usable:
        return (NO_LIMIT, NO_LIMIT)
    return (traced.condition, NO_LIMIT) if traced.caveat else (traced.condition,)


@dataclass
class Sizer:
    op: NamedSignature
    work: WorkModel
    pins: Mapping[str, Any]
    _smallest: dict[tuple[object, ...], Values | None] = field(default_factory=dict)

    @property
    def free(self) -> list[str]:
        return [name for name in self.op.size_names if name not in self.pins]

    @cached_property
    def _inner(self) -> set[str]:
        return {name for spec in self.op.inputs for axis in spec.axes[-2:] for name in expression(axis).names}

    @cached_property
    def _tied(self) -> set[str]:
        groups = (expression(text).names & set(self.free) for text in self.op.where)
        return {name for names in groups if len(names) > 1 for name in names}

    def settings(self, rng: random.Random, limit: str, *, plain: bool = False) -> Values | None:
        """A dtype, arguments and facts of layout that the limit allows, with their smallest sizes."""
        op, names = self.op, expression(limit).names
        flags = [flag for flag in (*contiguity_names(op).values(), ALIGNED) if flag in names]
        for attempt in range(8 * _ATTEMPTS):
            chosen: Values = {"dtype": op.dtypes[0], **{arg.name: arg.choices[0] for arg in op.args}}
            chosen |= dict.fromkeys(flags, True)
            if not plain or attempt:
                chosen["dtype"] = rng.choice(op.dtypes[:1] + op.dtypes)
                chosen |= {arg.name: rng.choice(arg.choices) for arg in op.args}
                chosen |= {flag: plain or rng.random() < 0.7 for flag in flags}
            chosen |= {key: value for key, value in self.pins.items() if key in chosen or key in op.size_names}
            chosen["dtype"] = str(DType.parse(chosen["dtype"]))
            key = (limit, *chosen.values())
            if key not in self._smallest:
                self._smallest[key] = self.nearest(dict.fromkeys(op.size_names, 1) | chosen, limit)
            if self._smallest[key]:
                return self._smallest[key]
        return None

    def draw(self, rng: random.Random, smallest: Values, limit: str, most_work: int) -> Values:
        style = rng.choice(_STYLES)
        found = smallest
        for _ in range(_ATTEMPTS if self.free else 0):
            # A listed size takes any of its values, whatever the style.
            listed = {
                s.name: rng.choice(s.values) for s in self.op.sizes if s.name in self.free and len(s.values) <= _FEW
            }
            ranged = [name for name in self.free if name not in listed]
            ranged.sort(key=lambda name: rng.expovariate(_INNER_ODDS if name in self._inner else 1))
            target, kept = _target(rng, style, ranged, most_work.bit_length() - 1) if ranged else ({}, [])
            # Sizes that constrain each other need room for a proper divisor, as 2 is of 6.
            target |= {name: rng.choice(_TIED) for name in ranged if name in self._tied and target[name] <= max(_TINY)}
            # Tiles that are too much work lose a size, so that the others stay past their edge.
            while len(kept) > 2 and self.work(smallest | target | listed) > most_work:
                target[kept.pop()] = rng.choice(_TINY)
            target, kept = target | listed, [*kept, *listed]
            found = self.fitted(rng, smallest, self._with_empty(rng, target), limit, most_work, kept)
            # Constraints tend to make sizes equal, or 1, which hides a kernel that mixes them up.
            sizes = [found[name] for name in self.free]
            if style != "small" or len({1, *sizes}) > len(sizes):
                break
        return found

    def at_an_edge(self, rng: random.Random, values: Values, limit: str, most_work: int) -> Values:
        """The sizes with one at a threshold of the limit, and still inside.

        Unchanged if that would be too much work.
        """
        for comparison in shuffled(comparisons(limit), rng):
            for name in shuffled(sorted(expression(spelt(comparison)).names & set(self.free)), rng):
                for size in shuffled(edges(comparison, partial(_with_size, values, name)), rng):
                    for others in (values, values | {other: rng.choice(_TINY) for other in self.free}):
                        found = self.nearest(others | {name: size}, limit, free=[n for n in self.free if n != name])
                        if found and self.work(found) <= 2 * most_work:
                            return found
        return values

    def fitted(
        self,
        rng: random.Random,
        smallest: Values,
        target: Values,
        limit: str,
        most_work: int,
        kept: Collection[str] = (),
    ) -> Values:
        """Valid sizes near the target. To bound the work, the sizes in `kept` are the last to give way."""
        most_work = max(most_work, _ROOM_ABOVE_SMALLEST * self.work(smallest))
        values = smallest | target
        for size in self.op.sizes:
            if size.name in target and values[size.name] > size.most:
                values[size.name] = rng.choice((size.most, rng.choice(size.values), rng.choice(size.values)))
            elif size.name in target and 0 < values[size.name] < smallest[size.name] and rng.random() < 0.7:
                # Or else every small draw would land on a lower limit.
                step = size.values.step if isinstance(size.values, range) else 1
                values[size.name] = smallest[size.name] + (values[size.name] - 1) * step
        least = rng.choice((1, 2))  # how far the other sizes give way first
        for _ in range(_ATTEMPTS):
            while self.work(values) > most_work:
                larger = [name for name in self.free if values[name] > max(smallest[name], 1)]
                if not larger:
                    return smallest
                others = [name for name in larger if name not in kept and values[name] > least] or larger
                name = rng.choices(others, [values[name].bit_length() ** 2 for name in others])[0]
                values[name] = _halved(values[name])
            found = self.nearest(values, limit, rng=rng)
            if found and self.work(found) <= 2 * most_work:
                return found
            values = {**values, **{name: _halved((found or values)[name]) for name in self.free}}
        return smallest

    def near(self, rng: random.Random, smallest: Values, known: Values, most_work: int) -> Values:
        """`known`, with some sizes drawn afresh. For a variant whose limits show only in the cases that it takes."""
        fresh = self.draw(rng, smallest, NO_LIMIT, most_work)
        names = rng.sample(self.free, min(len(self.free), rng.choice((1, 1, 2))))
        target = known | {name: fresh[name] for name in names}
        found = self.nearest(target, NO_LIMIT, free=names)
        return found if found and self.work(found) <= max(2 * most_work, self.work(known)) else known

    def nearest(self, target: Values, limit: str, **options: Any) -> Values | None:
        return nearest_sizes(self.op, target, **{"free": self.free, "conditions": [limit], **options})

    def _with_empty(self, rng: random.Random, target: Values) -> Values:
        may_be_empty = [size.name for size in self.op.sizes if size.least == 0 and size.name in target]
        return target | {rng.choice(may_be_empty): 0} if may_be_empty and rng.random() < 0.05 else target


def _with_size(values: Values, name: str, size: int) -> Values:
    return values | {name: size}


def _target(rng: random.Random, style: str, names: Sequence[str], power: int) -> tuple[Values, list[str]]:
    """Sizes that may be neither valid nor affordable, and the names of those that the style is about.

    Tiles go to the first of `names`.
    """
    tiny, tile = {name: rng.choice(_TINY) for name in names}, rng.choice(_TILES)
    if style in ("tiles", "aligned"):
        # Kernels tile two or three sizes at once, often with one tile for all, and loop over the others.
        tiled = list(names[: rng.choice((1, 2, 2, 2, 2, 3, 3, 3, 3, 4))])
        tiles = {name: tile if rng.random() < 0.9 else rng.choice(_TILES) for name in tiled}
        past = rng.random() < 0.65  # all of them reach into a further tile
        for name, size in tiles.items():
            rests = (1, 1, rng.randrange(1, 8), rng.randrange(1, size), size - 1) if past else (-1, 0, 1)
            tiny[name] = size * rng.choice((1,) * 8 + (2, 2, 3)) + (rng.choice(rests) if style == "tiles" else 0)
        return tiny, tiled
    if style == "long":
        long, longest = rng.choice(names), max(power - 1, 1)
        shortest = rng.choice((min(8, longest), min(8, longest), max(longest - 2, 1)))
        return tiny | {long: _around(rng, rng.randint(shortest, longest))}, [long]
    if style == "small":
        return dict(zip(names, rng.sample(range(2, max(14, 2 * len(names) + 2)), len(names)), strict=True)), []
    if style == "equal":
        return dict.fromkeys(names, rng.choice((rng.randint(2, 9), tile, tile + 1))), []
    if style == "mixed":
        return {name: _around(rng, rng.randint(0, rng.choice((3, 7, 13)))) for name in names}, []
    if style == "powers":
        return {name: 2 ** rng.randint(0, rng.choice((4, 8, 12))) for name in names}, []
    return tiny, []


def _around(rng: random.Random, power: int) -> int:
    """A size from about 2**power to twice that."""
    base = 2**power
    within = rng.randrange(base, 2 * base)
    return rng.choice((base, base + 1, max(base - 1, 1), within, within, next_prime(within)))


def _halved(size: int) -> int:
    """About half the size. A size beside a power of two stays beside a power of two."""
    return (size + 1) // 2 if size % 4 == 1 else size // 2
