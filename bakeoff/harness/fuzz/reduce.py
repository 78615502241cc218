"""Takes a failing trial to the exact edge of the failure.

Hypothesis shrinks the draws behind a trial, and so stops at 4096 for a fault that starts at 3000. The moves here
work on the trial itself, which also suits one that Hypothesis never drew, such as a replayed history.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from bakeoff.harness.fuzz.cases import tensors
from bakeoff.harness.fuzz.cases.compiled import sizes_like
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.ops import Case, Trial, setting_of, values_of


class Reducer:
    """`foresee` is told, each time that the trial has shrunk, which trials follow as long as they all pass."""

    def __init__(
        self,
        space: Space,
        variant: str | None,
        trial: Trial,
        fails: Callable[[Trial], bool],
        has_time: Callable[[], bool],
        foresee: Callable[[Iterator[Trial]], None] = lambda trials: None,
    ) -> None:
        self.space, self.variant, self.trial = space, variant, trial
        self._fails, self._has_time, self._foresee = fails, has_time, foresee
        self._at = -1  # the case in hand: the trial's own for -1, and else one of those before it
        self._passed: set[Trial] = set()

    def reduce(self) -> Trial:
        previous = None
        self._foresee(self._coming())
        self._within_the_compiled_kernel()
        while previous != self.trial and self._has_time():
            previous = self.trial
            self._drop_calls()
            for at in range(-1, len(self.trial.before) if len(self.trial.before) < 3 else 0):
                self._at = at
                self._plainer_settings()
                self._fewer_axes()
                self._smaller_sizes()
                self.change({"seed": 0})
        return self.trial

    @property
    def case(self) -> Case:
        return self.trial.before[self._at] if self._at >= 0 else self.trial.case

    def change(self, changes: Mapping[str, Any]) -> bool:
        case = self.space.changed(self.case, changes)
        if case is None:
            return False
        before = tuple(case if at == self._at else other for at, other in enumerate(self.trial.before))
        own = self.trial.case if self._at >= 0 else case
        return self._adopt(dataclasses.replace(self.trial, case=own, before=before))

    def _coming(self) -> Iterator[Trial]:
        tried: list[Trial] = []

        def note(trial: Trial) -> bool:
            tried.append(trial)
            return False

        Reducer(self.space, self.variant, self.trial, note, self._has_time).reduce()
        yield from (trial for trial in tried if trial not in self._passed)

    def _within_the_compiled_kernel(self) -> None:
        """These moves cost no compile, so they come first."""
        for name in self.space.op.tensor_names:
            self.change({f"values.{name}": self.space.defaults[f"values.{name}"]})
        sizer = self.space.sizer_for(self.case, self.variant)
        for name in sizer.free:
            values = sizer.fixed.values(self.case)
            self.change(sizer.fixed.keys(values | {name: sizes_like(values[name])[0]}))

    def _plainer_settings(self) -> None:
        defaults = self.space.defaults
        if not self.change(defaults):
            # The tensors first: a plain dtype or argument may fail only with unusual values, and so keep them.
            for key in reversed(defaults):
                self.change({key: defaults[key]})
        for name in self.space.op.tensor_names:
            for key, plainer in (("layout", tensors.plainer_layouts), ("values", tensors.plainer_values)):
                any(self.change({f"{key}.{name}": word}) for word in plainer(setting_of(self.case, key, name)))

    def _fewer_axes(self) -> None:
        """An axis goes outright, or is folded into its neighbour. Then the later variadic axes join the first."""
        op = self.space.op

        def adopt(**axes: tuple[int, ...]) -> bool:
            return self.change(op.as_keys(values_of(self.case) | axes))

        for name in op.variadic:
            for at in reversed(range(len(getattr(self.case, name)))):
                axes = getattr(self.case, name)
                if not adopt(**{name: axes[:at] + axes[at + 1 :]}) and at:
                    adopt(**{name: (*axes[: at - 1], axes[at - 1] * axes[at], *axes[at + 1 :])})
        for name in op.variadic[1:]:
            adopt(**{op.variadic[0]: getattr(self.case, op.variadic[0]) + getattr(self.case, name), name: ()})

    def _smaller_sizes(self) -> None:
        """The largest first, since that makes every later attempt cheaper. Equal sizes may have to stay equal."""
        sizer = self.space.sizer_for(self.case, self.variant)

        def sizes() -> dict[str, int]:
            return {name: size for name, size in sizer.fixed.values(self.case).items() if name in sizer.free}

        def lower(names: list[str], size: int) -> bool:
            """Bring sizes down to at most `size`. Others come down too, if a constraint needs that."""
            target = sizer.fixed.values(self.case) | {name: min(size, sizes()[name]) for name in names}
            bounds = {name: (min(1, target[name]), target[name]) for name in sizer.free}
            found = sizer.nearest(target, free=names, bounds=bounds) or sizer.nearest(target, bounds=bounds)
            return found is not None and self.change(sizer.fixed.keys(found))

        for name in sorted(sizer.free, key=sizes().__getitem__, reverse=True):
            _descend(sizes()[name], partial(lower, [name]))
            if len(equal := [other for other, size in sizes().items() if size == sizes()[name]]) > 1:
                _descend(sizes()[name], partial(lower, equal))

    def _adopt(self, trial: Trial) -> bool:
        if trial == self.trial or trial in self._passed or not self._has_time():
            return False
        if self._fails(trial):
            self.trial = trial
            self._foresee(self._coming())
        else:
            self._passed.add(trial)
        return self.trial == trial

    def _drop_calls(self) -> None:
        replace = dataclasses.replace
        self._adopt(replace(self.trial, swap=False))
        self._adopt(replace(self.trial, before=()))
        chunk = len(self.trial.before) // 2
        while chunk:
            for start in reversed(range(0, len(self.trial.before), chunk)):
                before = self.trial.before
                self._adopt(replace(self.trial, before=before[:start] + before[start + chunk :]))
            chunk = min(chunk, len(self.trial.before)) // 2
        if len(self.trial.before) == 1:  # it may be the earlier call that fails
            self._adopt(replace(self.trial, case=self.trial.before[0], before=()))


def _descend(size: int, adopt: Callable[[int], bool]) -> None:
    """Find a small size that still fails. Passing sizes are tried first: a failure may cost a worker."""
    powers = (2**power + step for power in range(size.bit_length()) for step in (0, 1, -1))
    # Dropping leading bits keeps the remainder, on which tails depend.
    remainders = (size % 2**power + 2**power for power in range(size.bit_length()))
    passing = 0
    for smaller in sorted(candidate for candidate in {*powers, *remainders} if 0 < candidate < size):
        if adopt(smaller):
            size = smaller
            break
        passing = smaller
    while size - passing > 1:
        middle = (size + passing) // 2
        size, passing = (middle, passing) if adopt(middle) else (size, middle)
