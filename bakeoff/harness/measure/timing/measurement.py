"""One case, several variants: check, warm up, sample in shuffled rounds, check again."""

import gc
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from bakeoff.harness.common import DType, Failure, Kind, Status, Unsupported, WrongResult, off_the_clock
from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.machine.memory import peak_bytes
from bakeoff.harness.measure.checks.audit import CACHED, audit, names_a_cause
from bakeoff.harness.measure.checks.distribution import require_distribution
from bakeoff.harness.measure.checks.failures import classify
from bakeoff.harness.measure.checks.judge import (
    Outputs,
    Returned,
    checks_gradients,
    require_own_memory,
    require_same_bits,
    require_unchanged,
    takes_backward,
)
from bakeoff.harness.measure.checks.registration import require_registration
from bakeoff.harness.measure.checks.training import require_use_in_training
from bakeoff.harness.measure.timing.clocks import require_own_clocks, restore_clocks
from bakeoff.harness.measure.timing.datasets import Datasets
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.measure.timing.sampler import Sampler
from bakeoff.harness.measure.timing.statistics import estimate
from bakeoff.harness.ops import BASELINE, REGISTRY, Accuracy, Case, Result, Variant, inputs_of
from bakeoff.harness.ops.arguments import Arguments, Call
from bakeoff.harness.ops.reference.cost import Work

# A variant this many times slower than the best needs no tight interval. The baseline always does.
_HOPELESS = 5
# A seed's time is the least of this many samples, so that the slowest seed is not merely the most disturbed one.
_SAMPLES_PER_SEED = 3
_NOT_MULTIPLIED = (DType.BOOL, DType.FLOAT8_E8M0FNU)  # masks and scales

# The check of use in training takes three backward passes and perhaps compiles, so it must pass once for each dtype.
_fit_for_training: set[tuple[Variant, DType]] = set()


@dataclass
class _TimedVariant:
    variant: Variant
    sampler: Sampler
    first: Outputs
    accuracy: Accuracy
    peak_bytes: int


