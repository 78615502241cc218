"""Finishes what Hypothesis began: takes a failing trial to the exact edge of the failure.

Hypothesis shrinks the draws behind a trial, and so stops at 4096 for a fault that starts at 3000. These moves
work on the trial itself, which also suits one that was never drawn, such as a replayed history.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

from bakeoff.harness.core import Case, InvalidArgument, Signature
from bakeoff.harness.core.trial import Trial


class Reducer:
    def __init__(self, op: Signature, trial: Trial, fails: Callable[[Trial], bool], deadline: float) -> None:
        self.op, self.trial, self._fails, self.deadline = op, trial, fails, deadline
        self._passed: set[Trial] = set()

    def reduce(self) -> Trial:
        previous = None
        while previous != self.trial and time.monotonic() < self.deadline:
            previous = self.trial
            self._drop_calls()
            for at in range(-1, len(self.trial.before) if len(self.trial.before) < 3 else 0):
                self._simplify(at)
                self._shrink_sizes(at)
        return self.trial

    def _adopt(self, trial: Trial) -> bool:
        if trial == self.trial or trial in self._passed or time.monotonic() > self.deadline:
            return False
        if self._fails(trial):
            self.trial = trial
        else:
            self._passed.add(trial)
        return self.trial == trial

    def _case(self, at: int) -> Case:
        """The trial's own case for -1, and else one of those before it."""
        return self.trial.before[at] if at >= 0 else self.trial.case

    def _change(self, at: int, **changes: Any) -> bool:
        keys = self._case(at).to_data() | changes
        if -len(keys["shape"]) <= keys["dim"] < len(keys["shape"]):
            n = keys["shape"][keys["dim"]]
            keys |= {arg.name: min(keys[arg.name], arg.most(n)) for arg in self.op.args if arg.is_count}
        try:
            case = self.op.case(keys)
        except InvalidArgument:  # a layout that names an axis which is gone
            return False
        before = tuple(case if number == at else other for number, other in enumerate(self.trial.before))
        return self._adopt(dataclasses.replace(self.trial, case=self.trial.case if at >= 0 else case, before=before))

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

    def _simplify(self, at: int) -> None:
        defaults: dict[str, Any] = {"values": self.op.patterns[0], "dtype": self.op.dtypes[0], "layout": Case.layout}
        defaults |= {arg.name: arg.choices[0] for arg in self.op.args if not arg.is_count}
        if not self._change(at, **defaults):
            for key, default in defaults.items():
                self._change(at, **{key: default})
        for layout in _plainer_layouts(self._case(at).layout):
            if self._change(at, layout=layout):
                break
        for axis in reversed(range(len(self._case(at).shape))):
            case = self._case(at)
            if axis != case.dim:
                self._drop_axis(at, case, axis)
        case = self._case(at)
        self._change(at, shape=[*case.shape[: case.dim], *case.shape[case.dim + 1 :], case.n], dim=-1)

    def _drop_axis(self, at: int, case: Case, axis: int) -> None:
        """Outright, or by folding it into another so that the number of rows stays."""
        shape, dim = [*case.shape[:axis], *case.shape[axis + 1 :]], case.dim - (axis < case.dim)
        other = next((other for other in range(len(shape)) if other != dim), None)
        if not self._change(at, shape=shape, dim=dim) and other is not None:
            shape[other] *= case.shape[axis]
            self._change(at, shape=shape, dim=dim)

    def _shrink_sizes(self, at: int) -> None:
        for axis in range(len(self._case(at).shape)):

            def resize(size: int, axis: int = axis) -> bool:
                shape = self._case(at).shape
                return self._change(at, shape=[*shape[:axis], size, *shape[axis + 1 :]])

            _descend(self._case(at).shape[axis], resize)
        for name in (arg.name for arg in self.op.args if arg.is_count):

            def recount(count: int, name: str = name) -> bool:
                return self._change(at, **{name: count})

            _descend(getattr(self._case(at), name), recount)
        self._change(at, seed=0)


def _plainer_layouts(layout: str) -> Iterator[str]:
    steps = layout.split("+")
    yield from (step for step in steps if len(steps) > 1)
    if layout.startswith("permuted"):
        yield "transposed"
    if not layout.startswith("strides"):
        yield "+".join(step.partition(":")[0] for step in steps)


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
