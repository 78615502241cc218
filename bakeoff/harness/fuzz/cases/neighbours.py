"""For the search for speed cliffs: a plain case of round sizes, and the cases that should take about as long."""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.ops import Case, Trial, inputs_of, values_of
from bakeoff.harness.runs.specs.sizes import draw_size, next_prime

_LAYOUTS = ("transposed", "stepped", "offset", "padded:4")
# The patterns that slow a kernel down most often.
_PATTERNS = ("ascending", "descending", "equal", "ties", "narrow", "masked", "infinite", "nan")
# Above this size the next prime is under 2% away, so the work is the same.
_PRIMES_FROM = 2000


class Neighbour(NamedTuple):
    cause: str  # what differs
    case: Case
    growth: float = 1  # how much more work it is for any implementation
    is_larger: bool = False  # in one size, so that the baseline shows what the step should cost


def round_case(space: Space, rng: random.Random, variant: str, least: int, most: int) -> Case | None:
    """Its work lies between `least` and `most`, and may be in any of its axes."""
    with suppress(InvalidArgument):  # the pinned keys do not fit these ranks
        sizer = space.sizer(rng, rng.choice(space.limits[variant]), plain=rng.random() < 0.9)
        if smallest := sizer.smallest(rng, space.steering.pins, plain=True):
            target = {name: smallest[name] for name in sizer.free if name not in sizer.counts}
            work, shares = draw_size(rng, least, most, "any"), [rng.random() ** 2 + 0.01 for _ in target]
            for name in rng.choices(list(target), shares, k=4 * work.bit_length()) if target else ():
                if sizer.work(smallest | target) * 2 <= work:
                    target[name] = 2 ** target[name].bit_length()
            target = {name: rng.choice((size, round(size, 1 - len(str(size))))) for name, size in target.items()}
            counts = {name: rng.choice(("few", "small")) for name in sizer.counts}
            values = sizer.with_counts(rng, sizer.fitted(rng, smallest, target, most), counts, most)
            return space.case(sizer.fixed.keys(values))
    return None


def neighbours(space: Space, rng: random.Random, variant: str, case: Case) -> Iterator[Neighbour]:
    op, sizer = space.op, space.sizer_for(case, variant)
    values = sizer.fixed.values(case)

    def grown(name: str, least: int, cause: str, *, is_exact: bool = False) -> Iterator[Neighbour]:
        """The case with the first valid value of one size from `least` on."""
        bounds = {name: (least, least if is_exact else max(2 * values[name], least))}
        found = sizer.nearest(values | {name: least}, free=[name], bounds=bounds)
        if found and (other := space.changed(case, sizer.fixed.keys(found))) and other != case:
            growth = space.work(Trial(other)) / space.work(Trial(case))
            # Work that the sizes of the tensors do not show may grow with an axis, but seldom does with a count.
            growth = growth if name in sizer.counts else max(growth, found[name] / max(values[name], 1))
            yield Neighbour(cause, other, growth, cause.startswith("large"))

    length = max(values[name] for name in sizer.op.size_names) if op.sizes else 0
    for name in sizer.free:
        size, word = values[name], name.strip("_")
        if size >= 32:
            yield from list(grown(name, size + 1, f"{word} + 1", is_exact=True)) or grown(
                name, size + 1, f"the next {word}"
            )
        if size >= _PRIMES_FROM:
            yield from grown(name, next_prime(size), f"the divisors of {word}", is_exact=True)
        share = length // rng.choice((200, 100, 50, 20, 10, 3)) if name in sizer.counts else 0
        yield from grown(name, max(size * rng.choice((2, 2, 4)), share), f"large {word}")
    changes = []
    if dim := op.dim:
        turned = {dim.outer: getattr(case, dim.inner), dim.inner: getattr(case, dim.outer)}
        changes += [("the dim", op.as_keys(values_of(case) | turned))] if "shape" not in space.steering.pins else []
    for name, x in inputs_of(case).items():
        layouts = _LAYOUTS if sum(size > 1 for size in x.shape) > 1 else _LAYOUTS[1:]
        patterns = op.patterns_of(name, x.dtype)
        for key, words in (("layout", layouts), ("values", [one for one in patterns if one in _PATTERNS] or patterns)):
            changes.append((f"the {key} of {name}", {f"{key}.{name}": rng.choice(words)}))
    for cause, keys in changes:
        if (other := space.changed(case, keys)) and other != case:
            yield Neighbour(cause, other)
