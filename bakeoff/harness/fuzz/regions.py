"""Which trials a known failure accounts for. Those outside its region may show another fault."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from bakeoff.harness.common import DType, Failure
from bakeoff.harness.fuzz.spaces.base import SMALL, Space, Traits
from bakeoff.harness.ops import Case, Trial, sizes_of
from bakeoff.harness.ops.values import SPECIAL_PATTERNS

# Size is a trigger of one smallest case, if that is larger than another by more than this factor.
_SIMILAR_SIZE = 8
_OTHER_SEEDS = 4
_DATA, _SPECIAL_VALUES = "data", "special values"


def _traits(trial: Trial, space: Space) -> Traits:
    empty: set[object] = {name for name, size in space.sizes(trial.case).items() if size == 0}
    return space.traits(trial.case) | {"is empty": empty or {None}, "is swapped": {trial.swap}}


def _unusual(trial: Trial, space: Space) -> Traits:
    defaults = space.plain_traits() | {"is empty": {None}, "is swapped": {False}}
    return {name: settings for name, settings in _traits(trial, space).items() if settings != defaults[name]}


@dataclass
class Region:
    """Trials at least as large as a smallest failing one, with the settings that it needs."""

    space: Space
    smallest: Trial
    failure: Failure
    needs: Traits = field(default_factory=dict)
    periods: dict[str, int] = field(default_factory=dict)  # of each size that fails only at some remainders
    depends_on_seed: bool = False

    @classmethod
    def around(cls, space: Space, smallest: Trial, failure: Failure, fails: Callable[[Trial], bool] | None) -> "Region":
        """A reduced trial needs each setting that is not the default. `fails` finds out about the others."""
        region = cls(space, smallest, failure, _unusual(smallest, space))
        if fails is not None:
            region._probe(fails)
        return region

    def _probe(self, fails: Callable[[Trial], bool]) -> None:
        case = self.smallest.case

        def fails_as(other: Case | None) -> bool:
            return other is not None and (other == case or fails(replace(self.smallest, case=other)))

        for name, settings in self.space.choices(self.needs).items():
            failing = {setting for setting in settings if fails_as(self.space.changed(case, {name: setting}))}
            if len(failing) < len(settings):
                self.needs[name] = failing | {getattr(self.space.op.with_defaults(case), name)}
        seeds = range(case.seed + 1, case.seed + 1 + _OTHER_SEEDS)
        self.depends_on_seed = not all(fails_as(self.space.changed(case, {"seed": seed})) for seed in seeds)
        for name, longer in self.space.longer(case).items():
            if not all(map(fails_as, longer)):
                self.periods[name] = 2 ** (self.space.sizes(case)[name].bit_length() - 1)

    def holds(self, trial: Trial) -> bool:
        traits, sizes = _traits(trial, self.space), self.space.sizes(trial.case)
        return all(traits[name] & settings for name, settings in self.needs.items()) and all(
            sizes[name] >= least and (sizes[name] - least) % self.periods.get(name, 1) == 0
            for name, least in self.space.sizes(self.smallest.case).items()
        )

    def resembles(self, other: "Region") -> bool:
        """Whether another region is likely the same fault, reached by another way.

        Regions with the same symptom are separate faults only if each has a trigger that the other lacks. Regions with
        different symptoms are one fault only if their triggers are the same.
        """
        if self.failure.symptom == other.failure.symptom:
            ours, theirs = self._triggers(self.needs), other._triggers(other.needs)
            return (ours <= theirs and not self._is_larger(other)) or (theirs <= ours and not other._is_larger(self))
        share_a_pattern = self.needs.get("values", set()) & other.needs.get("values", set())
        ignored = {_DATA, _SPECIAL_VALUES} if share_a_pattern else {_DATA}
        ours, theirs = (one._triggers(_unusual(one.smallest, self.space)) - ignored for one in (self, other))
        is_rare = bool(ours) or max(sizes_of(self.smallest.case).values(), default=0) > SMALL
        is_alike = ours == theirs and not self._is_larger(other) and not other._is_larger(self)
        return is_alike and (is_rare or self.failure.status == other.failure.status)

    def _triggers(self, settings: Traits) -> set[object]:
        """The kinds of these settings. One fault shows with many layouts of one tensor, or with many patterns."""
        triggers: set[object] = set()
        for name, values in settings.items():
            if name.partition(".")[0] == "values":
                triggers |= {_DATA, _SPECIAL_VALUES} if values <= set(SPECIAL_PATTERNS) else {_DATA}
            elif name == "dtype":
                triggers |= {("floats", DType(str(dtype)).is_floating_point) for dtype in values}
            elif name == "dim" or name.partition(".")[0] == "layout":
                # A dim that is not the last is one more way to have strided rows, and expanding repeats the data.
                is_data = self.depends_on_seed and values == {"expanded"}
                triggers.add(_DATA if is_data else "layout" if name == "dim" else name)
            elif name in _unusual(self.smallest, self.space):  # on so small a case, the other setting may pass by luck
                triggers.add(name)
        has_layout = any(name.partition(".")[0] == "layout" for name in settings)
        return triggers | ({_DATA} if self.depends_on_seed and not has_layout else set())

    def _is_larger(self, other: "Region") -> bool:
        ours, theirs = (math.prod(sizes_of(one.smallest.case).values()) for one in (self, other))
        return ours > _SIMILAR_SIZE * max(theirs, SMALL)
