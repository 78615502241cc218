"""Takes a failing trial to the exact edge of the failure.

Hypothesis shrinks the draws behind a trial, and so stops at 4096 for a fault that starts at 3000. The space's moves
work on the trial itself, which also suits one that Hypothesis never drew, such as a replayed history.
"""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any

from bakeoff.harness.fuzz.spaces import Space
from bakeoff.harness.ops import Case, Trial


class Reducer:
    def __init__(
        self, space: Space, variant: str, trial: Trial, fails: Callable[[Trial], bool], deadline: float
    ) -> None:
        self.space, self.variant, self.trial, self._fails, self.deadline = space, variant, trial, fails, deadline
        self._at = -1  # the case in hand: the trial's own for -1, and else one of those before it
        self._passed: set[Trial] = set()

    def reduce(self) -> Trial:
        previous = None
        while previous != self.trial and time.monotonic() < self.deadline:
            previous = self.trial
            self._drop_calls()
            for at in range(-1, len(self.trial.before) if len(self.trial.before) < 3 else 0):
                self._at = at
                self.space.shrink(self, self.variant)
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

    def _adopt(self, trial: Trial) -> bool:
        if trial == self.trial or trial in self._passed or time.monotonic() > self.deadline:
            return False
        if self._fails(trial):
            self.trial = trial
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