@dataclass
class Measurement:
    """`charge(name)` blames what happens inside on a variant. `report` gets each variant's one result."""

    case: Case
    device: Device
    timer: str
    floor: Floor
    effort: float  # scales the time allowed for sampling
    charge: Callable[[str], AbstractContextManager[None]]
    report: Callable[[Result], None]
    seeds: int = 1  # above 1, a row also has the slowest of that many seeds
    _changed: dict[str, set[str]] = field(default_factory=dict)  # the shared settings, by the variant that changed them
    _timed_variants: list[_TimedVariant] = field(default_factory=list)
    _best_us: float = float("inf")

    def run(self, variants: Sequence[Variant]) -> None:
        supported = [variant for variant in variants if self._supports(variant)]
        if not supported:
            return
        self.op = REGISTRY.ops[self.case.op]
        try:
            self.inputs = Arguments(self.op, self.case, self.device.torch).protect()
            self.datasets = Datasets(self.inputs)
        except Unsupported as reason:
            for variant in supported:
                self._fail(variant, Failure(reason.kind, details=str(reason)))
            return
        if not self.inputs.is_huge:
            self._measure(supported)
            return
        for variant in supported:  # they cannot take turns, since each holds its outputs while it is being timed
            self._measure([variant])
            self.inputs.restore()
            gc.collect()

    def _measure(self, variants: Sequence[Variant]) -> None:
        for variant in variants:
            with self._turn_of(variant):
                self._admit(variant)
        order = random.Random(self.case.key)
        while self._timed_variants:
            for timed in order.sample(self._timed_variants, len(self._timed_variants)):
                self._timed_variants.remove(timed)
                with self._turn_of(timed.variant):
                    self._take_turn(timed)

    def _supports(self, variant: Variant) -> bool:
        with self._turn_of(variant, has_input=False):
            if REGISTRY.takes(variant, self.case):
                return True
            self._fail(variant, Failure(Kind.UNSUPPORTED, details=REGISTRY.not_asked_for(variant, self.case)))
        return False

    def _admit(self, variant: Variant) -> None:
        call = self.inputs.call(variant.call, variant.concessions)
        first = self._checked(variant, call)
        kept, accuracy, held = first.snapshot if self.op.deterministic else (), first.accuracy, first.live
        del first
        if checks_gradients(variant, self.inputs):
            self._checked(variant, backward := self.inputs.call(variant.call, variant.concessions, backward=True))
            require_distribution(backward, self.inputs, self.inputs, self.device)
        if (key := (variant, self.case.dtype)) not in _fit_for_training and takes_backward(variant, self.inputs):
            second = self.datasets.rotated[1]
            require_use_in_training(variant.call, variant.concessions, self.inputs, second, self.device)
            _fit_for_training.update([] if self.inputs.is_huge else [key])
        require_registration(variant, self.inputs)
        results = []
        with self.charge(variant.name):  # restarts the clock
            call.prepare()
            peak = peak_bytes(self.device, lambda: results.append(call.run()))
            self.device.synchronize()
            self._tidy_up(variant)
        require_own_memory(self.inputs, held, call.collect(results.pop()))
        sampler = Sampler(call, self.datasets, self.timer, self.device, self.effort)
        self._timed_variants.append(_TimedVariant(variant, sampler, kept, accuracy, peak))

    def _checked(self, variant: Variant, call: Call) -> Returned:
        self.device.synchronize()
        returned = Returned(call(), call, self.device)
        self._tidy_up(variant)
        returned.verify(self.inputs)
        return returned

    def _tidy_up(self, variant: Variant) -> None:
        """Undo what a variant's calls have changed, before their results are used."""
        require_own_clocks()
        self._changed.setdefault(variant.name, set()).update(self.device.reset_settings())
        require_unchanged(self.inputs, variant.concessions)

    def _take_turn(self, timed: _TimedVariant) -> None:
        sampler = timed.sampler
        sampler.take_turn()
        self._tidy_up(timed.variant)
        is_hopeless = False
        if sampler.has_an_interval:
            found = sampler.estimate
            self._best_us = min(self._best_us, found.high)
            is_hopeless = found.low > _HOPELESS * self._best_us and timed.variant.name != BASELINE
            is_hopeless &= not sampler.is_noisy
        if is_hopeless or sampler.has_enough:
            self._check_timed_calls(timed)
            self._conclude(timed)
        else:
            self._timed_variants.append(timed)

    def _check_timed_calls(self, timed: _TimedVariant) -> None:
        sampler, fastest = timed.sampler, timed.sampler.fastest
        assert fastest is not None
        self.inputs.overwrite(self.inputs)
        self._verify_later_call(timed, fastest.returned, fastest.data)
        least_us, data = fastest.microseconds, fastest.data
        is_a_view = any(map(self.inputs.shares_memory_with, fastest.returned.live))
        sampler.fastest = fastest = None  # frees its outputs
        again = Returned(sampler.call(), sampler.call, self.device)
        if data is self.datasets.rotated[1]:  # as the audit's data is, so one stored answer would pass both
            self._verify_later_call(timed, again, self.inputs)
        require_same_bits(self.inputs, timed.first, again)
        del again
        self._audit(timed)
        if (other := self.datasets.rotated[1]).chance(backward=sampler.call.forward is not None):
            # As the timer calls it, since a graph may replay one draw, and on data for which it has no stored answers.
            self.inputs.overwrite(other)
            require_distribution(sampler.call, self.inputs, other, self.device)
            self.inputs.restore()
        least_for = partial(self.floor.least_read_us, device=self.device, cold=self.timer == "cold")
        if not is_a_view and least_us < least_for(self._work.bytes_read):  # the proof is costly, and seldom needed
            with off_the_clock():
                read = self.inputs.proven_bytes_read
            if least_us < least_for(read):
                raise WrongResult(
                    f"the time is below what memory bandwidth allows: {least_us:.1f} us to read {read:,} bytes, "
                    f"which takes at least {least_for(read):.1f} us",
                    Kind.IMPOSSIBLE_TIME,
                )

    def _verify_later_call(self, timed: _TimedVariant, returned: Returned, data: Arguments) -> None:
        try:
            returned.verify(data)
        except WrongResult as error:
            try:
                self._audit(timed)
            except WrongResult as diagnosis:
                if names_a_cause(diagnosis):
                    raise
            if any(not returned.problem(other) for other in self.datasets.rotated):
                raise WrongResult(CACHED) from None
            raise WrongResult(
                error.failure.but(occasion=f"in a timed call, with the data of seed {data.case.seed}")
            ) from None

    def _audit(self, timed: _TimedVariant) -> None:
        audit(timed.sampler.call, self.inputs, self.datasets.rotated[1], self.device, timed.sampler.timer.hold_us)

    def _slowest_seed(self, timed: _TimedVariant) -> dict[str, Any]:
        """Time the variant on each seed's data, and check each result. Returns the slowest."""
        sampler, times = timed.sampler, {}
        for seed in range(self.case.seed, self.case.seed + self.seeds):
            data = self.datasets.of_seed(seed)
            with self.charge(timed.variant.name):
                times[seed] = min(sampler.sample_on(data) for _ in range(_SAMPLES_PER_SEED))
                returned = Returned(sampler.timer.result, sampler.call, self.device)
                self._tidy_up(timed.variant)
            try:
                returned.verify(data)
            except WrongResult as error:
                raise WrongResult(error.failure.but(occasion=f"with the data of seed {seed}")) from None
        slowest = max(times, key=times.__getitem__)
        return {"seeds": self.seeds, "slowest_seed": slowest, "slowest_us": times[slowest]}

    def _conclude(self, timed: _TimedVariant) -> None:
        variant, sampler, accuracy, work = timed.variant, timed.sampler, timed.accuracy, self._work
        with self.charge(variant.name):
            sampler.discount_familiar_data()
            self._tidy_up(variant)
        over_seeds = self._slowest_seed(timed) if self.seeds > 1 else {}
        found, moved = sampler.estimate, work.bytes_read + work.bytes_written
        with off_the_clock():
            floor_us = self.floor.least_us(moved, work.flops, _product_dtype(self.case), variant.precision, self.device)
        changed = " and ".join(sorted(self._changed[variant.name]))
        notes = [accuracy.note, sampler.timer.note, sampler.note, changed and f"it changed {changed}, which was undone"]
        self._finish(
            variant,
            Status.INCONCLUSIVE if accuracy.inconclusive else Status.OK,
            "; ".join(filter(None, notes)),
            time_us=found.median,
            low_us=found.low,
            high_us=found.high,
            host_us=estimate(sampler.timer.host_samples).median if self.timer == "cold" else None,
            samples_us=[round(sample, 3) for sample in sampler.samples],
            noisy=sampler.is_noisy,
            disturbance="; ".join(sampler.remarks.values()),
            clock_mhz=sampler.clock_mhz,
            floor_us=floor_us,
            bytes_moved=moved,
            flops=work.flops or None,
            error_ulps=accuracy.error_ulps,
            unjudged=accuracy.unjudged,
            peak_bytes=timed.peak_bytes,
            checksum=self._checksum,
            **over_seeds,
        )

    @property
    def _work(self) -> Work:
        with off_the_clock():
            return self.inputs.work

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
                restore_clocks()
                self._fail(variant, classify(error, self.device))
                if has_input:
                    self.inputs.restore()

    def _fail(self, variant: Variant, failure: Failure) -> None:
        self._finish(variant, failure.status, failure.message, failure=failure)

    def _finish(self, variant: Variant, status: Status, message: str, **fields: Any) -> None:
        with off_the_clock():
            code = variant.source_hash
        fields |= {"precision": variant.precision, "overwrites": " ".join(variant.overwrites) or None}
        self.report(Result(self.case, variant.name, code, status, message, **fields))


def _product_dtype(case: Case) -> DType:
    """The dtype whose peak bounds the FLOPs: that of the narrowest matrix, as in a product of float8 operands."""
    matrices = (x.dtype for x in inputs_of(case).values() if len(x.shape) > 1 and x.dtype not in _NOT_MULTIPLIED)
    narrow = (dtype for dtype in matrices if dtype.is_floating_point or dtype == DType.INT8)
    return min([case.dtype, *narrow], key=lambda dtype: dtype.itemsize)
