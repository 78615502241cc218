"""The space of an op on one tensor along a `dim`."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from bakeoff.harness.common import InvalidArgument, located
from bakeoff.harness.fuzz import engine
from bakeoff.harness.fuzz.spaces import dim_draws, dim_plan
from bakeoff.harness.fuzz.spaces.base import (
    EDGE_SHARE,
    MOST_WORK,
    NO_LIMIT,
    PRIMES_FROM,
    SMALL,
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
from bakeoff.harness.fuzz.spaces.dim_limits import DimLimit, resized_shape
from bakeoff.harness.fuzz.spaces.layouts import CLIFF_LAYOUTS, plainer_layouts
from bakeoff.harness.fuzz.steering import Steering
from bakeoff.harness.ops import Case, Signature, Trial
from bakeoff.harness.ops.layouts import step_names
from bakeoff.harness.ops.rules.limits import Limits
from bakeoff.harness.runs.specs.sizes import draw_size, next_prime

_CLIFF_PATTERNS = ("ascending", "descending", "equal", "ties", "narrow", "masked", "infinite", "nan")
_ATTEMPTS = 200
# The longest planned rows are this many powers of two below the largest case.
_PLANNED_HEADROOM = 3


class DimSpace(Space):
    def __init__(self, op: Signature, steering: Steering, traced: Mapping[str, Limits]) -> None:
        self.op, self.steering = op, steering
        conditions = dict.fromkeys(found.condition for found in traced.values())
        limits = (DimLimit(op, condition, self.changed) for condition in conditions)
        self._traced = [limit for limit in limits if limit.is_reachable()]
        # The cases taken by each variant whose limits could not be traced in full. It may take any case.
        self._taken: dict[str, list[Case]] = {name: [] for name, found in traced.items() if found.caveat}
        self._limits = self._traced + [DimLimit(op, NO_LIMIT, self.changed)] * (bool(self._taken) or not self._traced)

    def batch(self, seed: int, count: int, power: int) -> Batch:
        trials = dim_draws.trials(self.op, power, self.steering)
        return engine.Batch(trials if self.steering.cases else trials.map(partial(self._inside, 2**power)), seed, count)

    def planned_batches(self, seed: int, power: int, free_elements: int) -> Iterator[Batch]:
        if self.steering.cases or "shape" in self.steering.pins:
            return
        rng = random.Random(seed)
        for planned in dim_plan.rounds(self.op, rng, power - _PLANNED_HEADROOM, free_elements):
            cases = filter(None, (self.changed(self.op.case(keys), {}) for keys in planned))
            placed = (one for case in cases for one in self._placed(case, rng, free_elements, 2**power))
            yield Drawn([Trial(case) for case in dict.fromkeys(placed) if case])

    def _placed(self, case: Case, rng: random.Random, free_elements: int, most_elements: int) -> Iterator[Case | None]:
        """The planned case, if some variant may take it.

        At times it is moved inside a variant's limit, or onto the edge of one.
        """
        is_taken = any(limit.holds(case) for limit in self._limits)
        if is_taken:
            yield case
        if taken := rng.choice([[], *self._taken.values()]):
            yield self.changed(rng.choice(taken), {"values": case.values, "seed": case.seed})
        if not is_taken or rng.random() < 2 * EDGE_SHARE:
            limit = rng.choice(self._limits)
            inside = limit.entered(case, rng, max(free_elements, case.elements))
            yield (
                limit.at_an_edge(inside, rng, free_elements, most_elements) if inside and rng.random() < 0.5 else inside
            )

    def _inside(self, most_elements: int, trial: Trial | None) -> Trial | None:
        """A trial that no variant would take is moved inside the limit of one. It stays if that has no case."""
        if trial is None or any(limit.holds(trial.case) for limit in self._traced):
            return trial
        rng = random.Random(trial.case.key)
        limit = rng.choice(self._limits)
        case, *before = (limit.entered(one, rng, most_elements) for one in (trial.case, *trial.before))
        if case is None:
            return trial
        calls = max(1, min(trial.calls, MOST_WORK // max(case.elements, 1)))
        return replace(trial, case=case, before=tuple(filter(None, before)), calls=calls)

    def note_taken(self, variant: str, case: Case) -> None:
        if variant in self._taken:
            self._taken[variant].append(case)

    def large_batch(self, seed: int, count: int) -> Batch:
        return engine.Batch(dim_draws.large_trials(self.op, self.steering), seed, count)

    def require_cases(self) -> None:
        rng, errors = random.Random(0), []
        for _ in range(_ATTEMPTS):
            try:
                dim_draws.trial_from(self.op, 10, self.steering, rng.randbytes(dim_draws.byte_count(self.op)))
                return
            except InvalidArgument as error:
                errors.append(error)
        with located("--set"):
            raise errors[0]

    def features(self, case: Case) -> list[str]:
        case = self.op.with_defaults(case)
        found = [
            f"dtype {case.dtype}",
            f"values {case.values}",
            *(f"layout {name}" for name in step_names(case.layout)),
            f"rank {len(case.shape)}",
            f"dim {'last' if case.dim == len(case.shape) - 1 else 'inner' if case.dim else 'first'}",
            f"n near {magnitude(case.n, 1)}",
            f"n {edge(case.n)}",
            f"rows near {magnitude(case.rows, 4)}",
        ]
        for arg in self.op.args:
            value = getattr(case, arg.name)
            kind = value if not arg.is_count else "all" if value == case.n else magnitude(value, 3)
            found.append(f"{arg.name} {kind}")
        return found

    def sizes(self, case: Case) -> dict[str, int]:
        counts = {arg.name: getattr(case, arg.name) for arg in self.op.args if arg.is_count}
        return {"rank": len(case.shape), "n": case.n, "rows": case.rows, **counts}

    def traits(self, case: Case) -> Traits:
        case = self.op.with_defaults(case)
        return {
            "dtype": {case.dtype},
            "values": {case.values},
            "layout": set(step_names(case.layout)),
            "dim": {"last" if case.dim == len(case.shape) - 1 else "not last"},
            **{arg.name: {getattr(case, arg.name)} for arg in self.op.args if not arg.is_count},
        }

    def plain_traits(self) -> Traits:
        return self.traits(self.op.case({"shape": [1], **{arg.name: 1 for arg in self.op.args if arg.is_count}}))

    def choices(self, needs: Traits) -> dict[str, tuple[Any, ...]]:
        return super().choices(needs) | ({"values": self.op.patterns} if "values" in needs else {})

    def longer(self, case: Case) -> dict[str, list[Case]]:
        if case.n <= SMALL or case.layout.startswith("strides"):
            return {}
        lengths = case.n + 1, case.n + 2, 2 ** case.n.bit_length()
        return {"n": [other for n in lengths if (other := self.changed(case, {"shape": case.resized(n)}))]}

    def changed(self, case: Case, changes: Mapping[str, Any]) -> Case | None:
        """The case with these changes. A count such as k shrinks with n."""
        keys = {**case.to_data(), **changes}
        if -len(keys["shape"]) <= keys["dim"] < len(keys["shape"]):
            n = keys["shape"][keys["dim"]]
            keys |= {arg.name: min(keys[arg.name], arg.most(n)) for arg in self.op.args if arg.is_count}
        return super().changed(case, keys)

    def shrink(self, failing: Shrinking, variant: str) -> None:
        defaults: dict[str, Any] = {"values": self.op.patterns[0], "dtype": self.op.dtypes[0], "layout": Case.layout}
        defaults |= {arg.name: arg.choices[0] for arg in self.op.args if not arg.is_count}
        if not failing.change(defaults):
            for key, default in defaults.items():
                failing.change({key: default})
        any(failing.change({"layout": layout}) for layout in plainer_layouts(failing.case.layout))
        for axis in reversed(range(len(failing.case.shape))):
            if axis != failing.case.dim:
                _drop_axis(failing, axis)
        case = failing.case
        failing.change({"shape": [*case.shape[: case.dim], *case.shape[case.dim + 1 :], case.n], "dim": -1})
        for axis in range(len(failing.case.shape)):
            descend(failing.case.shape[axis], partial(_resize, failing, axis))
        for name in (arg.name for arg in self.op.args if arg.is_count):
            descend(getattr(failing.case, name), partial(_recount, failing, name))

    def cliff_start(self, rng: random.Random, variant: str, least: int, most: int) -> Case | None:
        """A case anywhere from one long row to many tiny ones."""
        elements = draw_size(rng, least, most, "any")
        rows = rng.choice([1, 1, draw_size(rng, 2, 64, "any"), draw_size(rng, 2, elements // 2, "any")])
        rows = rng.choice([rows] * 7 + [elements // rng.choice([2, 3, 4])])
        n = max(elements // rows, 2)
        n = rng.choice([2 ** round(math.log2(n)), round(n, 1 - len(str(n)))])
        counts = {
            arg.name: draw_size(rng, 1, min(n, 100) if arg.at_most_n else n, "any")
            for arg in self.op.args
            if arg.is_count
        }
        return self.changed(self.op.case({"shape": [rows, n], **counts}), {})

    def neighbours(self, rng: random.Random, variant: str, case: Case) -> Iterator[Neighbour]:
        counts = {arg.name for arg in self.op.args if arg.is_count}
        for cause, changes in self._steps(rng, case):
            if (other := self.changed(case, changes)) and other != case:
                yield Neighbour(cause, other, is_larger=changes.keys() <= counts)

    def _steps(self, rng: random.Random, case: Case) -> Iterator[tuple[str, dict[str, Any]]]:
        if case.n >= 32:
            yield "n + 1", {"shape": case.resized(case.n + 1)}
        if case.n >= PRIMES_FROM:
            yield "the divisors of n", {"shape": case.resized(next_prime(case.n))}
        for name in (arg.name for arg in self.op.args if arg.is_count):
            if (large := case.n // rng.choice([200, 100, 50, 20, 10, 3])) > 4 * getattr(case, name):
                yield f"large {name}", {name: large}
        if case.rows > 1 and not {"shape", "dim"} & set(self.steering.pins):
            yield "the dim", {"shape": case.shape[::-1], "dim": len(case.shape) - 1 - case.dim}
        yield "the layout", {"layout": rng.choice(CLIFF_LAYOUTS if case.rows > 1 else CLIFF_LAYOUTS[1:])}
        if patterns := [pattern for pattern in _CLIFF_PATTERNS if pattern in self.op.patterns]:
            yield "the values", {"values": rng.choice(patterns)}


def _drop_axis(failing: Shrinking, axis: int) -> None:
    """Remove an axis, either outright or by folding it into another so that the number of rows stays."""
    case = failing.case
    shape, dim = [*case.shape[:axis], *case.shape[axis + 1 :]], case.dim - (axis < case.dim)
    other = next((other for other in range(len(shape)) if other != dim), None)
    if not failing.change({"shape": shape, "dim": dim}) and other is not None:
        shape[other] *= case.shape[axis]
        failing.change({"shape": shape, "dim": dim})


def _resize(failing: Shrinking, axis: int, size: int) -> bool:
    return failing.change({"shape": resized_shape(failing.case, axis, size)})


def _recount(failing: Shrinking, name: str, count: int) -> bool:
    return failing.change({name: count})
