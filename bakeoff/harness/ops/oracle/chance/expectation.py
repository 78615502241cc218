"""What right results of one case look like, where the reference draws random numbers."""

from collections.abc import Callable, Collection, Generator, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from bakeoff.harness.common import Unsupported
from bakeoff.harness.common.generators import own_generators
from bakeoff.harness.common.machine.memory import total_bytes
from bakeoff.harness.ops import Accuracy
from bakeoff.harness.ops.oracle.bounds import attempted
from bakeoff.harness.ops.oracle.chance.possible import Supports, TwoOutcomes, rows_pointed_into, valid_modes
from bakeoff.harness.ops.oracle.chance.sequential import SequentialTest
from bakeoff.harness.ops.oracle.chance.statistics import Draws, Feature
from bakeoff.harness.ops.oracle.expectation import least_bytes
from bakeoff.harness.ops.oracle.noise import Noise, Recipe
from bakeoff.harness.ops.oracle.precision import Precision
from bakeoff.harness.ops.oracle.shapes import require_shapes
from bakeoff.harness.ops.oracle.tolerance import as_numbers
from bakeoff.harness.ops.oracle.widening import Reference, Widening

# Of a larger result, the statistics see the two ends of each axis.
_MOST_ELEMENTS, _LONGEST_ROW = 2**15, 2**13
# A batch of calls gives about this many outcomes, within the limits on its calls and on their work in elements.
_OUTCOMES, _FEWEST_CALLS = 2**16, 16
_LIMITS = {False: (2048, 2**28), True: (128, 2**23)}  # by whether it is to be quick
# Outcomes are told apart from this many rounding errors on, which is more than the strongest noise moves them.
_ERRORS_APART = 16
_NOISE_PAIRS, _KEPT_BATCHES = 2, 3


