"""Outcomes that the reference cannot give. These checks are certain, so one result is enough.

They hold for two common forms of a result: each element has two outcomes, or is an index that `multinomial` chose.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from bakeoff.harness.common import Failure, Kind, WrongResult
from bakeoff.harness.ops import Accuracy
from bakeoff.harness.ops.oracle.bounds import STAGES, attempted
from bakeoff.harness.ops.oracle.chance.steering import Categoricals, Uniforms
from bakeoff.harness.ops.oracle.expectation import Expectation
from bakeoff.harness.ops.oracle.noise import Noise
from bakeoff.harness.ops.oracle.precision import Precision, is_wide_float
from bakeoff.harness.ops.oracle.tolerance import as_numbers
from bakeoff.harness.ops.oracle.widening import Reference, Widening

IMPOSSIBLE = "has an outcome that the reference cannot give"
# A result's form is taken from a few runs, and from many before a variant is accused.
_FEW_RUNS, _MANY_RUNS = 2, 64
_BISECTIONS = 30


def valid_modes(held_to: Precision, pairs: int) -> list[Callable[[], Widening]]:
    """What makes the mode of the exact run, and those of pairs of runs with strong and opposite noise."""
    recipes = [recipe._replace(gain=sign * recipe.gain) for recipe in STAGES[-1][:pairs] for sign in (1, -1)]
    return [partial(Widening, held_to.dtype), *(partial(Noise, held_to, recipe) for recipe in recipes)]


def rows_pointed_into(index: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The float inputs that have a row for each element of an integer result, or for each of its rows."""
    if index.dtype not in (torch.int32, torch.int64) or not index.numel():
        return []
    matrices = (x for x in inputs if is_wide_float(x.dtype) and x.ndim and x.shape[-1] > 1 and x.numel())
    counts = index.numel(), index.shape[:-1].numel()
    return [x.reshape(-1, x.shape[-1]) for x in matrices if x.shape[:-1].numel() in counts]


def _are_same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


