"""Further workers on one device, which start in the background, since that takes seconds."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, inputs_of
from bakeoff.harness.workers.client import Setup, Worker, WorkerLost
from bakeoff.harness.workers.protocol import CountFreeBytes

T = TypeVar("T")

_MOST_ASSISTANTS = 15
# Each is allowed this much of the device's free memory. It needs about half.
_BYTES_FOR_EACH = 2**31
# A larger case is left to the first worker, since every assistant would hold one at the same time.
_MOST_CASE_BYTES = 2**26


class Assistant:
    """A worker, and the one thread that talks to it."""

    def __init__(self, setup: Setup) -> None:
        self.worker, self._thread, self._is_closed = Worker(setup), ThreadPoolExecutor(1), False
        self._started = self.submit(self.worker.start)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._thread.submit(function, *arguments)

    def follow(self, setup: Setup) -> None:
        """Start again if it was started with another setup."""
        if setup != self.worker.setup:
            self.submit(self.worker.take, setup)
            self._started = self.submit(self.worker.start)

    def stand_by_for(self, worker: Worker) -> None:
        """Whenever that worker needs a new process, it gets this one's, and this one starts the next."""

        def hand_over() -> None:
            with suppress(InvalidArgument, TimeoutError):  # it then starts its own, and meets the same
                self._started.result(min(max(worker.deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
                worker.exchange_processes(self.worker)
                self._started = self.submit(self.worker.start)

        worker.get_a_process = hand_over

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.worker.close()
            self.submit(self.worker.close)  # it may have been starting
            self._thread.shutdown(wait=False)


def idle_cores(worker: Worker) -> int:
    """Those that assistants of this worker may use."""
    setup = worker.setup
    is_alone = worker.is_remote or setup.wrapper or setup.cores or setup.is_refereed
    return 0 if is_alone else min(len(os.sched_getaffinity(0)) - 1, _MOST_ASSISTANTS)


def room_for(worker: Worker, free_bytes: int | None = None) -> int:
    """How many assistants the cores and the device's memory allow. By default the worker is asked what is free."""
    with suppress(WorkerLost):
        if cores := idle_cores(worker):
            return min(cores, (free_bytes or worker.request(CountFreeBytes())) // _BYTES_FOR_EACH)
    return 0


def is_small(case: Case) -> bool:
    """With the gaps of each layout."""
    return sum(x.placement.length * x.dtype.itemsize for x in inputs_of(case).values()) <= _MOST_CASE_BYTES
