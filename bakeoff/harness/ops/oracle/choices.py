"""Which choices are open to a kernel where the reference ranks values that tie, or that rounding can swap."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain

import torch
from torch import Tensor

from bakeoff.harness.common import Failure, Kind
from bakeoff.harness.ops.oracle.bounds import STAGES, attempted
from bakeoff.harness.ops.oracle.noise import Noise
from bakeoff.harness.ops.oracle.precision import Precision
from bakeoff.harness.ops.oracle.selections import INFINITE_KEY, NAN_KEY, Reorder, Selection, Selections
from bakeoff.harness.ops.oracle.tolerance import MARGIN, row_mean
from bakeoff.harness.ops.oracle.widening import Reference, Widening

# How each key is pushed in a reordered run: across the edge of what is returned, past a neighbour, or at random.
_PUSHES = ("edge", "even", "odd", "random 1", "random 2", "random 3")


class Choices:
    """The reference, with some of its selections made as `given`."""

    def __init__(
        self, run: Reference, inputs: Sequence[Tensor], precision: Precision, given: Mapping[int, Tensor] = {}
    ) -> None:
        self._run, self._inputs, self._precision, self._given = run, inputs, precision, given
        self.selections = Selections(given)
        self.exact = Widening(precision.dtype).run(self.selections.around(run), inputs)
        self._made = self.selections.made
        self._spreads = [torch.zeros_like(one.keys) for one in self._made]

    def steered(self, reorder: Reorder = lambda number, selection: None) -> Reference:
        return Selections(self._given, reorder).around(self._run)

    def invalid(self) -> Failure | None:
        """Why no valid run could make the given selections, if none could."""
        failure = self._first_invalid()
        for _ in chain(self._rounded(), self._reordered()) if failure and failure.kind == Kind.NUMBERS else ():
            if not (failure := self._first_invalid()):
                break
        return failure

    @cached_property
    def other_results(self) -> list[Sequence[Tensor]]:
        """Of float64 runs that make the selections which are not given in other valid ways."""
        if len(self._given) == len(self._made):
            return []
        list(self._rounded())
        return list(self._reordered())

    def _rounded(self) -> Iterator[None]:
        """Each step learns more of how far rounding moves the keys."""
        for recipe in [None, *(recipe for stage in STAGES[:3] for recipe in stage)]:
            selections = Selections(self._given)
            run = selections.around(self._run)
            attempted(partial(Noise(self._precision, recipe).run, run) if recipe else run, self._inputs)
            self._widen(selections.made)
            yield

    def _reordered(self) -> Iterator[Sequence[Tensor]]:
        """One selection's outcome may change the keys of the next, so these runs widen too."""
        widths = list(map(_width, self._spreads))
        for push in _PUSHES if len(self._given) < len(self._made) else ():
            selections = Selections(self._given, partial(_pushed, widths, push))
            results = attempted(
                partial(Widening(self._precision.dtype).run, selections.around(self._run)), self._inputs
            )
            self._widen(selections.made)
            if results is not None:
                yield results

    def _widen(self, others: Sequence[Selection]) -> None:
        """Noise that turns a key into NaN has left the function's domain, as no valid run does."""
        for spread, exact, other in zip(self._spreads, self._made, others, strict=False):
            if other.keys.shape == exact.keys.shape:
                distance = (other.keys - exact.keys).abs_().masked_fill_(other.keys.abs() == NAN_KEY, 0)
                torch.maximum(spread, distance, out=spread)

    def _first_invalid(self) -> Failure | None:
        numbers = (number for number in self._given if number < len(self._made))
        return next(filter(None, (_invalid(self._made[n], _width(self._spreads[n])) for n in numbers)), None)


def ties_by_index(descending: bool, number: int, selection: Selection) -> Tensor | None:
    """A `Reorder`, for the two ways in which most kernels break ties."""
    keys = selection.keys.flip(-1) if descending else selection.keys
    ranking = keys.argsort(dim=-1, descending=True, stable=True)
    return None if selection.is_stable else keys.shape[-1] - 1 - ranking if descending else ranking


def _width(spread: Tensor) -> Tensor:
    return MARGIN * (spread + row_mean(spread.masked_fill(spread > INFINITE_KEY / 2, 0)))


def _pushed(widths: Sequence[Tensor], push: str, number: int, selection: Selection) -> Tensor | None:
    keys = selection.keys
    if number >= len(widths) or widths[number].shape != keys.shape:
        return None
    rank = keys.argsort(dim=-1, descending=True, stable=True).argsort(-1)
    if push.startswith("random"):
        generator = torch.Generator(keys.device).manual_seed(_PUSHES.index(push))
        direction = torch.empty_like(keys).uniform_(-1, 1, generator=generator)
    else:
        direction = 2.0 * (rank >= selection.places.stop if push == "edge" else rank % 2 == (push == "odd")) - 1
    ties = (direction * (not selection.is_stable)).argsort(dim=-1, descending=True, stable=True)
    pushed = (keys + widths[number] * direction).gather(-1, ties)
    return ties.gather(-1, pushed.argsort(dim=-1, descending=True, stable=True))


def _invalid(selection: Selection, width: Tensor) -> Failure | None:
    """The chosen indices are valid if keys within `width` of the exact ones can rank them so."""
    chosen, n = selection.chosen, selection.keys.shape[-1]
    in_order = chosen.sort(-1).values
    if (chosen >= n).any():
        return Failure(Kind.CONTRACT, "an index is out of range", f"{_row(chosen >= n)[0]} has {n} elements")
    if (is_repeated := (in_order.diff() == 0) & (in_order[..., 1:] >= 0)).any():
        words, place = _row(is_repeated)
        return Failure(Kind.CONTRACT, "an index is repeated", f"{words} has {int(in_order[place])} twice")
    ranking = selection.ranking()
    keys, width = selection.keys.gather(-1, ranking), width.gather(-1, ranking)
    ceiling, setter = (keys + width).cummin(-1)
    is_late = keys - width > ceiling
    if is_late.any():
        words, place = _row(is_late)
        early = (*place[:-1], int(setter[place]))
        gap = float(keys[place] - keys[early])
        by = "an infinite difference" if gap > INFINITE_KEY / 2 else f"a difference of {gap:.3g}"
        details = f"{words} puts index {int(ranking[early])} before {int(ranking[place])}, despite {by}"
        return Failure(Kind.NUMBERS, "an index is not the one to choose", details, count=int(is_late.any(-1).sum()))
    is_unstable = (keys.diff() == 0) & (width[..., 1:] + width[..., :-1] == 0) & (ranking.diff() < 0)
    if selection.is_stable and is_unstable.any():
        words, place = _row(is_unstable)
        details = f"{words} has index {int(ranking[place])}, and the reference takes the first of equal values"
        return Failure(Kind.NUMBERS, "an index is not the one to choose", details)
    return None


def _row(is_wrong: Tensor) -> tuple[str, tuple[int, ...]]:
    """The row of the first wrong element in words, and that element's place."""
    place = tuple(is_wrong.nonzero()[0].tolist())
    return f"row {list(place[:-1])}" if place[:-1] else "the row", place