class TwoOutcomes:
    """As in dropout and stochastic rounding. `ends` are the results with every random number at 0, and at 1.

    Which end a variant took is read from its results, and the reference with those choices is judged as any other.
    """

    def __init__(self, run: Reference, inputs: Sequence[Tensor], names: Sequence[str], gradients: Collection[str]):
        self._run, self._inputs, self._names, self._gradients = run, inputs, names, gradients
        self._at_the_ends = [partial(Uniforms(level).run, run) for level in (0, 1)]

    @cached_property
    def ends(self) -> list[Sequence[Tensor]]:
        """Empty if the reference's random numbers cannot be chosen."""
        ends = [attempted(run, self._inputs) for run in self._at_the_ends]
        return [end for end in ends if end] if all(ends) and _shapes(ends[0]) == _shapes(ends[1]) else []

    @cached_property
    def groups(self) -> list[list[int]]:
        """The positions of the results that have two outcomes. Those of one group always take the same end."""
        return self._groups(_FEW_RUNS)

    def _groups(self, runs: int) -> list[list[int]]:
        if not self.ends:
            return []
        ends = [list(map(as_numbers, end)) for end in self.ends]
        valued = [at for at, end in enumerate(ends[0]) if end.numel()]
        alike = {(a, b) for a in valued for b in valued if a < b and ends[0][a].shape == ends[0][b].shape}
        kinds: list[Reference] = [self._run, partial(Uniforms(None).run, self._run)]
        for run in kinds * runs:
            if _shapes(results := attempted(run, self._inputs)) != _shapes(ends[0]) or results is None:
                return []
            took = {at: [_are_same(as_numbers(results[at]), end[at]) for end in ends] for at in valued}
            valued = [at for at in valued if (took[at][0] | took[at][1]).all()]
            alike = {(a, b) for a, b in alike if a in valued and b in valued}
            alike = {(a, b) for a, b in alike if (took[a][0] & took[b][0] | took[a][1] & took[b][1]).all()}
        groups: list[list[int]] = []
        for at in valued:
            group = next((group for group in groups if all((other, at) in alike for other in group)), None)
            group.append(at) if group else groups.append([at])
        return groups

    def judge(self, outputs: Sequence[Tensor], precision: str | None) -> Accuracy:
        try:
            return self._judge(outputs, precision, [self.ends])
        except WrongResult:
            self.groups = self._groups(_MANY_RUNS)
        exact = Widening(Precision.of(self._inputs, self.ends[0], None).dtype)
        exact_ends = [attempted(partial(exact.run, run), self._inputs) for run in self._at_the_ends]
        candidates = [self.ends, *[[end for end in exact_ends if end]] * all(exact_ends)]
        for at in [at for group in self.groups for at in group]:
            if _gap(self.ends, at) > 2 * _gap(candidates[-1], at):  # only rounding tells its two ends apart
                self._leave_out(at)
        while True:
            try:
                return self._judge(outputs, precision, candidates)
            except WrongResult as error:
                failure = error.failure
            at = self._names.index(failure.tensor or "")
            if not self._has_a_third_outcome(at, failure.place or ()):
                raise WrongResult(self._explained(failure, at, outputs[at]))
            self._leave_out(at)

    def _leave_out(self, at: int) -> None:
        self.groups = [rest for group in self.groups if (rest := [other for other in group if other != at])]

    def _judge(
        self, outputs: Sequence[Tensor], precision: str | None, candidates: Sequence[list[Sequence[Tensor]]]
    ) -> Accuracy:
        """`candidates` are pairs of ends, any of which may show which end an element took."""
        is_high: dict[int, Tensor] = {}
        for group in filter(None, ([at for at in group if at < len(outputs)] for group in self.groups)):
            low, high = (sum(self._distance(outputs[at], at, candidates, end) for at in group) for end in (0, 1))
            is_high |= dict.fromkeys(group, torch.as_tensor(high < low))
        if not is_high:
            return Accuracy()

        def chosen(low: Sequence[Tensor], high: Sequence[Tensor]) -> list[Tensor]:
            return [torch.where(is_high[at], high[at], low[at]) for at in is_high]

        own, judged = chosen(*self.ends), []
        for at, mine in zip(is_high, own, strict=True):  # to drop an infinity may give NaN or 0
            is_finite = as_numbers(self.ends[0][at]).isfinite() & as_numbers(self.ends[1][at]).isfinite()
            judged.append(torch.where(is_finite, outputs[at], mine))
        names = [self._names[at] for at in is_high]

        def run(inputs: Sequence[Tensor]) -> list[Tensor]:
            return chosen(*(end(inputs) for end in self._at_the_ends))

        return Expectation(run, self._inputs, names, own, self._gradients).judge(judged, precision)

    def _distance(self, output: Tensor, at: int, candidates: Sequence[list[Sequence[Tensor]]], end: int) -> Tensor:
        """From one end, in a unit that makes the rounding errors of different results alike."""
        low, high = (as_numbers(own[at]).double().nan_to_num(0, 0, 0) for own in self.ends)
        distances = torch.stack([(as_numbers(output) - as_numbers(ends[end][at])).abs() for ends in candidates])
        return (distances.amin(0) / (low.abs() + high.abs())).nan_to_num(0, 0)

    def _has_a_third_outcome(self, at: int, place: tuple[int, ...]) -> bool:
        """Look for one where the element passes from one end to the other."""
        ends, levels = [as_numbers(end[at])[place] for end in self.ends], [0.0, 1.0]
        for _ in range(_BISECTIONS):
            results = attempted(partial(Uniforms(middle := sum(levels) / 2).run, self._run), self._inputs)
            value = as_numbers(results[at])[place] if results else None
            if value is None or not any(took := [bool(_are_same(value, end)) for end in ends]):
                return True
            levels[took.index(True)] = middle
        return False

    def _explained(self, failure: Failure, at: int, output: Tensor) -> Failure:
        low, high = (as_numbers(end[at])[failure.place or ()].item() for end in self.ends)
        if low == high:
            return failure
        other = high if abs(low - (failure.expected or 0)) < abs(high - (failure.expected or 0)) else low
        partners = [self._names[one] for group in self.groups if at in group for one in group if one != at]
        if partners and failure.got is not None and abs(failure.got - other) < abs(high - low) / 16:
            rule = (
                f"{' and '.join(sorted([self._names[at], *partners], key=self._names.index))} come from different draws"
            )
            return failure.but(rule=rule, precision=None, doubt="")
        return failure.but(
            rule=f"{self._names[at]} {IMPOSSIBLE}", details=f"{failure.details}; its other outcome is {other:.9g}"
        )


def _gap(ends: Sequence[Sequence[Tensor]], at: int) -> float:
    low, high = (as_numbers(end[at]).double() for end in ends)
    return float((high - low).abs().nan_to_num(0, 0, 0).mean())


def _shapes(results: Sequence[Tensor] | None) -> list[torch.Size] | None:
    return None if results is None else [result.shape for result in results]


