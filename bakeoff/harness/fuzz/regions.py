"""Which trials a known failure accounts for. Those outside its region may show another fault."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from bakeoff.harness.core import Case
from bakeoff.harness.core.case import sizes_of
from bakeoff.harness.core.trial import Trial
from bakeoff.harness.fuzz.runner import Failure
from bakeoff.harness.fuzz.spaces.base import SMALL, Space, Traits

# Two smallest cases whose sizes differ by more than this factor are taken for two faults.
_SIMILAR_SIZE = 8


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
                self.needs[name] = failing | {getattr(case, name)}
        for name, longer in self.space.longer(case).items():
            if not all(map(fails_as, longer)):
                self.periods[name] = 2 ** (self.space.sizes(case)[name].bit_length() - 1)

    def holds(self, trial: Trial) -> bool:
        traits, sizes = _traits(trial, self.space), self.space.sizes(trial.case)
        return all(traits[name] & settings for name, settings in self.needs.items()) and all(
            sizes[name] >= least and (sizes[name] - least) % self.periods.get(name, 1) == 0
            for name, least in self.space.sizes(self.smallest.case).items()
        )

    def resembles(self, later: "Region") -> bool:
        """Whether `later`, which lies outside this region, is likely the same fault by another way."""
        ours, theirs = sizes_of(self.smallest.case), sizes_of(later.smallest.case)
        unusual, its_unusual = (_unusual(region.smallest, self.space) for region in (self, later))
        if self.failure.symptom != later.failure.symptom:
            # Only one and the same rare trigger ties two broken rules together.
            same = unusual == its_unusual and ours == theirs
            rare = bool(unusual) or max(ours.values(), default=0) > SMALL
            return same and rare and self.failure.status == later.failure.status
        sizes = [sorted((max(ours[name], SMALL), max(theirs[name], SMALL))) for name in ours]
        return (
            set(its_unusual) <= set(self.needs)
            and set(unusual) <= set(later.needs)
            and all(larger <= _SIMILAR_SIZE * smaller for smaller, larger in sizes)
        )
