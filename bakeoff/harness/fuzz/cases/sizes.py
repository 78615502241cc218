"""Draws valid sizes at fixed ranks, inside one variant's limit and a bound on the work."""

import random
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from bakeoff.harness.fuzz.cases.limits import comparisons, edges, on_sizes
from bakeoff.harness.fuzz.cases.work import WorkModel
from bakeoff.harness.ops import MAX_ELEMENTS, Values, expression, nearest_sizes
from bakeoff.harness.ops.expressions import spelt
from bakeoff.harness.ops.ranks import FixedRank
from bakeoff.harness.runs.specs.sizes import next_prime

# Repeated entries are weights, and the plainest choice comes first.
_STYLES = ("tiny",) + ("small", "aligned") * 3 + ("tiles",) * 8 + ("long",) * 4 + ("mixed", "mixed", "powers", "equal")
# A kernel with one input tiles little, and mostly changes its method with the length of a row or the number of rows.
_OF_ONE_INPUT = ("long",) * 6 + ("mixed",) * 2
_TILES = (8, 16, 32, 32, 32, 64, 64, 64, 64, 128, 128, 128, 256, 512)
_TINY = (1, 1, 2, 2, 2, 3, 3, 4, 5)
_TIED = (1, 2, 2, 2, 3, 4, 4, 6, 6)
# A count is drawn in relation to the length of the first input, as k is to n.
COUNT_CLASSES = ("few", "small", "middling", "up to half", "over half", "nearly all")
_COUNTS = ("few",) * 4 + ("any",) * 6 + COUNT_CLASSES + ("half", "all but one", "all", "all", "none")
# Where the smallest valid case is large already, a draw may be this many times that, and twice that if it is huge.
_ROOM_ABOVE_SMALLEST, _HUGE = 64, 2**24
# A limit that needs more elements than this is not entered.
_MOST_ELEMENTS = 2**27
_ATTEMPTS = 6
_FEW = 12
_SHARE_AROUND_A_NUMBER = 0.2
# Kernels mostly tile the dim or the last two axes of a tensor, so those are this much likelier to be picked for tiles.
_INNER_ODDS = 4


