"""What a worker does on request."""

import dataclasses
import faulthandler
import gc
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bakeoff.harness.checks.failures import WorkerUnusable, classify
from bakeoff.harness.checks.trials import SanitizedTrialRun, TrialRun
from bakeoff.harness.core import BASELINE, REGISTRY, Case, InvalidArgument, Status, Variant, clock, off_the_clock
from bakeoff.harness.core.errors import TOO_LARGE_TO_JUDGE, Unsupported
from bakeoff.harness.core.internals import writes_to
from bakeoff.harness.core.ops import ReferenceOp
from bakeoff.harness.core.plugins import load_plugins
from bakeoff.harness.core.trial import Trial
from bakeoff.harness.inputs import Call
from bakeoff.harness.inputs.named import build_tensors
from bakeoff.harness.kernelbench import questions as kernelbench_questions
from bakeoff.harness.machine import Device
from bakeoff.harness.machine.environment import describe
from bakeoff.harness.machine.memory import limit_memory
from bakeoff.harness.reference.arguments import arguments_for
from bakeoff.harness.reference.growth import growth
from bakeoff.harness.rules.limits import trace_limits
from bakeoff.harness.timing.clocks import remember_clocks, require_own_clocks, restore_clocks
from bakeoff.harness.timing.datasets import Datasets
from bakeoff.harness.timing.disturbance import monitor_of
from bakeoff.harness.timing.floor import Floor
from bakeoff.harness.timing.measurement import Measurement
from bakeoff.harness.timing.streams import settle_on_a_quick_stream
from bakeoff.harness.timing.timers import TIMER_CLASSES, WallTimer, choose_timer
from bakeoff.harness.timing.tracing import run_for_ncu, write_trace
from bakeoff.harness.trace_json import questions as trace_json_questions
from bakeoff.harness.worker import carrier
from bakeoff.harness.worker.channel import Channel, Message
from bakeoff.harness.worker.compilers import watch_compilers
from bakeoff.harness.worker.dependencies import Dependencies


def serve(channel: Channel) -> None:
    """Answer requests until the parent hangs up or this process can no longer be trusted."""
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    clock.listeners.append(lambda stopped: channel.send(clock_stopped=stopped))
    jobs = Jobs(channel)
    while True:
        try:
            request = channel.receive()
        except EOFError:
            return
        try:
            channel.send(done=getattr(jobs, request.pop("job"))(**request))
        except InvalidArgument as error:
            jobs.charged = None
            channel.send(refused=str(error))
        except WorkerUnusable as spent:
            channel.send(spent=spent.status, message=spent.message)
            return


_QUESTIONS = {"kernelbench": kernelbench_questions, "trace_json": trace_json_questions}


