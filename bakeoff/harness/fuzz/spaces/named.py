"""The space of an op from a reference: named sizes, and a layout and values for each tensor."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from bakeoff.harness.common import DType, InvalidArgument, InvalidSizes, located, whole_number
from bakeoff.harness.fuzz.spaces import tensors
from bakeoff.harness.fuzz.spaces.base import (
    BEFORE,
    CALLS,
    EDGE_SHARE,
    MOST_WORK,
    NO_LIMIT,
    PRIMES_FROM,
    SMALL,
    SWAP,
    WARM_UP,
    Batch,
    Drawn,
    Neighbour,
    Shrinking,
    Space,
    Traits,
    descend,
    edge,
    magnitude,
)
from bakeoff.harness.fuzz.spaces.layouts import CLIFF_LAYOUTS, plainer_layouts
from bakeoff.harness.fuzz.spaces.named_sizes import ALIGNED, Sizer, Values
from bakeoff.harness.fuzz.spaces.work import WorkModel
from bakeoff.harness.fuzz.steering import Steering
from bakeoff.harness.ops import Arg, Case, Trial, inputs_of, settings
from bakeoff.harness.ops.case import setting_of
from bakeoff.harness.ops.layouts import place, step_names
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.rules.facts import ALIGNMENT, contiguity_names
from bakeoff.harness.runs.specs.sizes import draw_size, next_prime

_LARGE = 2**31
# Even the first batch needs room for several sizes at once.
_LEAST_POWER = 15


class NamedSpace(Space):
    op: NamedSignature
    overhead = 3
    cheap = 12.0  # enough for three sizes past a tile of 128, which no pair of features would single out

    def __init__(
        self, op: NamedSignature, steering: Steering, limits: Mapping[str, tuple[str, ...]], work: WorkModel
    ) -> None:
        """`limits` has each variant's conditions, the traced one first."""
        self.op, self.steering, self._limits, self._work = op, steering, limits, work
        self.is_paced = not steering.cases
        with located("--set"):
            pins = {name: whole_number(name, steering.pins[name]) for name in op.size_names if name in steering.pins}
            args = (arg for arg in op.args if arg.name in steering.pins)
            pins |= {arg.name: _parsed(op, arg, steering.pins[arg.name]) for arg in args}
        # The cases taken by each variant whose limits could not be traced in full.
        self._taken: dict[str, list[Case]] = {name: [] for name, own in limits.items() if len(own) > 1}
        self._sizer = Sizer(op, work, {**steering.pins, **pins})

    def batch(self, seed: int, count: int, power: int) -> Batch:
        return self._drawn(seed, count, partial(self._trial, 2 ** max(power, _LEAST_POWER)))

    def large_batch(self, seed: int, count: int) -> Batch:
        return self._drawn(seed, count, self._large_trial)

    def require_cases(self) -> None:
        with located("--set"):
            op, pins = self.op, self.steering.pins
            keys = self._sizer.settings(random.Random(0), NO_LIMIT)
            try:
                op.case({**{size.name: size.least for size in op.sizes}, **(keys or {}), **pins})
            except InvalidSizes as error:
                raise InvalidArgument(f"no sizes of {op.name} fit these keys; for one, {error}") from None

    def work(self, trial: Trial) -> int:
        own, *earlier = (self._work(dict(case.args)) for case in (trial.case, *trial.before))
        return max(trial.work, own * (trial.calls + 2 * trial.swap) + sum(earlier))

    def note_taken(self, variant: str, case: Case) -> None:
        if variant in self._taken:
            self._taken[variant].append(case)

    def features(self, case: Case) -> list[str]:
        found = [f"{name} {sorted(map(str, words))}" for name, words in self.traits(case).items()]
        for name, size in self.sizes(case).items():
            found += [f"{name} near {magnitude(size, 1 if size > 2**16 else 2)}", f"{name} {edge(size)}"]
        return found

    def sizes(self, case: Case) -> dict[str, int]:
        return {name: getattr(case, name) for name in self.op.size_names}

    def traits(self, case: Case) -> Traits:
        traits: Traits = {name: {getattr(case, name)} for name in ("dtype", *(arg.name for arg in self.op.args))}
        for name in self.op.tensor_names:
            traits[f"layout.{name}"] = set(step_names(setting_of(case, "layout", name)))
            traits[f"values.{name}"] = {tensors.kind_of_values(setting_of(case, "values", name))}
        return traits

    def plain_traits(self) -> Traits:
        return {key: {default} for key, default in self._defaults().items()}

    def triggers(self, case: Case) -> list[str]:
        return [
            f"the {key} of {name} ({word})"
            for name in self.op.tensor_names
            for key in settings.DEFAULTS
            if (word := setting_of(case, key, name)) not in ("", Case.layout)
            and f"{key}.{name}" not in self.steering.pins
        ]

    def longer(self, case: Case) -> dict[str, list[Case]]:
        def with_size(name: str, size: int) -> list[Case]:
            others = (self.changed(case, {name: n}) for n in (size + 1, size + 2))
            return [other for other in others if other]

        return {name: with_size(name, size) for name, size in self.sizes(case).items() if size > SMALL}

    def shrink(self, failing: Shrinking, variant: str) -> None:
        defaults = self._defaults()
        if not failing.change(defaults):
            # The tensors first: a plain dtype or argument may fail only with unusual values, and so keep them.
            for key in reversed(defaults):
                failing.change({key: defaults[key]})
        for name in self.op.tensor_names:
            for key, plainer in (("layout", plainer_layouts), ("values", tensors.plainer_values)):
                any(failing.change({f"{key}.{name}": word}) for word in plainer(setting_of(failing.case, key, name)))
        # The largest first, since that makes every later attempt cheaper. Equal sizes may have to stay equal.
        for name in sorted(self._sizer.free, key=self.sizes(failing.case).__getitem__, reverse=True):
            descend(getattr(failing.case, name), partial(self._lower, failing, variant, [name]))
            size = getattr(failing.case, name)
            if len(equal := [other for other in self._sizer.free if getattr(failing.case, other) == size]) > 1:
                descend(size, partial(self._lower, failing, variant, equal))

    def cliff_start(self, rng: random.Random, variant: str, least: int, most: int) -> Case | None:
        limit, free = rng.choice(self._limits[variant]), self._sizer.free
        if (smallest := self._sizer.settings(rng, limit, plain=True)) is None:
            return None
        work, shares = draw_size(rng, least, most, "any"), [rng.random() ** 2 + 0.01 for _ in free]
        target = {name: smallest[name] for name in free}
        for name in rng.choices(free, shares, k=4 * work.bit_length()) if free else ():
            if self._work(smallest | target) * 2 <= work:
                target[name] = 2 ** target[name].bit_length()
        target = {name: rng.choice((size, size, round(size, 1 - len(str(size))))) for name, size in target.items()}
        try:
            return self._case(self._sizer.fitted(rng, smallest, target, limit, most))
        except InvalidArgument:
            return None

    def neighbours(self, rng: random.Random, variant: str, case: Case) -> Iterator[Neighbour]:
        for name in self._sizer.free:
            size = getattr(case, name)
            if size >= 32 and (step := self._grown(case, variant, name, size + 1)):
                is_next = getattr(step.case, name) == size + 1
                yield step._replace(cause=f"{name} + 1" if is_next else f"the next {name}")
            prime = next_prime(size) if size >= PRIMES_FROM else 0
            if prime and (step := self._grown(case, variant, name, prime)) and getattr(step.case, name) == prime:
                yield step._replace(cause=f"the divisors of {name}")
            if step := self._grown(case, variant, name, size * rng.choice((2, 2, 4))):
                yield step._replace(cause=f"large {name}", is_larger=True)
        for name, operand in inputs_of(case).items():
            layouts = CLIFF_LAYOUTS if sum(size > 1 for size in operand.shape) > 1 else CLIFF_LAYOUTS[1:]
            for key, words in (("layout", layouts), ("values", self.op.patterns_of(name, operand.dtype))):
                if (other := self.changed(case, {f"{key}.{name}": rng.choice(words)})) and other != case:
                    yield Neighbour(f"the {key} of {name}", other)

    def _grown(self, case: Case, variant: str, name: str, least: int) -> Neighbour | None:
        """The case with the first valid value of one size from `least` on."""
        size = getattr(case, name)
        keys = self._solved(case, variant, {name: least}, free=[name], bounds={name: (least, max(2 * size, least))})
        if not keys or not (other := self.changed(case, keys)) or other == case:
            return None
        growth = max(self._work(dict(other.args)) / self._work(dict(case.args)), keys[name] / max(size, 1))
        return Neighbour(name, other, growth)

    def _defaults(self) -> dict[str, Any]:
        defaults = {"dtype": self.op.dtypes[0], **{arg.name: arg.choices[0] for arg in self.op.args}}
        return defaults | {
            f"{key}.{name}": word for key, word in settings.DEFAULTS.items() for name in self.op.tensor_names
        }

    def _lower(self, failing: Shrinking, variant: str, names: list[str], size: int) -> bool:
        """Bring sizes down to at most `size`. Others come down too, if a constraint needs that."""
        case = failing.case
        target = {name: min(size, getattr(case, name)) for name in names}
        bounds = {name: (min(1, most), most) for name, most in (self.sizes(case) | target).items()}
        keys = self._solved(case, variant, target, free=names, bounds=bounds)
        keys = keys or self._solved(case, variant, target, bounds=bounds)
        return keys is not None and failing.change(keys)

    def _solved(self, case: Case, variant: str, target: Values, **options: Any) -> Values | None:
        """Valid sizes near `target`, inside the variant's traced limits unless the case itself lies outside."""
        values = _keys(case)
        inputs = inputs_of(case)
        values |= {flag: inputs[name].is_contiguous for name, flag in contiguity_names(self.op).items()}
        values[ALIGNED] = all(x.placement.offset * x.dtype.itemsize % ALIGNMENT == 0 for x in inputs.values())
        limit = self._limits[variant][0]
        found = self._sizer.nearest(
            values | target, limit if self._sizer.nearest(values, limit, free=()) else NO_LIMIT, **options
        )
        return found and {name: found[name] for name in self.op.size_names}

    def _drawn(self, seed: int, count: int, draw: Callable[[random.Random], Trial | None]) -> Batch:
        rng, trials = random.Random(seed), []
        for _ in range(count):
            try:
                trials.append(draw(rng))
            except InvalidArgument:  # a pinned key does not fit the rest of this draw
                continue
        valid = [trial for trial in dict.fromkeys(trials) if trial]
        # The least work comes first, to show the variants' pace before anything can be too slow.
        return Drawn(list(dict.fromkeys([*sorted(valid, key=self.work)[:WARM_UP], *valid])))

    def _limit(self, rng: random.Random) -> str:
        return rng.choice(rng.choice(list(dict.fromkeys(self._limits.values()))))

    def _trial(self, most_work: int, rng: random.Random) -> Trial | None:
        limit = self._limit(rng)
        if self.steering.cases:
            written = rng.choice(self.steering.cases)
            keys = _keys(written)
            as_written = self.changed(written, {"seed": rng.randrange(256)}) if rng.random() < 0.25 else None
            case = as_written or self._varied(rng, keys)
        elif smallest := self._sizer.settings(rng, limit):
            taken = rng.choice(list(self._taken.values())) if self._taken and limit == NO_LIMIT else []
            if taken and rng.random() < 0.6:
                keys = self._sizer.near(rng, smallest, _keys(rng.choice(taken)), most_work)
            else:
                keys = self._sizer.draw(rng, smallest, limit, most_work)
                if limit != NO_LIMIT and rng.random() < EDGE_SHARE:
                    keys = self._sizer.at_an_edge(rng, keys, limit, most_work)
            case = self._varied(rng, keys)
        else:
            return None
        work, kind, before = self._work(keys), rng.choice(BEFORE), []
        if kind and work <= MOST_WORK // 8:
            if self.steering.cases:
                earlier = rng.choice(self.steering.cases).to_data()
            elif kind == "larger":
                larger = {name: keys[name] * rng.choice((1, 2, 2)) + 1 for name in self._sizer.free}
                earlier = self._sizer.fitted(rng, keys, larger, limit, 0)
            else:
                earlier = keys | {arg.name: rng.choice(arg.choices) for arg in self.op.args}
            given = {key: value for key, value in earlier.items() if key in self.op.keys}
            before.append(self.changed(case, given | {"layout": Case.layout, "seed": case.seed + 7}))
        calls = max(1, min(rng.choice(CALLS), MOST_WORK // work))
        return Trial(case, tuple(filter(None, before)), calls, rng.choice(SWAP))

    def _varied(self, rng: random.Random, keys: Values) -> Case:
        plain = self._case(keys)
        layouts = tensors.draw_layouts(rng, self.op, plain)
        for name, flag in contiguity_names(self.op).items():
            word = layouts.pop(name, Case.layout)
            if ("offset" not in word or not keys.get(ALIGNED)) and (
                step_names(word) == ["offset"] or not keys.get(flag)
            ):
                layouts[name] = word
        values = tensors.draw_values(rng, self.op, plain)
        return self._case(keys | {"layout": layouts, "values": values, "seed": rng.randrange(256)})

    def _case(self, keys: Values) -> Case:
        return self.op.case({**{key: keys[key] for key in self.op.keys if key in keys}, **self.steering.pins})

    def _large_trial(self, rng: random.Random) -> Trial | None:
        """One input reaches past the limit: through its sizes, or more cheaply through one stride."""
        limit = self._limit(rng)
        if (smallest := self._sizer.settings(rng, limit)) is None:
            return None
        keys, spec = self._sizer.draw(rng, smallest, limit, 2**16), rng.choice(self.op.inputs)
        itemsize = inputs_of(self._case(keys))[spec.name].dtype.itemsize
        span, shape = rng.choice((_LARGE // itemsize, _LARGE)) * rng.randint(102, 108) // 100, spec.shape(keys)
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        growing = [axis for axis in spec.axes if axis in self._sizer.free]
        if axes and (not growing or rng.random() < 0.5):
            strides, axis = list(place(Case.layout, shape).strides), rng.choice(axes)
            strides[axis] = span // (shape[axis] - 1) + 1
            return Trial(self._case(keys | {"layout": {spec.name: f"strides:{','.join(map(str, strides))}"}}))
        if not growing or 0 in shape:
            return None
        name = rng.choice(growing)
        found = self._sizer.nearest(keys | {name: keys[name] * (span // math.prod(shape) + 1)}, limit)
        if not found or self._work(found) > 4 * span or math.prod(spec.shape(found)) * itemsize <= _LARGE:
            return None
        return Trial(self._case(found))


def _keys(case: Case) -> Values:
    return {**dict(case.args), "dtype": str(case.dtype)}


def _parsed(op: NamedSignature, arg: Arg, value: object) -> Any:
    is_dtype = any(len(spec.dtypes) > 1 and arg.name == f"{spec.name}_dtype" for spec in op.inputs)
    return arg.parse(str(DType.parse(value)) if is_dtype else value, 0)
