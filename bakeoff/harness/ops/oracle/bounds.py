"""How far rounding can move each element of a result. It gathers more evidence before it calls a result wrong."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial

import torch

from bakeoff.harness.common import WrongResult
from bakeoff.harness.common.errors import MissingInTorch
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.common.packed import FLOAT4
from bakeoff.harness.ops import Accuracy
from bakeoff.harness.ops.oracle.noise import Noise, Recipe
from bakeoff.harness.ops.oracle.precision import Precision, is_wide_float
from bakeoff.harness.ops.oracle.tolerance import Comparison, Tolerance, Truth, row_mean
from bakeoff.harness.ops.oracle.widening import Reference, Widening

# Each stage widens the tolerance of the one before, and runs only for a result that would otherwise be called wrong.
STAGES = (
    [Recipe(0)],
    [Recipe(1 + i, thorough=True, blockwise=i % 2 == 1, decomposed=i < 2, underflows=i == 0) for i in range(3)],
    [Recipe(4 + i, thorough=True, blockwise=i % 2 == 0, decomposed=i < 6, underflows=i == 1) for i in range(9)],
    # These look for discontinuities. Each runs twice, with opposite noise.
    [Recipe(13 + i, thorough=True, blockwise=i == 3, gain=4.0) for i in range(4)],
)
LOWER_PRECISIONS = {torch.float64: ("float32",), torch.float32: ("tf32", "bfloat16"), torch.float16: ("bfloat16",)}

Tolerances = dict[int, Tolerance]  # by the position of the output; an empty output has none


class Bounds:
    """The arguments are those of `Expectation`. `shapes_vary` says whether some run had other shapes than `own`."""

    def __init__(
        self,
        run: Reference,
        inputs: Sequence[torch.Tensor],
        names: Sequence[str],
        own: Sequence[torch.Tensor],
        gradients: Collection[str] = (),
    ) -> None:
        self._run, self._inputs, self._names, self.own, self._gradients = run, inputs, names, own, gradients
        self._stages: dict[Precision, list[Tolerances]] = {}
        self._spreads: dict[Precision, dict[int, torch.Tensor]] = {}
        self._exact = Widening(Precision.of(inputs, own, None).dtype)
        self._rounds, self.shapes_vary = True, False
        self._float64_failure = ""
        self._noise_failure = ""

    def judge(
        self, outputs: Sequence[torch.Tensor], precision: str | None, is_open: Mapping[int, torch.Tensor] = {}
    ) -> Accuracy:
        """Raises WrongResult. The outputs have the shapes of `own`. `is_open` marks elements that are not judged."""
        held_to = Precision.of(self._inputs, self.own, precision)
        for tolerances in self._widening(held_to):
            tolerances = tolerances | {i: tolerances[i].without(places) for i, places in is_open.items()}
            compared = _compare(tolerances, outputs)
            wrong = [i for i, comparison in compared.items() if comparison.outside]
            if not wrong:
                return self._accuracy(tolerances, compared)
        first = wrong[0]
        lower, doubt = self._explanation(outputs, held_to, first, tolerances[first])
        worst = tolerances[first].worst(outputs[first], self._names[first])
        raise WrongResult(worst.but(details="; ".join([worst.details, *self._doubts()]), precision=lower, doubt=doubt))

    @property
    def selects(self) -> bool:
        """Whether the reference ranks values, as a top-k does."""
        return bool(self._truths) and self._exact.selects and not self._float64_failure

    @property
    def rests_on_nan(self) -> bool:
        """Whether the reference makes a NaN from inputs that hold none, and then an integer or a choice from that."""
        return any(not truth.nan_is_required for truth in self._truths.values()) and bool(self._exact.loses_nan)

    def has_other_integers(self, outputs: Sequence[torch.Tensor]) -> bool:
        integers = ((i, truth) for i, truth in self._truths.items() if i < len(outputs) and not truth.is_float)
        return any(truth.distance(outputs[i]).any() for i, truth in integers)

    def moved_in(self, runs: Sequence[Sequence[torch.Tensor]]) -> dict[int, torch.Tensor]:
        """For each output that has any, the elements which one of these float64 runs changes by more than rounding."""
        alike = [run for run in runs if [one.shape for one in run] == [own.shape for own in self.own]]
        self.shapes_vary |= len(alike) < len(runs)
        moved = {
            i: torch.stack([truth.moved(run[i]) for run in alike]).any(0) for i, truth in self._truths.items() if alike
        }
        return {i: places for i, places in moved.items() if places.any()}

    @cached_property
    def _truths(self) -> dict[int, Truth]:
        try:
            exact = self._run_in(self._exact)
            self._rounds = self._exact.rounds
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, MissingInTorch):
                raise
            exact, self._rounds = list(self.own), False
            self._float64_failure = _first_line(error)
        holds_nan: torch.Tensor | bool = False
        for tensor in self._inputs:
            if tensor.is_floating_point() and tensor.dtype != FLOAT4:
                holds_nan = (tensor if is_wide_float(tensor.dtype) else tensor.float()).isnan().any() | holds_nan
        return {i: Truth(exact[i], own, holds_nan) for i, own in enumerate(self.own) if own.numel()}

    def _run_in(self, mode: Widening) -> list[torch.Tensor]:
        results = mode.run(self._run, self._inputs)
        if [result.shape for result in results] != [own.shape for own in self.own]:
            self.shapes_vary = True
            raise ValueError("its results have other shapes")
        return results

    def _noisy(self, precision: Precision, recipe: Recipe) -> list[torch.Tensor] | None:
        """One noisy run. None if the reference fails under noise, as when a shape depends on the values."""
        try:
            return self._run_in(Noise(precision, recipe))
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, MissingInTorch):
                raise
            self._noise_failure = self._noise_failure or _first_line(error)
            return None

    def _widening(self, precision: Precision) -> Iterator[Tolerances]:
        """The tolerances of each stage. All are kept, so that no verdict depends on what was judged before."""
        truths, stages = self._truths, self._stages.setdefault(precision, [])
        for number, recipes in enumerate(STAGES if self._rounds else [[]]):
            if number == len(stages):
                spreads = self._spreads[precision] if number else self._own_spreads(precision)
                for recipe in recipes:
                    for i, errors in self._errors(precision, recipe).items():
                        torch.maximum(spreads[i], errors, out=spreads[i])
                self._spreads[precision] = spreads
                is_gradient = [name in self._gradients for name in self._names]
                stages.append({i: Tolerance(truths[i], spreads[i], precision, is_gradient[i]) for i in truths})
            yield stages[number]

    def _own_spreads(self, precision: Precision) -> dict[int, torch.Tensor]:
        spreads = {i: truth.distance(self.own[i]) for i, truth in self._truths.items()}
        return spreads | self._rough_errors(precision) if self._float64_failure else spreads

    def _rough_errors(self, precision: Precision) -> dict[int, torch.Tensor]:
        """Stands in for a run that failed: a rounding of each element, and one of its neighbours."""
        sizes = {i: truth.values.abs().nan_to_num_(0, 0) for i, truth in self._truths.items() if truth.is_float}
        return {i: precision.stored * (size + row_mean(size)) for i, size in sizes.items()}

    def _errors(self, precision: Precision, recipe: Recipe) -> dict[int, torch.Tensor]:
        results = self._noisy(precision, recipe)
        if results is None:
            return self._rough_errors(precision)
        if recipe.gain != 1:
            opposite = self._noisy(precision, recipe._replace(gain=-recipe.gain))
            return {i: truth.jump(results[i], opposite[i]) for i, truth in self._truths.items()} if opposite else {}
        errors = {i: truth.distance(results[i]) for i, truth in self._truths.items()}
        # A kernel may lose bits to underflow, but may not go on to divide by zero.
        return {i: error.nan_to_num_(0, 0) for i, error in errors.items()} if recipe.underflows else errors

    def _explanation(
        self, outputs: Sequence[torch.Tensor], held_to: Precision, wrong: int, missed: Tolerance
    ) -> tuple[str | None, str]:
        """The finest of the lower precisions that accepts the outputs, and any doubt that it explains their errors."""
        for name in LOWER_PRECISIONS.get(held_to.dtype, ()):
            if name == "tf32" and not self._exact.multiplies_matrices:  # nothing else computes in TF32
                name = "float16"
            lower = Precision.of(self._inputs, self.own, name)
            if lower.stored > held_to.stored and (accepting := self._accepting(outputs, lower)):
                if not all(tolerance.is_telling for tolerance in accepting):
                    return name, "would accept zeros too"
                if not (missed.is_widespread(outputs[wrong]) or self._is_hidden(outputs[wrong], wrong, held_to)):
                    return name, "rounding would show in more elements"
                # Tensor cores cut bits off, and all else rounds to the nearest value.
                if not self._exact.multiplies_matrices and missed.is_one_sided(outputs[wrong]):
                    return name, "rounding would err in both directions"
                return name, ""
        return None, ""

    def _is_hidden(self, output: torch.Tensor, position: int, held_to: Precision) -> bool:
        """Whether the output lost precision nearly everywhere, which does not show since the reference did so too.

        cuDNN's convolutions use TF32 by default, and their errors widen the tolerance.
        """
        if (noise := self._errors(held_to, STAGES[0][0]).get(position)) is None:
            return False
        by_noise_alone = Tolerance(self._truths[position], noise, held_to, self._names[position] in self._gradients)
        return all(4 * by_noise_alone.compare(one).outside >= one.numel() for one in (self.own[position], output))

    def _accepting(self, outputs: Sequence[torch.Tensor], precision: Precision) -> list[Tolerance]:
        """The tolerances of the first stage that the outputs pass. There are none if their errors are too large."""
        for number, tolerances in enumerate(self._widening(precision)):
            compared = _compare(tolerances, outputs)
            if number == 0 and not all(tolerances[i].may_be_rounding(outputs[i]) for i in compared):
                break
            if not any(comparison.outside for comparison in compared.values()):
                return [tolerances[i] for i in compared]
        return []

    def _doubts(self) -> list[str]:
        if self._float64_failure:
            return [f"the tolerance is rough, since the reference does not run in float64 ({self._float64_failure})"]
        if self._noise_failure:
            return [f"the tolerance is rough, since the reference fails with noise ({self._noise_failure})"]
        return []

    def _accuracy(self, tolerances: Tolerances, compared: dict[int, Comparison]) -> Accuracy:
        judged = {self._names[i]: tolerances[i] for i in compared}
        notes = self._doubts()
        for name, tolerance in judged.items():
            notes.extend(f"{name}: {remark}" for remark in tolerance.remarks())
        excused = sum(comparison.excused for comparison in compared.values())
        notes += [f"{excused} integers are not judged, since rounding can move them that far"] * bool(excused)
        elements = sum(tolerance.width.numel() for tolerance in judged.values())
        ulps = [compared[i].error_ulps for i in compared if tolerances[i].truth.is_float]
        return Accuracy(
            error_ulps=max(ulps, default=None),
            unjudged=(excused + sum(sum(tolerance.unjudged) for tolerance in judged.values())) / max(1, elements),
            inconclusive=not any(t.zeros_fail for t in judged.values()) and not all(t.is_zero for t in judged.values()),
            note="; ".join(notes),
            caveat="".join(self._doubts()),
        )


def attempted(run: Reference, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor] | None:
    """The results, or None if the reference fails when it is run in this way."""
    try:
        return run(inputs)
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, MissingInTorch):
            raise
        return None


def loses_nan(run: Reference, inputs: Sequence[torch.Tensor], own: Sequence[torch.Tensor]) -> bool:
    exact = Widening(Precision.of(inputs, own, None).dtype)
    attempted(partial(exact.run, run), inputs)
    return bool(exact.loses_nan)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _compare(tolerances: Tolerances, outputs: Sequence[torch.Tensor]) -> dict[int, Comparison]:
    return {i: tolerance.compare(outputs[i]) for i, tolerance in tolerances.items() if i < len(outputs)}
