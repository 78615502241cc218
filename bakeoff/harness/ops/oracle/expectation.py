"""Judges results against a reference. It accepts what a valid order of roundings and of ties could give."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from torch import Tensor

from bakeoff.harness.common import Kind, WrongResult
from bakeoff.harness.ops import Accuracy
from bakeoff.harness.ops.oracle.bounds import STAGES, Bounds, attempted
from bakeoff.harness.ops.oracle.choices import Choices, ties_by_index
from bakeoff.harness.ops.oracle.noise import Noise
from bakeoff.harness.ops.oracle.precision import Precision
from bakeoff.harness.ops.oracle.shapes import judge_among, require_shapes
from bakeoff.harness.ops.oracle.widening import Reference, Widening

_RESTS_ON_NAN = "it is not judged, since the reference ranks a NaN here, or casts one or an infinity to an integer"


class Expectation:
    """What a right result of one case looks like.

    `run(tensors)` is the reference, which must not change its arguments. `own` is `run(inputs)`, `names` has a name for
    each of its results, and `gradients` lists the names that are gradients. All work waits for the first `judge`.
    """

    def __init__(
        self,
        run: Reference,
        inputs: Sequence[Tensor],
        names: Sequence[str],
        own: Sequence[Tensor],
        gradients: Collection[str] = (),
    ) -> None:
        self._run, self._inputs, self._names, self._own = run, inputs, names, own
        self._bounds_of = partial(Bounds, inputs=inputs, names=names, gradients=gradients)
        self._bounds = self._bounds_of(run, own=own)

    def judge(self, outputs: Sequence[Tensor], precision: str | None = None) -> Accuracy:
        """Raises WrongResult. The outputs have the dtypes of `own`, and may end before the gradients."""
        held_to = Precision.of(self._inputs, self._own, precision)
        try:
            require_shapes(outputs, [own.shape for own in self._own], self._names)
            return self._judge_values(outputs, precision, held_to)
        except WrongResult as error:
            if error.failure.kind != Kind.SHAPE and self._bounds.rests_on_nan:
                return Accuracy(unjudged=1.0, inconclusive=True, note=_RESTS_ON_NAN)
            if error.failure.kind != Kind.SHAPE and not self._bounds.shapes_vary:
                raise
            runs = self._valid_runs(held_to)
            if len({tuple(result.shape for result in run) for run in runs}) == 1:
                raise
        with suppress(WrongResult):
            require_shapes(outputs, [exact.shape for exact in runs[1]], self._names)
            return self._bounds_of(self._run, own=runs[1]).judge(outputs, precision)
        return judge_among(runs, outputs, self._names)

    def _judge_values(self, outputs: Sequence[Tensor], precision: str | None, held_to: Precision) -> Accuracy:
        """Indices among the outputs show what the variant chose. If that is valid, the reference follows it."""
        bounds, choices = self._bounds, None
        if bounds.selects and bounds.has_other_integers(outputs):
            choices = Choices(self._run, self._inputs, held_to)
            if given := choices.selections.given_by(choices.exact, outputs):
                choices = Choices(self._run, self._inputs, held_to, given)
                if failure := choices.invalid():
                    raise WrongResult(failure)
                bounds = self._following(choices.steered())
        try:
            return bounds.judge(outputs, precision)
        except WrongResult:
            choices = choices or (Choices(self._run, self._inputs, held_to) if bounds.selects else None)
            if not (choices and (moved := bounds.moved_in(choices.other_results))):
                raise
        # The outputs do not show what it chose.
        for descending in (False, True):
            with suppress(WrongResult):
                bounds_by_index = self._following(choices.steered(partial(ties_by_index, descending)))
                require_shapes(outputs, [own.shape for own in bounds_by_index.own], self._names)
                return bounds_by_index.judge(outputs, precision)
        return bounds.judge(outputs, precision, moved)

    def _following(self, run: Reference) -> Bounds:
        return self._bounds_of(run, own=run(self._inputs))

    def _valid_runs(self, held_to: Precision) -> list[Sequence[Tensor]]:
        """The reference's own results, the exact ones, and those with noise or other ties, all in its own dtypes."""
        recipes = [recipe for stage in STAGES for recipe in stage]
        recipes += (recipe._replace(gain=-recipe.gain) for recipe in STAGES[-1])
        exact = Widening(held_to.dtype)
        modes = [exact, *(Noise(held_to, recipe) for recipe in recipes)]
        runs = [self._own, *(attempted(partial(mode.run, self._run), self._inputs) or self._own for mode in modes)]
        if exact.selects and runs[1] is not self._own:
            runs += Choices(self._run, self._inputs, held_to).other_results
        return [[result.to(own.dtype) for result, own in zip(run, self._own, strict=True)] for run in runs]


def least_bytes(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    """What judging takes at least: a few float64 copies of each tensor, beside those that the case itself has."""
    return sum(8 * copies * x.numel() for copies, tensors in [(2, inputs), (8, outputs)] for x in tensors)
