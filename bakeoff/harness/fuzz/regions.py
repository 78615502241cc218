"""Which trials a known failure accounts for. Those outside its region may show another fault."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from bakeoff.harness.core import Signature
from bakeoff.harness.core.layouts import step_names
from bakeoff.harness.core.trial import Trial
from bakeoff.harness.fuzz.runner import Failure

# Two smallest cases whose sizes differ by more than this factor are taken for two faults.
_SIMILAR_SIZE = 8
_SMALL = 8


def _traits(trial: Trial, op: Signature) -> dict[str, set[object]]:
    """A trial's settings. A layout can have several at once."""
    case = trial.case
    return {
        "dtype": {case.dtype},
        "values": {case.values},
        "layout": set(step_names(case.layout)),
        "dim": {"last" if case.dim == len(case.shape) - 1 else "not last"},
        "empty": {name for name, size in _sizes(trial, op).items() if size == 0} or {None},
        "swap": {trial.swap},
        **{arg.name: {getattr(case, arg.name)} for arg in op.args if not arg.is_count},
    }


def _sizes(trial: Trial, op: Signature) -> dict[str, int]:
    case = trial.case
    counts = {arg.name: getattr(case, arg.name) for arg in op.args if arg.is_count}
    return {"rank": len(case.shape), "n": case.n, "rows": case.rows, **counts}


def _unusual(trial: Trial, op: Signature) -> dict[str, set[object]]:
    plain = op.case({"shape": [1], **{arg.name: 1 for arg in op.args if arg.is_count}})
    own, defaults = _traits(trial, op), _traits(Trial(plain), op)
    return {name: own[name] for name in own if own[name] != defaults[name]}


@dataclass
class Region:
    """Trials at least as large as a smallest failing one, with the settings that it needs."""

    op: Signature
    smallest: Trial
    failure: Failure
    needs: dict[str, set[object]] = field(default_factory=dict)
    period: int = 1  # above 1 where only some lengths fail

    @classmethod
    def around(
        cls, op: Signature, smallest: Trial, failure: Failure, fails: Callable[[Trial], bool] | None
    ) -> "Region":
        """A reduced trial needs each setting that is not the default. `fails` finds out about the others."""
        region = cls(op, smallest, failure, _unusual(smallest, op))
        if fails is not None:
            region._probe(fails)
        return region

    def _probe(self, fails: Callable[[Trial], bool]) -> None:
        case = self.smallest.case

        def fails_with(**changes: object) -> bool:
            return fails(replace(self.smallest, case=case.replace(**changes)))

        choices = {"dtype": self.op.dtypes} | {arg.name: arg.choices for arg in self.op.args if arg.choices}
        if "values" in self.needs:
            choices["values"] = self.op.patterns
        for name, settings in choices.items():
            failing = {s for s in settings if s == getattr(case, name) or fails_with(**{name: s})}
            if len(failing) < len(settings):
                self.needs[name] = set(failing)
        if case.n > _SMALL and not case.layout.startswith("strides"):
            longer = (case.n + 1, case.n + 2, 2 ** case.n.bit_length())
            if not all(fails_with(shape=case.resized(n)) for n in longer):
                self.period = 2 ** (case.n.bit_length() - 1)

    def holds(self, trial: Trial) -> bool:
        traits, sizes = _traits(trial, self.op), _sizes(trial, self.op)
        return (
            all(traits[name] & settings for name, settings in self.needs.items())
            and all(sizes[name] >= least for name, least in _sizes(self.smallest, self.op).items())
            and (trial.case.n - self.smallest.case.n) % self.period == 0
        )

    def resembles(self, later: "Region") -> bool:
        """Whether `later`, which lies outside this region, is likely the same fault by another way."""
        ours, theirs = self.smallest.case, later.smallest.case
        unusual, its_unusual = (_unusual(region.smallest, self.op) for region in (self, later))
        if self.failure.symptom != later.failure.symptom:
            # Only one and the same rare trigger ties two broken rules together.
            same = unusual == its_unusual and (ours.n, ours.rows) == (theirs.n, theirs.rows)
            rare = bool(unusual) or max(ours.n, ours.rows) > _SMALL
            return same and rare and self.failure.status == later.failure.status
        sizes = [sorted((max(a, _SMALL), max(b, _SMALL))) for a, b in ((ours.n, theirs.n), (ours.rows, theirs.rows))]
        return (
            set(its_unusual) <= set(self.needs)
            and set(unusual) <= set(later.needs)
            and all(larger <= _SIMILAR_SIZE * smaller for smaller, larger in sizes)
        )
