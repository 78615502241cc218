"""One variant's samples of one case: what data each sees, which are kept, and when there are enough."""

import gc
import itertools
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.judge import Returned
from bakeoff.harness.measure.timing.datasets import Datasets
from bakeoff.harness.measure.timing.disturbance import Conditions, monitor_of
from bakeoff.harness.measure.timing.statistics import MedianEstimate, estimate, is_too_wide
from bakeoff.harness.measure.timing.timers import TIMER_CLASSES
from bakeoff.harness.ops.arguments import Arguments, Call

# Six samples are the fewest that give a 95% interval; a few more keep one outlier from ending it early.
_ENOUGH_SAMPLES = 9
_FEWEST_SAMPLES = 6
_MOST_SAMPLES = 200
# A variant that has taken this long already stops at three samples.
_SLOW_SECONDS, _FEWEST_WHEN_SLOW = 0.5, 3
# A turn takes about this share of a variant's budget, so that variants do interleave.
_TURN_SHARE, _LONGEST_TURN = 1 / 5, 25
# Retaking disturbed samples, or narrowing a noisy interval, may stretch the budget this many times.
_RETAKING = 2
# A variant that is this many times slower on data that it has not seen is timed on such data.
_FAMILIARITY = 1.5


class Sample(NamedTuple):
    microseconds: float
    data: Arguments
    returned: Returned


class Sampler:
    """`fastest` is the sample whose outputs are checked: if any call skipped its work, that one did."""

    def __init__(self, call: Call, datasets: Datasets, timer: str, device: Device, effort: float) -> None:
        self._datasets, self._device, self._effort = datasets, device, effort
        self.timer = TIMER_CLASSES[timer](call.run, device, self._load, call.forward)
        self.timer.after = self._take
        self.call = replace(call, run=self.timer.call, forward=self.timer.forward)  # as the timer makes it
        self.fastest: Sample | None = None
        self.remarks: dict[str, str] = {}
        self.note = ""
        self._times_the_host = timer == "wall"
        self._rotation = itertools.cycle([*datasets.rotated[1:], datasets.inputs])
        self._data = datasets.inputs
        self._chosen: Arguments | None = None
        self._clean: list[float] = []
        self._disturbed: list[float] = []
        self._clocks: list[int] = []
        self._conditions, self._mark = Conditions(), 0.0
        self._seconds = 0.0

    @property
    def samples(self) -> list[float]:
        """The samples that count. Disturbed ones count only if too few would be left without them."""
        return self._clean if len(self._clean) >= self._fewest else self._clean + self._disturbed

    @property
    def estimate(self) -> MedianEstimate:
        return estimate(self.samples)

    @property
    def is_noisy(self) -> bool:
        return len(self.samples) > len(self._clean) or is_too_wide(*self.estimate)

    @property
    def clock_mhz(self) -> int | None:
        return min(self._clocks, default=None)

    @property
    def has_an_interval(self) -> bool:
        return len(self._clean) >= self._fewest

    @property
    def has_enough(self) -> bool:
        taken, budget = len(self._clean) + len(self._disturbed), self.timer.budget_seconds * self._effort
        if not self.has_an_interval:
            return taken >= _MOST_SAMPLES or (taken >= self._fewest and self._seconds >= _RETAKING * budget)
        is_precise = len(self._clean) >= _ENOUGH_SAMPLES and self.estimate.spread <= self.timer.precision
        budget *= _RETAKING if self.is_noisy else 1
        return is_precise or self._seconds >= budget or taken >= _MOST_SAMPLES

    def take_turn(self) -> None:
        taken, share = len(self._clean) + len(self._disturbed), self.timer.budget_seconds * self._effort * _TURN_SHARE
        count = max(1, min(round(share * taken / self._seconds), _LONGEST_TURN)) if taken else 1
        self._conditions = monitor_of(self._device).conditions(times_the_host=self._times_the_host)
        self.remarks |= self._conditions.remarks
        self._clocks += filter(None, [self._conditions.gpu.clock_mhz])
        with _no_garbage_collection():
            start = perf_counter()
            self.timer.sample(count)
            self._seconds += perf_counter() - start
        self.timer.result = None

    def sample_on(self, data: Arguments) -> float:
        """Take one more sample, which is not part of the estimate. The outputs are left in `timer.result`."""
        self._chosen = data
        try:
            with _no_garbage_collection():
                return self.timer.sample(1)[0]
        finally:
            self._chosen = None

    def discount_familiar_data(self) -> None:
        """A variant that remembers several answers is fast on every rotated dataset, and so is a branch predictor."""
        if self.sample_on(self._datasets.held_out) <= _FAMILIARITY * self.estimate.median:
            return
        seen, unseen = [], []
        for count in range(1, _FEWEST_SAMPLES + 1):
            data = self._datasets.unseen()
            seen.append(self.sample_on(self._datasets.inputs))
            unseen.append(self.sample_on(data))
            ratio = statistics.median(unseen) / max(statistics.median(seen), self.estimate.median)
            if count > 1 and ratio <= _FAMILIARITY:
                return
        self._clean, self._disturbed = unseen, []
        self.note = f"timed on new data in every call: it is {ratio:.1f}x faster on data that it has seen before"

    @property
    def _fewest(self) -> int:
        return _FEWEST_WHEN_SLOW if self._seconds > _SLOW_SECONDS * self._effort else _FEWEST_SAMPLES

    def _load(self, timed: bool) -> None:
        """No two calls in a row get the same data. In-place tensors are restored with the rest."""
        if timed and self._chosen:
            self._data = self._chosen
        else:
            self._data = next(data for data in self._rotation if data is not self._chosen)
        self._datasets.inputs.overwrite(self._data)
        self._mark = self._conditions.mark()

    def _take(self, microseconds: float) -> None:
        if self._chosen:
            return
        (self._disturbed if self._conditions.disturbed(microseconds, self._mark) else self._clean).append(microseconds)
        if self.fastest is None or microseconds < self.fastest.microseconds:
            self.fastest = None  # frees its memory first
            self.fastest = Sample(microseconds, self._data, Returned(self.timer.result, self.call, self._device))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
