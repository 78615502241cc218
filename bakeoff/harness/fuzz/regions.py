"""Which trials a known failure accounts for. Those outside its region may show another fault."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from bakeoff.harness.common import DType, Failure
from bakeoff.harness.fuzz.cases.space import Space, Traits
from bakeoff.harness.ops import Case, Trial, setting_of, sizes_of
from bakeoff.harness.ops.ranks import rank_of
from bakeoff.harness.ops.values import GUESSED_PATTERNS, SPECIAL_PATTERNS

# Size is a trigger of one smallest case, if that is larger than another by more than this factor.
_SIMILAR_SIZE = 8
# Up to this, one size is much like another.
SMALL = 8
_OTHER_SEEDS = 4
_DATA, _SPECIAL_VALUES = "data", "special values"


def _traits(trial: Trial, space: Space) -> Traits:
    empty: set[object] = {name for name, size in space.sizes(trial.case).items() if size == 0}
    return space.traits(trial.case) | {"is empty": empty or {None}, "is swapped": {trial.swap}}


def _unusual(trial: Trial, space: Space) -> Traits:
    defaults = {name: {one} for name, one in (space.defaults | {"is empty": None, "is swapped": False}).items()}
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

        space, op = self.space, self.space.op
        choices: dict[str, Sequence[object]] = {"dtype": op.dtypes} | {arg.name: arg.choices for arg in op.args}
        for name in op.tensor_names:
            if self.needs.get(f"values.{name}", {None}) <= set(patterns := op.patterns_of(name, case.dtype)):
                choices[f"values.{name}"] = patterns
        for name, settings in choices.items():
            others = (space.changed(case, {name: setting}) for setting in settings)
            failing = [other for other in others if other and fails_as(other)]
            if len(failing) < len(settings) or name.startswith("values."):
                self.needs[name] = set[object]().union(*(space.traits(other)[name] for other in (case, *failing)))
        seeds = range(case.seed + 1, case.seed + 1 + _OTHER_SEEDS)
        self.depends_on_seed = not all(fails_as(space.changed(case, {"seed": seed})) for seed in seeds)
        # Cases that are a little longer tell a fault of all longer cases from a fault of some remainders.
        fixed = rank_of(op, case)
        values = fixed.values(case)
        for name, size in space.sizes(case).items():
            if size > SMALL and name in fixed.signature.size_names:
                longer = (fixed.keys(values | {name: n}) for n in (size + 1, size + 2, 2 ** size.bit_length()))
                if not all(map(fails_as, filter(None, (space.changed(case, keys) for keys in longer)))):
                    self.periods[name] = 2 ** (size.bit_length() - 1)

    @property
    def causes(self) -> list[str]:
        """What is unusual about the tensors and the numbers of the smallest case."""
        space, case = self.space, self.smallest.case
        unusual = (name.partition(".") for name in _unusual(self.smallest, space) if name not in space.steering.pins)
        words = ((key, name, setting_of(case, key, name)) for key, _, name in unusual if name)
        return [f"the {key} of {name} ({word})" for key, name, word in words if word not in ("", Case.layout)] + [
            f"{arg.name}={getattr(case, arg.name)}"
            for arg in space.op.args
            if arg.is_varied and arg.name not in space.steering.pins and getattr(case, arg.name) != arg.default
        ]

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
        share_a_pattern = any(
            own & other.needs.get(name, set()) for name, own in self.needs.items() if "values." in name
        )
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
                triggers |= {_DATA, _SPECIAL_VALUES} if values <= {*SPECIAL_PATTERNS, *GUESSED_PATTERNS} else {_DATA}
            elif name == "dtype":
                triggers |= {("floats", DType(str(dtype)).is_floating_point) for dtype in values}
            elif name.partition(".")[0] == "layout":  # expanding repeats the data
                triggers.add(_DATA if self.depends_on_seed and values == {"expanded"} else name)
            elif name in _unusual(self.smallest, self.space):  # on so small a case, the other setting may pass by luck
                triggers.add(name)
        has_layout = any(name.partition(".")[0].rpartition("_")[2] == "layout" for name in settings)
        return triggers | ({_DATA} if self.depends_on_seed and not has_layout else set())

    def _is_larger(self, other: "Region") -> bool:
        ours, theirs = (math.prod(sizes_of(one.smallest.case).values()) for one in (self, other))
        return ours > _SIMILAR_SIZE * max(theirs, SMALL)