class Supports:
    """The indices that each `multinomial` can give, for the result that holds them."""

    def __init__(self, run: Reference, inputs: Sequence[Tensor], names: Sequence[str], held_to: Precision) -> None:
        self._run, self._inputs, self._names, self._held_to = run, inputs, names, held_to
        self._is_certain, self._selects = False, False

    @cached_property
    def form(self) -> tuple[int, bool] | None:
        """The position of that result, and whether its indices were looked up in those of a sort."""
        return self._form(_FEW_RUNS)

    def _recorded(self, mode: Widening | None = None) -> tuple[Categoricals, Sequence[Tensor]]:
        draws = Categoricals()

        def run(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            with draws:
                return self._run(inputs)

        return draws, attempted(partial(mode.run, run) if mode else run, self._inputs) or []

    def _form(self, runs: int) -> tuple[int, bool] | None:
        first, forms = None, [(at, is_sorted) for at in range(len(self._names)) for is_sorted in (True, False)]
        for _ in range(runs):
            draws, results = self._recorded()
            first = first or draws
            if not (draws.choices and results) or _shapes(draws.probabilities) != _shapes(first.probabilities):
                return None
            if not all(map(torch.equal, draws.probabilities, first.probabilities)):  # they depend on an earlier draw
                return None
            forms = [(at, is_sorted) for at, is_sorted in forms if _gives(draws, is_sorted, results[at])]
            self._selects = draws.selects
        return next(iter(forms), None)

    def _allowed_in(self, mode: Widening | None) -> Tensor | None:
        """For each element of the result, whether it can be each index."""
        assert self.form
        draws, results = self._recorded(mode)
        if not results or not _gives(draws, self.form[1], results[self.form[0]]):
            return None
        tables = _tables(draws, self.form[1])
        width, rows = max(int(table.max()) for table in tables) + 1, []
        for table, chances, choices in zip(tables, draws.probabilities, draws.choices, strict=True):
            allowed = table.new_zeros((len(table), width), dtype=torch.bool).scatter_(1, table, chances > 0)
            rows += [allowed] * bool(choices.numel())
        self._repeats = torch.cat([one.new_full([len(one)], one.shape[1]) for one in draws.choices])
        return torch.cat(rows)

    @cached_property
    def _allowed(self) -> list[Tensor]:
        return [allowed for allowed in [self._allowed_in(None)] if allowed is not None]

    def impossible(self, indices: Tensor) -> Tensor:
        """For the flattened result of each of several calls, the elements that seem so."""
        rows = torch.repeat_interleave(self._repeats) if self._allowed else None
        is_impossible = torch.full_like(indices, rows is not None, dtype=torch.bool)
        for allowed in self._allowed:
            inside = indices.clamp(0, allowed.shape[1] - 1)
            is_impossible &= ~(allowed[rows, inside] & (inside == indices))
        return is_impossible

    def judge(self, outputs: Sequence[Tensor]) -> None:
        if not self.form or not self.impossible(outputs[self.form[0]].flatten().long()).any():
            return
        if not self._is_certain:
            self.form, self._is_certain = self._form(_MANY_RUNS), True
            others = (self._allowed_in(mode()) for mode in valid_modes(self._held_to, 4) if self.form)
            self._allowed += [allowed for allowed in others if allowed is not None]
            self.judge(outputs)
            return
        output, name = outputs[self.form[0]], self._names[self.form[0]]
        indices = output.flatten().long()
        places = (self.impossible(indices) & self._is_no_tie(output)).nonzero().flatten()
        if len(places):
            place, got = tuple(map(int, torch.unravel_index(places[0], output.shape))), int(indices[places[0]])
            details = f"at {list(place)} got {got}, whose probability is 0; {len(places)} of {len(indices)} elements"
            raise WrongResult(
                Failure(Kind.NUMBERS, f"{name} {IMPOSSIBLE}", details, name, place, got, count=len(places))
            )

    def _is_no_tie(self, output: Tensor) -> Tensor:
        """Where the reference ranks values, an index is ruled out only if it points below all that can be drawn."""
        indices, rows = output.flatten().long(), torch.repeat_interleave(self._repeats)
        if not self._selects:
            return torch.ones_like(indices, dtype=torch.bool)
        matrices = [x.double() for x in rows_pointed_into(output, self._inputs) if len(x) == len(self._repeats)]
        margins = [torch.zeros_like(indices, dtype=torch.float64)]
        for x in (x for x in matrices if x.shape[1] >= max(allowed.shape[1] for allowed in self._allowed)):
            lows = [x[:, : one.shape[1]].masked_fill(~one, torch.inf).amin(1) for one in self._allowed]
            inside = indices.clamp(0, x.shape[1] - 1)
            margin = torch.stack(lows).amin(0)[rows] - x[rows, inside]
            margins.append(margin.nan_to_num(0).masked_fill(inside != indices, 1))
        return (torch.stack(margins).amin(0) >= 0) & (torch.stack(margins).amax(0) > 0) | (indices < 0)


def _tables(draws: Categoricals, is_sorted: bool) -> list[Tensor]:
    """For each `multinomial`, the index that each of its places stands for."""
    pairs = zip(draws.probabilities, draws.orders, strict=True)
    return [
        order if is_sorted and order is not None else torch.arange(x.shape[1], device=x.device).expand(x.shape)
        for x, order in pairs
    ]


def _gives(draws: Categoricals, is_sorted: bool, result: Tensor) -> bool:
    if result.is_floating_point() or not (draws.choices and result.numel()):
        return False
    pairs = zip(_tables(draws, is_sorted), draws.choices, strict=True)
    return torch.equal(
        torch.cat([table.gather(1, choices).flatten() for table, choices in pairs]), result.flatten().long()
    )
