"""Does the jobs of protocol.py."""

import dataclasses
import faulthandler
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, singledispatchmethod
from pathlib import Path
from typing import TypeVar

from bakeoff.harness.common import Failure, InvalidArgument, Kind, Unsupported, clock, off_the_clock
from bakeoff.harness.common.build_cache import WAIT
from bakeoff.harness.common.internals import writes_to
from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.machine.environment import describe
from bakeoff.harness.common.machine.memory import free_bytes, is_out_of_memory, limit_memory, release_spare_memory
from bakeoff.harness.measure.checks.failures import WorkerUnusable, classify
from bakeoff.harness.measure.checks.judge import checks_gradients
from bakeoff.harness.measure.checks.meaning import meaning_of, small_integers
from bakeoff.harness.measure.checks.trials import SanitizedTrialRun, TrialRun
from bakeoff.harness.measure.timing.clocks import remember_clocks, require_own_clocks, restore_clocks
from bakeoff.harness.measure.timing.datasets import Datasets
from bakeoff.harness.measure.timing.disturbance import monitor_of
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.measure.timing.measurement import Measurement
from bakeoff.harness.measure.timing.streams import settle_on_a_quick_stream
from bakeoff.harness.measure.timing.timers import TIMER_CLASSES, WallTimer, choose_timer
from bakeoff.harness.measure.timing.tracing import run_for_ncu, write_trace
from bakeoff.harness.ops import BASELINE, REGISTRY, Case, Meaning, Outcome, Result, Variant, pickled_plugin
from bakeoff.harness.ops.arguments import Arguments, Call
from bakeoff.harness.ops.inputs.build import build_inputs
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.ops.reference.growth import growth
from bakeoff.harness.ops.rules.limits import Limits, trace_limits
from bakeoff.harness.workers import protocol
from bakeoff.harness.workers.catalogue import VariantInfo
from bakeoff.harness.workers.channel import Channel, any_of
from bakeoff.harness.workers.child.compilers import lift_recompile_limits, watch_compilers
from bakeoff.harness.workers.child.dependencies import Dependencies
from bakeoff.harness.workers.child.refereeing import Appeals, Referee

T = TypeVar("T")


def serve(channel: Channel) -> None:
    """Answer requests until the parent hangs up or this process can no longer be trusted."""
    faulthandler.enable()
    os.environ[WAIT] = "1"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    clock.listeners.append(lambda is_stopped: channel.send(protocol.Clock(is_stopped, clock.is_in_a_call)))
    jobs = Jobs(channel)
    while True:
        try:
            job = channel.receive(any_of(protocol.Job))
        except EOFError:
            return
        lift_recompile_limits()
        try:
            answer = jobs.do(job)
            if isinstance(job, protocol.Try):  # its layout may span gigabytes, which other processes would lack
                release_spare_memory(jobs.device)
            if not hasattr(job, "variants"):  # or else it has answered for each
                channel.send(protocol.Answer(answer))
            channel.send(protocol.Done())
        except InvalidArgument as error:
            jobs.charged = None
            channel.send(protocol.Refused(str(error)))
        except WorkerUnusable as spent:
            channel.send(protocol.Spent(spent.failure))
            return
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            channel.send(protocol.Spent(Failure(Kind.OUT_OF_MEMORY, str(error).strip().partition("\n")[0])))
            return


def _import_first_from(folders: Sequence[str]) -> None:
    if folders:
        sys.path[:0] = folders
        os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *filter(None, [os.environ.get("PYTHONPATH")])])