class Sizer:
    """`pins` has the sizes that are not to be drawn, and `free` the others."""

    def __init__(self, fixed: FixedRank, limit: str, work: WorkModel, pins: Mapping[str, int]) -> None:
        self.fixed, self.op, self.pins = fixed, fixed.signature, pins
        self.limit, self.work, self._is_limited = on_sizes(limit, fixed), work.at(fixed), limit != "True"
        self.free = [name for name in self.op.size_names if name not in pins]
        self.counts = [name for name in self.op.counts if name in self.free]
        inner = (axis for spec in self.op.inputs for axis in spec.axes[-2:])
        self._inner = {*self.lengths_of(self.op.inputs[0].name), *(n for axis in inner for n in expression(axis).names)}
        groups = (expression(text).names & set(self.free) for text in self.op.where)
        self._tied = {name for names in groups if len(names) > 1 for name in names}
        self._decisive = {name for text in (self.limit, *self.op.conditions) for name in expression(text).names}
        # The values of each argument that is a whole number, and of each count with few, such as a window.
        self.whole_numbers: dict[str, Sequence[Any]] = {
            a.name: a.choices for a in self.op.args if type(a.default) is int
        }
        self.whole_numbers |= {
            s.name: s.values for s in self.op.sizes if s.name in self.op.counts and len(s.values) <= _FEW
        }
        self._smallest: dict[tuple[object, ...], Values | None] = {}

    def lengths_of(self, tensor: str) -> list[str]:
        """The sizes in the axis along which this input's value patterns run."""
        op, spec = self.fixed.op, self.fixed.op.spec_of(tensor)
        axes = self.fixed.expanded((op.length_of(spec),)) if spec.axes else ()
        return sorted(name for axis in axes for name in expression(axis).names if name in self.op.size_names)

    def smallest(self, rng: random.Random, given: Mapping[str, Any], *, plain: bool = False) -> Values | None:
        """A dtype and arguments that the limit allows, with their smallest sizes. `given` has some of them."""
        op = self.op
        for attempt in range(8 * _ATTEMPTS if self.limit != "False" else 0):
            drawn = {"dtype": rng.choice(op.dtypes[:1] + op.dtypes)} | {
                a.name: rng.choice(a.choices[:1] + a.choices) for a in op.args
            }
            chosen = op.parse_settings((drawn if attempt or not plain else {}) | dict(given))
            key = tuple(value for name, value in chosen.items() if name in self._decisive)
            if key not in self._smallest:
                ones = dict.fromkeys(op.size_names, 1) | dict(self.pins) | chosen
                # The solver looks near its target, so it may miss a limit that only large sizes meet.
                targets = (ones, *(ones | {name: _HUGE} for name in self.free if name in self._decisive))
                most = _MOST_ELEMENTS if self._is_limited and not self.pins else None
                solutions = (self.nearest(target, most_elements=most) for target in targets)
                self._smallest[key] = next(filter(None, solutions), None)
            if found := self._smallest[key]:
                return found | chosen
        return None

    def draw(self, rng: random.Random, smallest: Values, most_work: int) -> Values:
        style, found = rng.choice(_STYLES + _OF_ONE_INPUT * (len(self.op.inputs) == 1)), smallest
        related = [] if rng.random() < 0.35 else self.counts
        for _ in range(_ATTEMPTS if self.free else 0):
            # A listed size takes any of its values, whatever the style.
            listed = {
                s.name: rng.choice(s.values) for s in self.op.sizes if s.name in self.free and len(s.values) <= _FEW
            }
            related = [name for name in related if name not in listed]
            ranged = [name for name in self.free if name not in (*listed, *related)]
            ranged.sort(key=lambda name: rng.expovariate(_INNER_ODDS if name in self._inner else 1))
            target, kept = _target(rng, style, ranged, most_work.bit_length() - 1) if ranged else ({}, [])
            if ranged and self.whole_numbers and rng.random() < _SHARE_AROUND_A_NUMBER:
                number, kept = (smallest | listed)[rng.choice(list(self.whole_numbers))], ranged[: rng.choice((1, 2))]
                near = (number - 1, number, number + 1, number + 1, number + 2, 2 * number, 2 * number + 1)
                target = {name: max(rng.choice(near if name in kept else _TINY), 1) for name in ranged}
            # Sizes that constrain each other need room for a proper divisor, as 2 is of 6.
            target |= {name: rng.choice(_TIED) for name in ranged if name in self._tied and target[name] <= max(_TINY)}
            # Tiles that are too much work lose a size, so that the others stay past their edge.
            while len(kept) > 2 and self.work(smallest | target | listed) > most_work:
                target[kept.pop()] = rng.choice(_TINY)
            found = self.fitted(rng, smallest, self._with_empty(rng, target | listed), most_work, [*kept, *listed])
            # Constraints tend to make sizes equal, or 1, which hides a kernel that mixes them up.
            sizes = [found[name] for name in self.free if name not in related]
            if style != "small" or len({1, *sizes}) > len(sizes):
                break
        return self.with_counts(rng, found, {name: rng.choice(_COUNTS) for name in related}, most_work)

    def with_length(self, rng: random.Random, smallest: Values, name: str, length: int, spare_work: int) -> Values:
        """One size at this length. As far as `spare_work` goes, one of the others is mostly large."""
        others = [other for other in self.free if other != name and other not in self.counts]
        target = {other: rng.choice(_TINY) for other in others} | {name: length}
        if self.work(smallest | target) > spare_work:
            target = dict.fromkeys(others, 1) | {name: length}
        if others and rng.random() < 0.75:
            rows = rng.choice(others)
            most = max(spare_work // self.work(smallest | target | {rows: 1}), 1)
            target[rows] = rng.randint(-(-most // 2), most)
        return self.fitted(rng, smallest, target, max(spare_work, self.work(smallest | target)), [name])

    def with_counts(self, rng: random.Random, values: Values, classes: Mapping[str, str], most_work: int) -> Values:
        length = max((values[name] for name in self.lengths_of(self.op.inputs[0].name)), default=max(_TILES))
        target = {name: _count(rng, kind, length) for name, kind in classes.items()}
        most_work = max(most_work, 2 * self.work(values))
        while target and (found := self.nearest(values | target, free=classes)):
            if self.work(found) <= most_work or max(target.values()) < 2:
                return found
            target = {name: min(size, max(found[name] // 2, 1)) for name, size in target.items()}
        return values

    def at_an_edge(self, rng: random.Random, values: Values, most_work: int) -> Values:
        """The sizes with one at a threshold of the limit, and still inside, unless that would be too much work."""
        for comparison in shuffled(comparisons(self.limit), rng)[:4]:
            for name in shuffled(sorted(expression(spelt(comparison)).names & set(self.free)), rng):
                for size in shuffled(edges(comparison, partial(_with_size, values, name)), rng):
                    for others in (values, values | {other: rng.choice(_TINY) for other in self.free}):
                        found = self.nearest(others | {name: size}, free=[n for n in self.free if n != name])
                        if found and self.work(found) <= 2 * most_work:
                            return found
        return values

    def fitted(
        self, rng: random.Random, smallest: Values, target: Values, most_work: int, kept: Collection[str] = ()
    ) -> Values:
        """Valid sizes near the target. To bound the work, the sizes in `kept` are the last to give way."""
        least_work = self.work(smallest)
        most_work = max(most_work, 2 * least_work, min(_ROOM_ABOVE_SMALLEST * least_work, _HUGE))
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
            found = self.nearest(values, rng=rng)
            if found and self.work(found) <= 2 * most_work:
                return found
            values = {**values, **{name: _halved((found or values)[name]) for name in self.free}}
        return smallest

    def near(self, rng: random.Random, known: Values, most_work: int) -> Values:
        """`known`, with some sizes drawn afresh. For a variant whose limits show only in the cases that it takes."""
        fresh = self.draw(rng, self.nearest(known | dict.fromkeys(self.free, 1)) or known, most_work)
        names = rng.sample(self.free, min(len(self.free), rng.choice((0, 1, 1, 2))))
        found = self.nearest(known | {name: fresh[name] for name in names}, free=names)
        return found if found and self.work(found) <= max(2 * most_work, self.work(known)) else known

    def nearest(self, target: Values, **options: Any) -> Values | None:
        """No size becomes 0 merely because that meets a condition, as it does any on a remainder."""
        bounds = {name: (1, MAX_ELEMENTS) for name in self.free if target[name] and name not in self.counts}
        bounds |= {name: (1, MAX_ELEMENTS) for name in self.counts if all(target[other] for other in self.free)}
        options = {"free": self.free, "bounds": bounds} | options
        return nearest_sizes(self.op, target, conditions=[self.limit], **options)

    def _with_empty(self, rng: random.Random, target: Values) -> Values:
        may_be_empty = [size.name for size in self.op.sizes if size.least == 0 and size.name in target]
        return target | {rng.choice(may_be_empty): 0} if may_be_empty and rng.random() < 0.04 else target


def shuffled(entries: Sequence[Any], rng: random.Random) -> list[Any]:
    return rng.sample(entries, len(entries))


def _with_size(values: Values, name: str, size: int) -> Values:
    return values | {name: size}


def _count(rng: random.Random, kind: str, n: int) -> int:
    if kind == "any":
        return _around(rng, rng.randint(0, rng.choice((n.bit_length(), n.bit_length(), 17))))
    exact = {"none": 0, "half": n // 2, "all but one": max(n - 1, 0), "all": n}
    edges = (1, 8), (9, 128), (n // 200, n // 8), (n // 8, n // 2), (n // 2, n - n // 4), (n - n // 4, n)
    return exact[kind] if kind in exact else max(rng.randint(*edges[COUNT_CLASSES.index(kind)]), 1)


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
        long, longest = rng.choice((names[0], rng.choice(names))), max(power - 1, 1)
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
