"""The three timers. Each takes samples of one call, in microseconds."""

import random
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import torch

from bakeoff.harness.common import Failure, InvalidArgument, Kind
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.failures import WorkerUnusable

_FIRST_HOLD_US = 100
# A call that outlasts this hold either syncs or is bound by the host. Its samples count, with a note.
_LONGEST_HOLD_US = 20_000
# Blocks of 512 bytes to 512 KB, which stand in the way of a call's own small allocations.
_SPACERS, _SPACER_POWERS = 4, (9, 19)
# After another variant has run, a call shorter than this is made once more untimed, to warm the caches.
_REWARM_BELOW_US = 5000

Load = Callable[[bool], None]
Step = Callable[[], None]


def _nothing(_: object) -> None:
    pass


class Timer:
    """`call` is what a sample runs. `result` is what the last sampled call returned.

    Outside the time, `load(timed)` puts the data in place before each call, `forward` then runs the forward pass of
    a timed backward pass, and `after` gets each sample.
    """

    # The relative half-width of the median's interval that ends sampling, and the time allowed to get there.
    precision: float
    budget_seconds: float

    def __init__(
        self, call: Callable[[], Any], device: Device, load: Load = _nothing, forward: Step | None = None
    ) -> None:
        self.call, self.device, self.load, self.forward = call, device, load, forward
        self.after: Callable[[float], None] = _nothing
        self.result: Any = None
        self.note = ""
        self.hold_us = 0.0
        self.host_samples: list[float] = []  # what queueing the call took, where the samples leave that out

    def sample(self, count: int) -> list[float]:
        raise NotImplementedError

    def _set_up(self, *, timed: bool = True) -> None:
        self.load(timed)
        if self.forward is not None:
            self.forward()


class WallTimer(Timer):
    """What a Python caller waits for."""

    precision, budget_seconds = 0.015, 0.25
    _last_us = 0.0

    def sample(self, count: int) -> list[float]:
        warm_up = 0 < self._last_us < _REWARM_BELOW_US
        samples = []
        for timed in [False] * warm_up + [True] * count:
            self.result = None
            self._set_up(timed=timed)
            self.device.synchronize()
            start = perf_counter_ns()
            self.result = self.call()
            self.device.synchronize()
            self._last_us = (perf_counter_ns() - start) / 1000
            if timed:
                samples.append(self._last_us)
                self.after(self._last_us)
        return samples


class ColdTimer(Timer):
    """Device time between two events, with the cache flushed and the host's launch cost hidden."""

    precision, budget_seconds = 0.004, 0.012

    def __init__(
        self, call: Callable[[], Any], device: Device, load: Load = _nothing, forward: Step | None = None
    ) -> None:
        super().__init__(call, device, load, forward)
        self.hold_us = _FIRST_HOLD_US
        self._random = random.Random(0)
        self._spacers: list[torch.Tensor] = []

    def prepare(self) -> None:
        self._set_up()
        # Which part of the cache serves a small workspace depends on its address, so each sample gets others.
        self._spacers.clear()
        sizes = (2 ** self._random.uniform(*_SPACER_POWERS) for _ in range(_SPACERS))
        self._spacers += (torch.empty(int(size), dtype=torch.uint8, device=self.device.torch) for size in sizes)
        self.device.flush_cache()

    def sample(self, count: int) -> list[float]:
        samples: list[float] = []
        stream = torch.accelerator.current_stream()
        start, end = (torch.Event(self.device.torch, enable_timing=True) for _ in range(2))
        while len(samples) < count:
            self.result = None
            self.prepare()
            self.device.hold(self.hold_us)
            start.record(stream)
            began = perf_counter_ns()
            self.result = self.call()
            queueing_us = (perf_counter_ns() - began) / 1000
            end.record(stream)
            # Had the device passed `start` by now, it may have waited for the host between the events.
            if self.note or not start.query():
                # Before queueing more: the host's writes to the queue slow the launches that are under way.
                end.synchronize()
                samples.append(start.elapsed_time(end) * 1000)
                self.host_samples.append(0 if self.note else queueing_us)
                self.after(samples[-1])
            else:
                self._hold_longer()
        self._spacers.clear()
        return samples

    def _hold_longer(self) -> None:
        self.hold_us *= 2
        if self.hold_us > _LONGEST_HOLD_US:
            self.hold_us = _FIRST_HOLD_US
            self.note = "the call waits for the device, or takes long to queue: its time includes host work"


class GraphTimer(ColdTimer):
    """Replays of a captured CUDA graph, with the cache warm."""

    def __init__(
        self, call: Callable[[], Any], device: Device, load: Load = _nothing, forward: Step | None = None
    ) -> None:
        # A backward pass reads what its forward pass wrote, so both are captured.
        replay_forward = _captured(forward) if forward else None
        super().__init__(_captured(call), device, load, replay_forward)

    def prepare(self) -> None:
        self._set_up(timed=False)
        self.call()
        self._set_up()


def _captured(call: Callable[[], Any]) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin()
        result = call()
        graph.capture_end()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise WorkerUnusable(Failure(Kind.UNSUPPORTED, "cannot be captured in a CUDA graph", cause)) from None

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def choose_timer(name: str | None, device: Device) -> str:
    name = name or ("wall" if device.is_cpu else "cold")
    if (name == "cold" and device.is_cpu) or (name == "graph" and device.type != "cuda"):
        raise InvalidArgument(f"--timer {name} does not work on {device.type}; use --timer wall")
    return name


TIMER_CLASSES: dict[str, type[Timer]] = {"cold": ColdTimer, "graph": GraphTimer, "wall": WallTimer}