class RandomExpectation:
    """The first arguments are those of `Expectation`. `own` is one draw.

    `partners` has the incoming gradient of each output that has one, and the input of each gradient, by position.
    """

    def __init__(
        self,
        run: Reference,
        inputs: Sequence[Tensor],
        names: Sequence[str],
        own: Sequence[Tensor],
        gradients: Collection[str] = (),
        *,
        partners: dict[int, Tensor],
        seed: int,
        work: int,
        is_quick: bool,
    ) -> None:
        self._run, self._inputs, self._names, self._own, self._partners = run, inputs, names, own, partners
        self._device, self._seed, self._kept = inputs[0].device, seed, dict[int, Draws]()
        self._two_outcomes = TwoOutcomes(run, inputs, names, gradients)
        self._supports = Supports(run, inputs, names, Precision.of(inputs, own, None))
        self._elements = max(1, *(_thinned(result).numel() for result in own))
        most_calls, most_work = _LIMITS[is_quick]
        self._calls = (
            max(min(_OUTCOMES // self._elements, most_calls, most_work // max(work, 1)), _FEWEST_CALLS) // 4 * 4
        )

    def judge(self, outputs: Sequence[Tensor], precision: str | None = None) -> Accuracy:
        """Raises WrongResult if one call's results are impossible."""
        require_shapes(outputs, [own.shape for own in self._own], self._names)
        accuracy = Accuracy()
        with own_generators(self._device, self._seed):
            self._supports.judge(outputs)
            if 2 * least_bytes(self._inputs, outputs) < total_bytes(self._device):
                accuracy = self._two_outcomes.judge(outputs, precision)
        note = f"it is judged by its distribution, over {self._calls * self._elements:,} outcomes or more"
        has_no_number = not any(as_numbers(own).isfinite().any() for own in map(_thinned, self._own))
        return accuracy._replace(note="; ".join(filter(None, [accuracy.note, note])), inconclusive=has_no_number)

    def summary(self, results: Sequence[Tensor]) -> list[Tensor]:
        """What the statistics need of one call. `stacked` joins several."""
        products = [(results[at].double() * x.double()).sum() for at, x in self._partners.items()]
        thinned = [_thinned(result).to(torch.float64, copy=True) for result in results]
        return [*thinned, torch.stack(products) if products else thinned[0].new_empty(0)]

    @staticmethod
    def stacked(summaries: Sequence[Sequence[Tensor]]) -> Draws:
        *draws, products = (torch.stack(own).reshape(len(own), own[0].numel()) for own in zip(*summaries, strict=True))
        return [*draws, products.nan_to_num(0, 0, 0)]

    def test(self, precision: str | None) -> Generator[int, Draws, None]:
        """Yields how many calls of the variant it needs next, and is sent their draws. Raises WrongResult."""
        held_to = Precision.of(self._inputs, self._own, precision)
        valid_runs = [partial(self._valid_draws, mode) for mode in valid_modes(held_to, _NOISE_PAIRS)]
        features_of = partial(self._features, held_to)
        steps = SequentialTest(self._own_draws, valid_runs, features_of, self._calls, held_to.stored).run()
        try:
            wanted = next(steps)
            while True:
                draws = yield wanted
                self._judge_the_oddest(draws, held_to, precision)
                wanted = steps.send(draws)
        except StopIteration:
            return

    def _own_draws(self, calls: int, number: int) -> Draws:
        """The first batches are kept, for the next variant."""
        draws = self._kept.get(number) or self._draws(self._run, calls, number)
        if draws is None:
            raise Unsupported("it cannot be judged, since the shapes of the reference's results are random")
        self._kept |= {number: draws} if number < _KEPT_BATCHES else {}
        return draws

    def _draws(self, run: Reference, calls: int, number: int) -> Draws | None:
        summaries = []
        with own_generators(self._device, (self._seed * 1_000_003 + 7_919 * (number + 1)) % 2**32):
            for _ in range(calls):
                results = run(self._inputs)
                if [result.shape for result in results] != [own.shape for own in self._own]:
                    return None
                summaries.append(self.summary([x.to(own.dtype) for x, own in zip(results, self._own, strict=True)]))
        return self.stacked(summaries)

    def _valid_draws(self, mode: Callable[[], Widening], calls: int, number: int) -> Draws | None:
        def run(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            return attempted(partial(mode().run, self._run), inputs) or []

        return self._draws(run, calls, number)

    @cached_property
    def _ends(self) -> list[list[Tensor]]:
        with own_generators(self._device, self._seed):
            return [[_thinned(x).double().flatten() for x in end] for end in self._two_outcomes.ends]

    def _tolerance(self, held_to: Precision, at: int, size: Tensor) -> Tensor:
        """Values this close count as one outcome."""
        size = size.nan_to_num(0, 0, 0)
        tolerance = _ERRORS_APART * held_to.stored * (size + size.mean()) * self._own[at].is_floating_point()
        gap = (self._ends[1][at] - self._ends[0][at]).abs() if self._ends else size * 0
        return torch.where(gap > 0, torch.minimum(tolerance, gap / 2), tolerance)

    def _errors(self, held_to: Precision) -> list[Tensor]:
        """How far rounding moves each element, in runs that share their random numbers."""
        modes = partial(Widening, held_to.dtype), partial(Noise, held_to, Recipe(0, thorough=True, decomposed=True))
        exact, noisy = (self._valid_draws(mode, 2, -1) for mode in modes)
        if exact is None or noisy is None:
            return [torch.zeros((), device=self._device) for _ in self._own]
        return list(map(_error, exact, noisy))

    def _features(self, held_to: Precision, training: Draws) -> list[Feature]:
        features, errors = [], self._errors(held_to)
        for at, (name, own, values) in enumerate(zip(self._names, self._own, training, strict=False)):
            if not own.numel():
                continue
            read, place_of = partial(_result, at), partial(_place, own)
            columns = _thinned(torch.atleast_1d(own)).shape[-1]
            matrices = [
                x for x in rows_pointed_into(own, self._inputs) if values.min() >= 0 and values.max() < x.shape[1]
            ]
            for x in matrices:
                rows = _positions(own) // (own.numel() // len(x))
                features.append(
                    Feature(
                        name, partial(_pointed, at, x, rows), training, place_of, columns, subject="what it points to"
                    )
                )
            slope = self._ends[1][at] - self._ends[0][at] if self._ends else values.mean(0)
            sign = None if matrices else (1 - 2 * (slope < 0).float())
            error = errors[at] * own.is_floating_point()
            tolerance = torch.maximum(self._tolerance(held_to, at, values.abs().mean(0)), _ERRORS_APART * error)
            features.append(
                Feature(name, read, training, place_of, columns, tolerance, error, sign, is_a_label=bool(matrices))
            )
        return features

    def _judge_the_oddest(self, draws: Draws, held_to: Precision, precision: str | None) -> None:
        """The checks that are certain are too costly for every call, so one that looks impossible stands for all."""
        if any(x.shape[1] != own.numel() for x, own in zip(draws, self._own, strict=False)):
            return
        is_odd = torch.zeros(len(draws[0]), dtype=torch.bool, device=self._device)
        with own_generators(self._device, self._seed):
            if form := self._supports.form:
                is_odd |= self._supports.impossible(draws[form[0]].long()).any(1)
            for at in (at for group in self._two_outcomes.groups for at in group):
                low, high = (end[at] for end in self._ends)
                distances = torch.minimum((draws[at] - low).abs(), (draws[at] - high).abs())
                is_near = distances <= self._tolerance(held_to, at, torch.maximum(low.abs(), high.abs()))
                is_odd |= (~is_near & low.isfinite() & high.isfinite()).any(1)
        for call in is_odd.nonzero().flatten().tolist()[:1]:
            self.judge(
                [x[call].view(own.shape).to(own.dtype) for x, own in zip(draws, self._own, strict=False)], precision
            )


def _error(exact: Tensor, noisy: Tensor) -> Tensor:
    """Of each element. Where the terms cancel throughout, the result is all error, and any element may be far off."""
    errors = (exact - noisy).abs().nan_to_num(0, 0, 0)
    if errors.mean() > exact.abs().nan_to_num(0, 0, 0).mean():
        return errors.max().expand(errors.shape[1])
    return (errors.mean(0) + errors.mean()) / 2


def _result(at: int, draws: Draws) -> Tensor:
    return draws[at]


def _pointed(at: int, matrix: Tensor, rows: Tensor, draws: Draws) -> Tensor:
    indices = draws[at].long()
    inside = indices.clamp(0, matrix.shape[1] - 1)
    return as_numbers(matrix[rows, inside]).masked_fill(inside != indices, torch.nan)


def _positions(x: Tensor) -> Tensor:
    """Of the elements that thinning keeps."""
    return _thinned(torch.arange(x.numel(), device=x.device).view(x.shape)).flatten()


def _place(x: Tensor, at: int) -> list[int]:
    return list(map(int, torch.unravel_index(_positions(x)[at], x.shape)))


def _thinned(x: Tensor) -> Tensor:
    """Whole stretches are kept, so that elements which are a block or a row apart are seen together."""
    if x.numel() <= _MOST_ELEMENTS:
        return x
    lengths = list(x.shape)
    while torch.Size(lengths).numel() > _MOST_ELEMENTS:
        longest = max(range(x.ndim - 1), key=lengths.__getitem__, default=-1)
        axis = -1 if lengths[-1] > _LONGEST_ROW else longest
        lengths[axis] //= 2
    for axis, length in enumerate(lengths):
        if length < x.shape[axis]:
            x = torch.cat(
                [x.narrow(axis, 0, length // 2), x.narrow(axis, x.shape[axis] - (length + 1) // 2, (length + 1) // 2)],
                axis,
            )
    return x
