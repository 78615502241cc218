"""One case, several variants: check, warm up, sample in shuffled rounds, check again."""

import gc
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bakeoff.harness.checks.audit import audit, second_inputs
from bakeoff.harness.checks.failures import classify
from bakeoff.harness.checks.judge import Outputs, Returned, checks_gradients, require_same_bits, require_unchanged
from bakeoff.harness.core import BASELINE, REGISTRY, Case, DType, Status, Variant, WrongResult, off_the_clock
from bakeoff.harness.core.case import inputs_of
from bakeoff.harness.core.errors import Unsupported
from bakeoff.harness.core.ops import Accuracy, Op
from bakeoff.harness.inputs import Call
from bakeoff.harness.inputs.arguments import Work
from bakeoff.harness.machine import Device
from bakeoff.harness.machine.memory import peak_bytes
from bakeoff.harness.reference.arguments import arguments_for
from bakeoff.harness.timing.floor import Floor
from bakeoff.harness.timing.statistics import estimate
from bakeoff.harness.timing.timers import TIMER_CLASSES, Timer

# Six samples are the fewest that give a 95% interval; a few more keep one outlier from ending it early.
_ENOUGH_SAMPLES = 9
_FEWEST_SAMPLES = 6
_MOST_SAMPLES = 200
# A variant that has taken this long already stops at three samples.
_SLOW_SECONDS, _FEWEST_WHEN_SLOW = 0.5, 3
# A variant this many times slower than the best needs no tight interval. The baseline always does.
_HOPELESS = 5
# A turn takes about this share of a variant's budget, so that variants do interleave.
_TURN_SHARE, _LONGEST_TURN = 1 / 8, 25


@dataclass
class _Entrant:
    variant: Variant
    call: Call  # as the timer makes it
    timer: Timer
    first: Outputs
    accuracy: Accuracy
    peak_bytes: int
    samples: list[float] = field(default_factory=list)
    seconds: float = 0


