"""Draws trials: at random, by a plan that covers what chance would reach too seldom, and past 2^31 elements."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from bakeoff.harness.common import DType, InvalidArgument
from bakeoff.harness.fuzz.cases import tensors
from bakeoff.harness.fuzz.cases.limits import NO_LIMIT
from bakeoff.harness.fuzz.cases.sizes import COUNT_CLASSES, Sizer, shuffled
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.ops import Case, Trial, Values, inputs_of
from bakeoff.harness.ops.layouts import place
from bakeoff.harness.ops.values import SPAN_PATTERNS

# This share of the draws inside a limit is moved onto one of its thresholds.
_EDGE_SHARE = 0.2
# Repeated calls and earlier calls may multiply a trial's work up to about this.
_MOST_WORK = 2**20
# Repeated entries are weights, and the plainest choice comes first.
_CALLS = (1,) * 26 + (2, 2, 2, 3, 5, 40)
_BEFORE = (None,) * 13 + ("larger", "larger", "other arguments")
_SWAP = (False,) * 4 + (True,)
# A short last tile is the likeliest place of a fault.
_LENGTH_STYLES = ("just above",) * 4 + ("any",) * 4 + ("power", "below")
# A class of planned lengths covers this many powers of two, and the longest lies this many below the largest case.
_OCTAVES, _HEADROOM = 2, 3
_ATTEMPTS, _LAYOUT_ATTEMPTS = 64, 4
_LARGE = 2**31
_ORDINARY_SIZES, _ORDINARY_LENGTHS, _ORDINARY_WORK = (3, 4, 5, 6, 7, 9, 10), (20, 24, 37, 40), 2**15
# The shares of the drawn cases in which one tensor has a guessed pattern, and lies far below zero.
_GUESS_SHARE, _DEEP_SHARE = 0.2, 0.05


class Dice(NamedTuple):
    """Each part of a trial has its own randomness, so that shrinking one part leaves the others as they are."""

    settings: random.Random
    sizes: random.Random
    tensors: random.Random
    calls: random.Random


def trial(space: Space, most_work: int, dice: Dice) -> Trial | None:
    limit, rng = some_limit(space, dice.settings), dice.sizes

    def sizes(sizer: Sizer, smallest: Values) -> Values:
        values = sizer.draw(rng, smallest, most_work)
        return sizer.at_an_edge(rng, values, most_work) if rng.random() < _EDGE_SHARE else values

    taken = rng.choice(list(space.taken.values())) if space.taken and limit == NO_LIMIT else []
    if space.steering.cases:
        written = dice.settings.choice(space.steering.cases)
        as_written = space.changed(written, {"seed": rng.randrange(256)}) if rng.random() < 0.25 else None
        case = as_written or _varied(space, dice.tensors, written.to_data(), NO_LIMIT)
    elif taken and rng.random() < 0.6:
        sizer = space.sizer_for(known := rng.choice(taken))
        case = _varied(
            space, dice.tensors, sizer.fixed.keys(sizer.near(rng, sizer.fixed.values(known), most_work)), limit
        )
    else:
        case = inside(space, dice, limit, sizes)
    if case is None:
        return None
    rng, work = dice.calls, space.work(Trial(case))
    calls, swap, kind = max(1, min(rng.choice(_CALLS), _MOST_WORK // work)), rng.choice(_SWAP), rng.choice(_BEFORE)
    earlier = _earlier(space, rng, case, kind == "larger") if kind and work <= _MOST_WORK // 8 else None
    return Trial(case, (earlier,) if earlier else (), calls, swap)


def planned_rounds(space: Space, rng: random.Random, power: int, spare_work: int) -> Iterator[Iterator[Trial]]:
    """Each round has every pair of a class of lengths and a value pattern, the shortest first.

    Over six rounds, each such pair meets every dtype and every class of counts.
    Up to `spare_work`, more rows cost little.
    """
    op, holders = space.op, dict[str, list[str]]()
    for spec in op.inputs:
        for pattern in op.patterns_of(spec.name, op.dtypes[0]):
            holders.setdefault(pattern, []).append(spec.name)
    pairs = list(itertools.product(range(1, power - _HEADROOM, _OCTAVES), holders))
    integers = [dtype for dtype in op.dtypes if not dtype.is_floating_point]
    while not space.steering.cases:
        dtypes = (
            shuffled(integers if integers and pattern in SPAN_PATTERNS else op.dtypes, rng) for _, pattern in pairs
        )
        settings = [list(zip(itertools.cycle(own), shuffled(COUNT_CLASSES, rng))) for own in dtypes]
        for column in zip(*settings, strict=True):
            plans = (
                _Plan(rng.choice(holders[pattern]), pattern, _length(rng, least), dtype, counts)
                for (least, pattern), (dtype, counts) in zip(pairs, column, strict=True)
            )
            cases = (case for plan in plans for case in _planned(space, rng, plan, spare_work, 2**power))
            yield map(Trial, filter(None, cases))


def large_trial(space: Space, dice: Dice) -> Trial | None:
    """One input reaches past 2**31 bytes or 2**31 elements: through its sizes, or more cheaply through one stride."""
    limit, rng = some_limit(space, dice.settings), dice.sizes

    def sizes(sizer: Sizer, smallest: Values) -> Values:
        """The counts are small, or the outputs and their checks would seldom fit beside the input."""
        return sizer.with_counts(rng, sizer.draw(rng, smallest, 2**16), dict.fromkeys(sizer.counts, "few"), 2**16)

    if (case := inside(space, dice, limit, sizes)) is None:
        return None
    x, sizer = rng.choice(list(inputs_of(case).values())), space.sizer_for(case)
    span = rng.choice((_LARGE // x.dtype.itemsize, _LARGE)) * rng.randint(102, 108) // 100
    axes = [axis for axis, size in enumerate(x.shape) if size > 1]
    growing = [axis for axis in sizer.op.spec_of(x.name).axes if axis in sizer.free]
    changes: Values
    if axes and (not growing or rng.random() < 0.4):
        strides, axis = list(place(Case.layout, x.shape).strides), rng.choice(axes)
        strides[axis] = span // (x.shape[axis] - 1) + 1
        changes = {"layout": {x.name: f"strides:{','.join(map(str, strides))}"}}
    elif growing and x.elements:
        name, values = rng.choice(growing), sizer.fixed.values(case)
        found = sizer.nearest(values | {name: values[name] * (span // x.elements + 1)})
        if not found or sizer.work(found) > 4 * span:
            return None
        changes = sizer.fixed.keys(found) | {"layout": {x.name: rng.choice(("contiguous", "contiguous", "transposed"))}}
    else:
        return None
    large = space.changed(case, changes)
    return Trial(large) if large and is_large(large) and space.is_inside(limit, large) else None


def ordinary(
    space: Space, rng: random.Random, limit: str, keys: Mapping[str, Any] = {}, sizes: Mapping[str, int] = {}
) -> Case | None:
    """A cheap case with these keys, and otherwise the defaults. Its sizes all differ, and its rows are not short.

    If some `sizes` are given, the others are tiny.
    """
    with suppress(InvalidArgument):  # a pinned key does not fit
        sizer = space.sizer(rng, limit, plain=True)
        if smallest := sizer.smallest(rng, {**keys, **space.steering.pins}, plain=True):
            given = {name: value for name, value in (dict(keys) | dict(sizes)).items() if name in sizer.free}
            lengths = sizer.lengths_of(space.op.inputs[0].name)
            usual = dict(zip(sizer.free, itertools.cycle(shuffled(_ORDINARY_SIZES, rng))))
            usual |= {name: rng.choice(_ORDINARY_LENGTHS) for name in lengths if name in usual}
            target = ({name: max(smallest[name], 2) for name in sizer.free} if sizes else usual) | given
            most_work = sizer.work(sizer.nearest(smallest | target) or smallest | target) if sizes else _ORDINARY_WORK
            values = sizer.fitted(rng, smallest, target, most_work, given)
            settings = {key: word for key, word in keys.items() if "." in key}
            case = space.case(sizer.fixed.keys(values) | settings | {"seed": rng.randrange(256)})
            return case if space.is_inside(limit, case) else None
    return None


def is_large(case: Case) -> bool:
    return any(x.placement.length * x.dtype.itemsize > _LARGE for x in inputs_of(case).values())


def inside(
    space: Space,
    dice: Dice,
    limit: str,
    sizes: Callable[[Sizer, Values], Values | None],
    given: Mapping[str, Any] = {},
    *,
    plain: bool = False,
) -> Case | None:
    """A case within the limit. `sizes` is given the smallest sizes for some ranks and settings, and draws from there.

    `given` has keys that are not to be drawn. With `plain` the ranks are the usual ones, if the limit allows that.
    """
    for attempt in range(_ATTEMPTS if space.op.variadic else _LAYOUT_ATTEMPTS):
        with suppress(InvalidArgument):  # a pinned key does not fit the rest of this draw
            sizer = space.sizer(dice.settings, limit, plain=plain and not attempt)
            if smallest := sizer.smallest(dice.settings, {**given, **space.steering.pins}):
                if (values := sizes(sizer, smallest)) is None:
                    return None
                if case := _varied(space, dice.tensors, sizer.fixed.keys(values), limit, given):
                    return case
    return None


def some_limit(space: Space, rng: random.Random) -> str:
    return rng.choice(rng.choice(list(dict.fromkeys(space.limits.values()))))


def _varied(space: Space, rng: random.Random, keys: Values, limit: str, given: Mapping[str, Any] = {}) -> Case | None:
    """The case with drawn values, and with those of its drawn layouts that the limit allows."""
    plain = space.case(keys | {"layout": {}, "values": {}})

    def laid_out(layouts: Mapping[str, str]) -> Case | None:
        case = space.changed(plain, drawn | {"layout": layouts})
        return case if case and space.is_inside(limit, case) else None

    drawn = {"values": given.get("values") or tensors.draw_values(rng, space.op, plain), "seed": rng.randrange(256)}
    guesses = [{name: word} for name, words in space.guesses.items() for word in words]
    for offered, share in ((guesses, _GUESS_SHARE), (tensors.deep_shifts(space.op, plain), _DEEP_SHARE)):
        if offered and not given and rng.random() < share:
            drawn["values"] = rng.choice(offered)
    for _ in range(_LAYOUT_ATTEMPTS):
        layouts = {} if given and rng.random() < 0.6 else tensors.draw_layouts(rng, space.op, plain)
        if case := laid_out(layouts) or laid_out(
            {name: word for name, word in layouts.items() if laid_out({name: word})}
        ):
            return case
    return None


def _earlier(space: Space, rng: random.Random, case: Case, is_larger: bool) -> Case | None:
    """A call that may leave state behind. It has other data, and larger sizes or other arguments."""
    op, sizer = space.op, space.sizer_for(case)
    values = sizer.fixed.values(case)
    if space.steering.cases:
        keys = rng.choice(space.steering.cases).to_data()
    elif is_larger:
        larger = values | {name: values[name] * rng.choice((2, 2, 1)) + 1 for name in sizer.free}
        keys = sizer.fixed.keys(sizer.fitted(rng, values, larger, _MOST_WORK // 2, sizer.counts))
    else:
        values |= {arg.name: rng.choice(arg.choices) for arg in op.args}
        classes = {name: rng.choice(COUNT_CLASSES) for name in sizer.counts}
        keys = sizer.fixed.keys(sizer.with_counts(rng, values, classes, _MOST_WORK // 8))
    data = tensors.draw_values(rng, op, case) if rng.random() < 0.5 else case.values
    return space.changed(case, keys | {"layout": Case.layout, "values": data, "seed": case.seed + 7})


class _Plan(NamedTuple):
    tensor: str
    pattern: str
    length: int
    dtype: DType
    counts: str


def _planned(space: Space, rng: random.Random, plan: _Plan, spare_work: int, most_work: int) -> Iterator[Case | None]:
    """The planned case, if some variant may take it. At times it is also moved inside a limit, or onto its edge."""

    def sizes(sizer: Sizer, smallest: Values) -> Values | None:
        names = [size.name for size in sizer.op.sizes if size.name in sizer.free and plan.length <= size.most]
        name = next((name for name in sizer.lengths_of(plan.tensor) if name in names), None)
        if name is None or sizer.work(smallest | {name: plan.length}) > most_work >> (_HEADROOM - _OCTAVES):
            return None
        values = sizer.with_length(rng, smallest, name, plan.length, spare_work)
        values = sizer.with_counts(rng, values, dict.fromkeys(sizer.counts, plan.counts), 2 * spare_work)
        return sizer.at_an_edge(rng, values, most_work // 2) if rng.random() < 0.5 else values

    def within(limit: str) -> Case | None:
        keys = given if limit == NO_LIMIT else {"values": given["values"]}
        return inside(space, Dice(rng, rng, rng, rng), limit, sizes, keys, plain=rng.random() < 0.8)

    given = {"values": {plan.tensor: plan.pattern}, "dtype": plan.dtype}
    case = within(NO_LIMIT)
    is_taken = case and any(space.is_inside(limit, case) for own in space.limits.values() for limit in own)
    yield case if is_taken else None
    if taken := rng.choice([[], *space.taken.values()]):
        yield space.changed(rng.choice(taken), {"values": given["values"], "seed": rng.randrange(256)})
    if (not is_taken or rng.random() < 2 * _EDGE_SHARE) and (limit := some_limit(space, rng)) != NO_LIMIT:
        yield within(limit)


def _length(rng: random.Random, least_power: int) -> int:
    base = 2 ** rng.randrange(least_power, least_power + _OCTAVES)
    lengths = {"just above": base + rng.choice((1, 1, rng.randint(1, min(base, 64)))), "power": base, "below": base - 1}
    return lengths.get(rng.choice(_LENGTH_STYLES), rng.randrange(base, 2 * base))