class Jobs:
    """Each public method is a job. Its arguments and its result are plain data."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.charged: str | None = None
        self._held: dict[Case, Datasets] = {}

    def start(self, device: str | None, threads: int | None, plugins: list[str]) -> None:
        self._device = Device.current = Device(device, threads)
        watch_compilers()
        self._dependencies = Dependencies()
        remember_clocks()
        load_plugins(plugins)
        restore_clocks()
        self._device.keep_settings()
        monitor_of(self._device)  # its first reading of the load
        limit_memory(self._device)

    def carry(self, plugin: str) -> None:
        self._held = {}
        try:
            carrier.unpack(str(Path(plugin).with_suffix(carrier.SUFFIX)))
        except Exception as error:
            raise InvalidArgument(f"what this process has defined fails to load in a worker: {error!r}") from None
        restore_clocks()
        REGISTRY.validate()

    def load(self, plugin: str) -> None:
        load_plugins([plugin])

    def question(self, reader: str, question: str, **arguments: Any) -> Any:
        """Answer a question from the questions.py of a format's reader.

        If it is about a variant that raises, the answer is None.
        """
        ask = partial(getattr(_QUESTIONS[reader], question), **arguments)
        if "variant" in arguments:
            return self._attempt(arguments["variant"], ask)[0]
        try:
            return ask()
        except InvalidArgument:
            raise
        except Exception as error:
            raise WorkerUnusable(*classify(error, self._device)) from None

    def rest(self) -> None:
        self._held = {}
        if not self._device.is_cpu:
            gc.collect()
            torch.accelerator.empty_cache()

    def is_outdated(self) -> bool:
        return self._dependencies.are_outdated()

    def dependencies(self, op: str, variant: str, keys: list[str]) -> dict[str, str]:
        return self._dependencies.now(REGISTRY.variants[op, variant], keys)

    def catalogue(self) -> Message:
        return {
            "environment": describe(self._device),
            "ops": [op.signature.to_data() for op in REGISTRY.ops.values()],
            "variants": [self._describe(variant) for variant in REGISTRY.variants.values()],
        }

    def timer(self, name: str | None) -> str:
        return choose_timer(name, self._device)

    def limits(self, op: str, variant: str) -> Message:
        with self._charge(variant):
            registered, signature = REGISTRY.variants[op, variant], REGISTRY.ops[op].signature
            if set(registered.dtypes or ()) & set(signature.dtypes_on_request):
                signature = signature.with_all_dtypes()
            return trace_limits(registered.supports, signature, registered.dtypes)._asdict()

    def growth(self, op: str, cases: list[Message]) -> list[int | None]:
        registered = REGISTRY.ops[op]
        return [
            growth(registered, Case.from_data(case)) if isinstance(registered, ReferenceOp) else None for case in cases
        ]

    def floor(self) -> Message:
        settle_on_a_quick_stream(self._device)
        return dataclasses.asdict(Floor.measure(self._device))

    def measure(
        self, case: Message, variants: list[str], timer: str, floor: Message, effort: float, seeds: int = 1
    ) -> None:
        """Sends one `result` for each variant."""
        described, self._held = Case.from_data(case), {}

        def report(result: dict[str, Any]) -> None:
            with off_the_clock():
                dependencies = self._dependencies.of(REGISTRY.variants[described.op, result["variant"]])
            self._report(result | {"dependencies": dependencies})

        measurement = Measurement(described, self._device, timer, Floor(**floor), effort, self._charge, report, seeds)
        with self._own_work():
            settle_on_a_quick_stream(self._device)
            measurement.run([REGISTRY.variants[described.op, name] for name in variants])

    def burst(self, case: Message, variant: str, count: int) -> list[float]:
        """A few wall times of a variant that `measure` has checked. The input is kept for the next burst."""
        with self._own_work():
            datasets, call = self._call(case, variant)
            with self._charge(variant):
                samples = WallTimer(call.run, self._device, lambda timed: datasets.load_next(), call.forward).sample(
                    count
                )
                require_own_clocks()
                return samples

    def screen(self, case: Message, variants: list[str], timer: str, count: int) -> None:
        """Sends one `result` for each variant, with `count` times after a first call. Nothing is checked."""
        described = Case.from_data(case)

        def times(name: str) -> list[float]:
            if not REGISTRY.takes(REGISTRY.variants[described.op, name], described):
                raise Unsupported
            call = self._call(case, name)[1]
            call()
            self._device.synchronize()
            return TIMER_CLASSES[timer](call.run, self._device, lambda timed: None, call.forward).sample(count)

        with self._own_work():
            settle_on_a_quick_stream(self._device)
            restore = self._call(case, variants[0])[0].inputs.restore
        for name in variants:
            samples, status, message = self._attempt(name, partial(times, name), restore)
            self._report({"variant": name, "status": status, "message": message, "samples_us": samples or []})

    def trace(self, case: Message, variant: str, path: str) -> None:
        with self._own_work():
            call = self._call(case, variant)[1]
            with self._charge(variant):
                write_trace(call, self._device, "bakeoff call", path)

    def run_for_ncu(self, case: Message, variant: str) -> None:
        with self._own_work():
            call = self._call(case, variant)[1]
            with self._charge(variant):
                run_for_ncu(call, self._device)

    def written(self, case: Message) -> list[str]:
        """The inputs that the reference of this case writes to. If it raises, none."""
        described = Case.from_data(case)
        op = REGISTRY.ops[described.op]
        assert isinstance(op, ReferenceOp)
        with self._own_work():
            tensors = build_tensors(op, described, self._device.torch)
        versions, (positional, keywords) = (
            {name: writes_to(x) for name, x in tensors.items()},
            op.bind(described, tensors),
        )
        self._attempt(BASELINE, partial(op.function, *positional, **keywords))
        return [name for name, x in tensors.items() if writes_to(x) != versions[name]]

    def trial(self, trial: Message, variants: list[str], sanitized: bool, reference_seconds: float = 0) -> None:
        """Sends one `result` for each variant. `reference_seconds` bounds the reference's first run."""
        described, run = Trial.from_data(trial), None
        for name in variants:
            variant = REGISTRY.variants[described.case.op, name]
            supported, status, message = self._attempt(name, partial(REGISTRY.takes, variant, described.case))
            if supported:
                with self._own_work():
                    try:
                        run = run or self._prepared(described, sanitized, reference_seconds)
                    except Unsupported as reason:
                        status, message = Status.UNSUPPORTED, str(reason)
                if run is not None:
                    accuracy, status, message = self._attempt(name, partial(run.run, variant), run.inputs.restore)
                    if accuracy is not None and accuracy.inconclusive:
                        status, message = Status.INCONCLUSIVE, accuracy.note
                    elif accuracy is not None and accuracy.note.startswith(TOO_LARGE_TO_JUDGE):
                        message = accuracy.note
            elif status == Status.OK:
                status, message = Status.UNSUPPORTED, REGISTRY.not_asked_for(variant, described.case)
            self._report({"variant": name, "status": status, "message": message, "calls": run.calls if run else 0})

    def linger(self, seconds: float) -> None:
        """Give what a variant left behind the time to bring this process down."""
        time.sleep(seconds)
        with self._own_work():
            self._device.synchronize()

    def known_fault(self, case: Message, variant: str, message: str) -> str:
        described = Case.from_data(case)
        try:
            return REGISTRY.variants[described.op, variant].known_fault(described, self._device.type, message)
        except Exception as error:
            raise InvalidArgument(f"a known fault of {variant!r} raised {error!r} on {described}") from None

    def _call(self, case: Message, variant: str) -> tuple[Datasets, Call]:
        """A variant's call, on inputs that are kept for the next job on the same case."""
        described = Case.from_data(case)
        if described not in self._held:
            self._held = {}
            inputs = arguments_for(REGISTRY.ops[described.op], described, self._device.torch)
            self._held = {described: Datasets(inputs.protect())}
        datasets = self._held[described]
        return datasets, datasets.inputs.call(REGISTRY.variants[described.op, variant].call)

    def _prepared(self, trial: Trial, sanitized: bool, seconds: float) -> TrialRun:
        if seconds:
            self._channel.send(own_limit=seconds)
        try:
            run = (SanitizedTrialRun if sanitized else TrialRun)(trial, self._device)
            self._device.synchronize()
            return run
        finally:
            if seconds:
                self._channel.send(own_limit=0)

    def _attempt(
        self, name: str, step: Callable[[], Any], after_failure: Callable[[], None] = lambda: None
    ) -> tuple[Any, Status, str]:
        with self._charge(name):
            try:
                return step(), Status.OK, ""
            except BaseException as error:
                outcome = classify(error, self._device)
                after_failure()
                return None, *outcome

    def _describe(self, variant: Variant) -> Message:
        runs_here = variant.runs_on(self._device.type)
        try:
            unavailable = variant.unavailable()
        except Exception as error:
            unavailable = f"its `unavailable` function raised {error!r}"
        return {
            "op": variant.op,
            "name": variant.name,
            "family": variant.family,
            "devices": variant.devices,
            "runs_here": runs_here,
            "unavailable": unavailable,
            "source_hash": variant.source_hash,
            "content_hash": variant.content_hash,
            "op_hash": self._dependencies.op_hash(variant),
            "has_known_faults": bool(variant.known_faults),
            "dtypes": variant.dtypes,
            "precision": variant.precision,
            "accepts": variant.accepts,
        }

    def _report(self, result: dict[str, Any]) -> None:
        self._channel.send(result=result)

    @contextmanager
    def _charge(self, name: str) -> Iterator[None]:
        """Tell the parent whose turn it is.

        An exception does not undo that, so the parent blames this variant if the worker is lost.
        """
        outer, self.charged = self.charged, name
        self._device.reset_settings()
        self._channel.send(charge=name)
        yield
        self.charged = outer
        self._channel.send(charge=outer)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        """A failure outside every variant's turn: building the input, or the op's own code."""
        try:
            yield
        except Exception as error:
            raise WorkerUnusable(*classify(error, self._device)) from None