@dataclass
class Measurement:
    """`charge(name)` blames what happens inside on a variant. `report` gets each variant's one result."""

    case: Case
    device: Device
    timer: str
    floor: Floor
    effort: float  # scales the time allowed for sampling
    charge: Callable[[str], AbstractContextManager[None]]
    report: Callable[[dict[str, Any]], None]
    _entrants: list[_Entrant] = field(default_factory=list)
    _best_us: float = float("inf")

    def run(self, variants: Sequence[Variant]) -> None:
        supported = [variant for variant in variants if self._supports(variant)]
        if not supported:
            return
        self.op = REGISTRY.ops[self.case.op]
        try:
            self.inputs = arguments_for(self.op, self.case, self.device.torch).protect()
            self.second = second_inputs(self.inputs)
        except Unsupported as reason:
            for variant in supported:
                self._finish(variant, Status.UNSUPPORTED, str(reason))
            return
        for variant in supported:
            with self._turn_of(variant):
                self._admit(variant)
        order = random.Random(self.case.key)
        while self._entrants:
            for entrant in order.sample(self._entrants, len(self._entrants)):
                self._entrants.remove(entrant)
                with self._turn_of(entrant.variant):
                    self._take_turn(entrant)

    def _supports(self, variant: Variant) -> bool:
        with self._turn_of(variant, has_input=False):
            if variant.takes(self.case):
                return True
            self._finish(variant, Status.UNSUPPORTED)
        return False

    def _admit(self, variant: Variant) -> None:
        call = self.inputs.call(variant.call, variant.precision)
        first = self._checked(call)
        kept, accuracy = first.snapshot if self.op.deterministic else (), first.accuracy
        del first
        if checks_gradients(variant, self.inputs):
            self._checked(self.inputs.call(variant.call, variant.precision, backward=True))
        self.device.reset_threads()
        with self.charge(variant.name):  # restarts the clock
            call.prepare()
            peak = peak_bytes(self.device, call.run)
            self.device.synchronize()
        require_unchanged(self.inputs)
        timer = TIMER_CLASSES[self.timer](call.run, self.device, call.before)
        timed = replace(call, run=timer.call, before=timer.before)
        self._entrants.append(_Entrant(variant, timed, timer, kept, accuracy, peak))

    def _checked(self, call: Call) -> Returned:
        self.device.synchronize()
        returned = Returned(call(), call, self.device)
        require_unchanged(self.inputs)
        returned.verify(self.inputs)
        return returned

    def _take_turn(self, entrant: _Entrant) -> None:
        timer, samples = entrant.timer, entrant.samples
        fitting = timer.budget_seconds * self.effort * _TURN_SHARE * len(samples) / entrant.seconds if samples else 1
        with _no_garbage_collection():
            start = time.perf_counter()
            samples += timer.sample(max(1, min(round(fitting), _LONGEST_TURN)))
            entrant.seconds += time.perf_counter() - start
        last = Returned(timer.result, entrant.call, self.device) if self._has_enough(entrant) else None
        timer.result = None
        require_unchanged(self.inputs)
        if last is None:
            self._entrants.append(entrant)
        else:
            self._conclude(entrant, last)

    def _has_enough(self, entrant: _Entrant) -> bool:
        count, timer = len(entrant.samples), entrant.timer
        if count < (_FEWEST_WHEN_SLOW if entrant.seconds > _SLOW_SECONDS * self.effort else _FEWEST_SAMPLES):
            return False
        found = estimate(entrant.samples)
        self._best_us = min(self._best_us, found.high)
        return (
            (count >= _ENOUGH_SAMPLES and found.spread <= timer.precision)
            or (found.low > _HOPELESS * self._best_us and entrant.variant.name != BASELINE)
            or entrant.seconds >= timer.budget_seconds * self.effort
            or count >= _MOST_SAMPLES
        )

    def _conclude(self, entrant: _Entrant, last: Returned) -> None:
        try:
            last.verify(self.inputs)
        except WrongResult as error:
            raise WrongResult(f"{error} (in a timed call; the first call was right)") from None
        require_same_bits(self.inputs, entrant.first, last)
        audit(entrant.call, self.inputs, self.second, self.device, entrant.timer.hold_us)

        found, work, accuracy = estimate(entrant.samples), self._work, entrant.accuracy
        # What a reference must read is an estimate, and a view needs no read.
        if isinstance(self.op, Op) and not any(map(self.inputs.shares_memory_with, last.live)):
            self.floor.require_possible(found.median, work.bytes_read, self.device, cold=self.timer == "cold")
        moved, precision = work.bytes_read + work.bytes_written, entrant.variant.precision
        with off_the_clock():
            floor_us = self.floor.least_us(moved, work.flops, _product_dtype(self.case), precision, self.device)
        self._finish(
            entrant.variant,
            Status.INCONCLUSIVE if accuracy.inconclusive else Status.OK,
            "; ".join(filter(None, [accuracy.note, entrant.timer.note])),
            time_us=found.median,
            low_us=found.low,
            high_us=found.high,
            host_us=estimate(entrant.timer.host_samples).median if self.timer == "cold" else None,
            samples_us=[round(sample, 3) for sample in entrant.samples],
            floor_us=floor_us,
            bytes_moved=moved,
            flops=work.flops or None,
            error_ulps=accuracy.error_ulps,
            unjudged=None if isinstance(self.op, Op) else accuracy.unjudged,
            peak_bytes=entrant.peak_bytes,
            checksum=self._checksum,
        )

    @cached_property
    def _work(self) -> Work:
        with off_the_clock():
            return self.inputs.work()

    @cached_property
    def _checksum(self) -> str:
        return self.inputs.checksum()

    @contextmanager
    def _turn_of(self, variant: Variant, *, has_input: bool = True) -> Iterator[None]:
        """A failure inside becomes the variant's result, and leaves the input whole for the others."""
        with self.charge(variant.name):
            try:
                yield
            except BaseException as error:
                self._finish(variant, *classify(error, self.device))
                if has_input:
                    self.inputs.restore()

    def _finish(self, variant: Variant, status: Status, message: str = "", **figures: Any) -> None:
        with off_the_clock():
            identity = {"variant": variant.name, "source_hash": variant.source_hash, "precision": variant.precision}
        self.report(identity | {"status": status, "message": message} | figures)


def _product_dtype(case: Case) -> DType:
    """The dtype whose peak bounds the FLOPs: that of the narrowest matrix, as in a product of float8 operands."""
    matrices = (x.dtype for x in inputs_of(case).values() if len(x.shape) > 1 and x.dtype != DType.BOOL)
    narrow = (dtype for dtype in matrices if dtype.is_floating_point or dtype == DType.INT8)
    return min([case.dtype, *narrow], key=lambda dtype: dtype.itemsize)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