class Jobs:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.charged: str | None = None
        self._held: dict[Case, Datasets] = {}

    @singledispatchmethod
    def do(self, job: object) -> object:
        raise NotImplementedError(type(job))

    @do.register
    def _start(self, job: protocol.Start) -> None:
        self.device = Device.current = Device(job.device, job.threads)
        _import_first_from(job.import_path)
        watch_compilers()
        self._dependencies = Dependencies()
        remember_clocks()
        load_plugins(job.plugins)
        restore_clocks()
        self.device.keep_settings()
        monitor_of(self.device)  # its first reading of the load
        limit_memory(self.device)
        self._referee = Referee(self.device)
        Arguments.referee = Appeals(self._channel, self.device) if job.is_refereed else None

    @do.register
    def _rule(self, job: protocol.Referee) -> protocol.Ruling:
        with self.own_work():
            return self._referee.rule(job)

    @do.register
    def _list_files(self, job: protocol.ListFiles) -> list[str]:
        return list(map(str, self._dependencies.files()))

    @do.register
    def _load(self, job: protocol.LoadPlugin) -> None:
        load_plugins([job.plugin])

    @do.register
    def _load_pickled(self, job: protocol.LoadPickled) -> None:
        self._held = {}
        try:
            pickled_plugin.unpack(str(Path(job.plugin).with_suffix(pickled_plugin.SUFFIX)))
        except Exception as error:
            raise InvalidArgument(f"what this process has defined fails to load in a worker: {error!r}") from None
        restore_clocks()
        REGISTRY.validate()

    @do.register
    def _describe(self, job: protocol.Describe) -> protocol.Registered:
        ops = [op.signature.to_data() for op in REGISTRY.ops.values()]
        return protocol.Registered(describe(self.device), ops, list(map(self._info, REGISTRY.variants.values())))

    @do.register
    def _rest(self, job: protocol.Rest) -> None:
        self._held = {}
        release_spare_memory(self.device)

    @do.register
    def _linger(self, job: protocol.Linger) -> None:
        time.sleep(job.seconds)
        with self.own_work():
            self.device.synchronize()

    @do.register
    def _is_outdated(self, job: protocol.IsOutdated) -> bool:
        return self._dependencies.are_outdated()

    @do.register
    def _count_free_bytes(self, job: protocol.CountFreeBytes) -> int:
        return free_bytes(self.device)

    @do.register
    def _choose_timer(self, job: protocol.ChooseTimer) -> str:
        return choose_timer(job.name, self.device)

    @do.register
    def _measure_floor(self, job: protocol.MeasureFloor) -> protocol.Floor:
        settle_on_a_quick_stream(self.device)
        return dataclasses.asdict(Floor.measure(self.device))

    @do.register
    def _trace_limits(self, job: protocol.TraceLimits) -> Limits:
        with self._charge(job.variant):
            variant, signature = REGISTRY.variants[job.op, job.variant], REGISTRY.ops[job.op].signature
            if set(variant.dtypes or ()) & set(signature.dtypes_on_request):
                signature = signature.with_all_dtypes()
            return trace_limits(variant.supports, signature, variant.dtypes)

    @do.register
    def _digest_dependencies(self, job: protocol.DigestDependencies) -> dict[str, str]:
        return self._dependencies.now(REGISTRY.variants[job.op, job.variant], job.keys)

    @do.register
    def _find_known_fault(self, job: protocol.FindKnownFault) -> str:
        try:
            return REGISTRY.variants[job.case.op, job.variant].known_fault(job.case, self.device.type, job.message)
        except Exception as error:
            raise InvalidArgument(f"a known fault of {job.variant!r} raised {error!r} on {job.case}") from None

    @do.register
    def _estimate_work(self, job: protocol.EstimateWork) -> int | None:
        with self.own_work():
            return growth(REGISTRY.ops[job.case.op], job.case)

    @do.register
    def _find_written(self, job: protocol.FindWritten) -> list[str]:
        op = REGISTRY.ops[job.case.op]
        assert op.function
        with self.own_work():
            tensors = build_inputs(op, job.case, self.device.torch)
        versions = {name: writes_to(x) for name, x in tensors.items()}
        positional, keywords = op.bind(job.case, tensors)
        self.attempt(BASELINE, partial(op.function, *positional, **keywords))
        return [name for name, x in tensors.items() if writes_to(x) != versions[name]]

    @do.register
    def _measure(self, job: protocol.Measure) -> None:
        variants, self._held = {name: REGISTRY.variants[job.case.op, name] for name in job.variants}, {}

        def report(result: Result) -> None:
            with off_the_clock():
                dependencies = self._dependencies.of(variants[result.variant])
            self._answer(dataclasses.replace(result, dependencies=dependencies))

        how = job.timer, Floor(**job.floor), job.effort, self._charge, report, job.seeds
        with self.own_work():
            settle_on_a_quick_stream(self.device)
            Measurement(job.case, self.device, *how).run(list(variants.values()))

    @do.register
    def _try(self, job: protocol.Try) -> None:
        case, run = job.trial.case, None
        for name in job.variants:
            variant, accuracy = REGISTRY.variants[case.op, name], None
            is_supported, failure = self.attempt(name, partial(REGISTRY.takes, variant, case))
            if is_supported:
                with self.own_work():
                    try:
                        run = run or self._prepared(job)
                    except Unsupported as reason:
                        failure = Failure(reason.kind, details=str(reason))
                if run is not None:
                    accuracy, failure = self.attempt(name, partial(run.run, variant), run.inputs.restore)
                    failure = failure and failure.but(calls=run.calls)
            elif failure is None:
                failure = Failure(Kind.UNSUPPORTED, details=REGISTRY.not_asked_for(variant, case))
            note = "" if accuracy is None else accuracy.note if accuracy.inconclusive else accuracy.caveat
            found = Outcome(name, failure, bool(accuracy and accuracy.inconclusive), note)
            if accuracy and accuracy.unjudged and run:
                found = dataclasses.replace(found, is_partly_unjudged=True, lacks_an_answer=run.inputs.lacks_an_answer)
            self._answer(found)

    @do.register
    def _compile(self, job: protocol.Compile) -> None:
        case, op, variant = job.case, REGISTRY.ops[job.case.op], REGISTRY.variants[job.case.op, job.variant]

        def call() -> None:
            if REGISTRY.takes(variant, case):
                with off_the_clock():
                    inputs = Arguments(op, case, self.device.torch).protect()
                for backward in (None, *[True] * checks_gradients(variant, inputs)):
                    inputs.call(variant.call, variant.concessions, backward=backward)()

        self.attempt(job.variant, call)

    @do.register
    def _ask_reference(self, job: protocol.AskReference) -> Meaning:
        with self.own_work():
            return meaning_of(REGISTRY.ops[job.case.op], job.case, self.device.torch)

    @do.register
    def _show_integers(self, job: protocol.ShowIntegers) -> dict[str, str]:
        with self.own_work():
            return small_integers(REGISTRY.ops[job.case.op], job.case, self.device.torch)

    @do.register
    def _screen(self, job: protocol.Screen) -> None:
        def times(name: str) -> list[float]:
            if not REGISTRY.takes(REGISTRY.variants[job.case.op, name], job.case):
                raise Unsupported
            call = self._call(job.case, name)[1]
            call()
            self.device.synchronize()
            timer = TIMER_CLASSES[job.timer](call.run, self.device, lambda timed: call.restore(), call.forward)
            samples = timer.sample(job.count)
            call.restore()
            return samples

        with self.own_work():
            settle_on_a_quick_stream(self.device)
            restore = self._call(job.case, job.variants[0])[0].inputs.restore
        for name in job.variants:
            samples, failure = self.attempt(name, partial(times, name), restore)
            self._answer(Outcome(name, failure, samples_us=tuple(samples or ())))

    @do.register
    def _burst(self, job: protocol.Burst) -> list[float]:
        with self.own_work():
            datasets, call = self._call(job.case, job.variant)
            with self._charge(job.variant):
                timer = WallTimer(call.run, self.device, lambda timed: datasets.load_next(), call.forward)
                samples = timer.sample(job.count)
                require_own_clocks()
                return samples

    @do.register
    def _write_trace(self, job: protocol.WriteTrace) -> None:
        with self.own_work():
            call = self._call(job.case, job.variant)[1]
            with self._charge(job.variant):
                write_trace(call, self.device, "bakeoff call", job.path, job.is_timed)

    @do.register
    def _run_for_ncu(self, job: protocol.RunForNcu) -> None:
        with self.own_work():
            call = self._call(job.case, job.variant)[1]
            with self._charge(job.variant):
                run_for_ncu(call, self.device)

    def _call(self, case: Case, variant: str) -> tuple[Datasets, Call]:
        """A variant's call, on inputs that are kept for the next job on the same case."""
        if case not in self._held:
            self._held = {}
            inputs = Arguments(REGISTRY.ops[case.op], case, self.device.torch)
            self._held = {case: Datasets(inputs.protect())}
        datasets = self._held[case]
        chosen = REGISTRY.variants[case.op, variant]
        return datasets, datasets.inputs.call(chosen.call, chosen.concessions)

    def _prepared(self, job: protocol.Try) -> TrialRun:
        if job.reference_seconds:
            self._channel.send(protocol.OwnLimit(job.reference_seconds))
        try:
            run = (SanitizedTrialRun if job.is_sanitized else TrialRun)(job.trial, self.device, job.is_a_guess)
            self.device.synchronize()
            return run
        finally:
            if job.reference_seconds:
                self._channel.send(protocol.OwnLimit(0))

    def attempt(
        self, name: str, step: Callable[[], T], after_failure: Callable[[], None] = lambda: None
    ) -> tuple[T | None, Failure | None]:
        with self._charge(name):
            try:
                return step(), None
            except BaseException as error:
                failure = classify(error, self.device)
                after_failure()
                return None, failure

    def _info(self, variant: Variant) -> VariantInfo:
        try:
            unavailable = variant.unavailable()
        except Exception as error:
            unavailable = f"its `unavailable` function raised {error!r}"
        return VariantInfo(
            op=variant.op,
            name=variant.name,
            family=variant.family,
            devices=variant.devices,
            runs_here=variant.runs_on(self.device.type),
            unavailable=str(unavailable) if unavailable else None,
            source_hash=variant.source_hash,
            has_known_faults=bool(variant.known_faults),
            dtypes=variant.dtypes,
            concessions=variant.concessions,
            earlier_hashes=variant.earlier_hashes,
            accepts=variant.accepts,
            op_hash=self._dependencies.op_hash(variant),
            is_built_in=variant.is_built_in,
        )

    def _answer(self, value: object) -> None:
        self._channel.send(protocol.Answer(value))

    @contextmanager
    def _charge(self, name: str) -> Iterator[None]:
        """Tell the parent whose turn it is.

        An exception does not undo that, so the parent blames this variant if the worker is lost.
        """
        outer, self.charged = self.charged, name
        self.device.reset_settings()
        self._channel.send(protocol.Charge(name))
        yield
        self.charged = outer
        self._channel.send(protocol.Charge(outer))

    @contextmanager
    def own_work(self, unless: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """A failure outside every variant's turn: building the input, or the op's own code."""
        try:
            yield
        except Exception as error:
            if isinstance(error, unless):
                raise
            raise WorkerUnusable(classify(error, self.device)) from None
