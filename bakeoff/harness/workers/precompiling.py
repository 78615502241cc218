"""Uses the idle cores to compile for the cases that a worker will come to.

Compilers keep their results on disk, so it is enough that some other process has called the variant on that case. What
happens there decides nothing, and so no result depends on the number of cores.
"""

import dataclasses
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from bakeoff.harness.ops import Case, inputs_of
from bakeoff.harness.workers.client import Worker, WorkerLost
from bakeoff.harness.workers.protocol import Compile

_MOST_HELPERS = 15
# Helpers take seconds to start. They do once the worker has compiled in this many cases, for this long, and for this
# share of its time.
_FEWEST_COMPILES, _LEAST_SECONDS, _LEAST_SHARE = 3, 2.0, 0.4
_A_COMPILE_SECONDS = 0.05
# A larger case is left to the worker, since every helper would hold one at the same time.
_MOST_BYTES = 2**26


def helpers_for(worker: Worker) -> list[Worker]:
    """One like it for each other core. None has started yet."""
    setup = worker.setup
    if worker.is_remote or setup.wrapper or setup.cores or setup.is_refereed:
        return []
    count = min(len(os.sched_getaffinity(0)) - 1, _MOST_HELPERS)
    return [Worker(dataclasses.replace(setup, threads=1, verbose=False)) for _ in range(count)]


class Precompiler:
    """It does nothing until the worker is seen to spend its time compiling."""

    def __init__(self, worker: Worker, timeout: float) -> None:
        self._worker, self._timeout = worker, timeout
        self._helpers: dict[Worker, threading.Thread | None] = {}
        self._pending: deque[Compile] = deque()
        self._start, self._compiles = time.monotonic(), 0
        self._is_over = False
        self._before = self._so_far = worker.seconds_compiling

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._pending.clear()
        for helper in self._helpers:
            helper.close()

    def expect(self, tasks: Iterable[tuple[Case, Iterable[str]]]) -> None:
        """These cases come next, in this order, each with these variants."""
        small = ((case, names) for case, names in tasks if _bytes_of(case) <= _MOST_BYTES)
        self._pending = deque(Compile(case, name) for case, names in small for name in names)

    def reach(self, case: Case) -> None:
        """The worker begins this case, so the helpers go on with later ones."""
        with suppress(IndexError):
            while self._pending[0].case == case:
                self._pending.popleft()
        if self.pays():
            self._set_to_work()

    def pays(self) -> bool:
        """Ask it once between cases."""
        self._compiles += self._worker.seconds_compiling > self._so_far + _A_COMPILE_SECONDS
        self._so_far = self._worker.seconds_compiling
        least = max(_LEAST_SECONDS, _LEAST_SHARE * (time.monotonic() - self._start))
        return bool(self._helpers) or (self._compiles >= _FEWEST_COMPILES and self._so_far - self._before > least)

    def finish(self, seconds: float) -> None:
        """Compile what is expected, for at most about this long, and end the helpers, which would disturb a timer."""
        deadline = time.monotonic() + seconds
        with self:
            self._set_to_work()
            for thread in filter(None, self._helpers.values()):
                thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))

    def _set_to_work(self) -> None:
        self._helpers = self._helpers or dict.fromkeys(helpers_for(self._worker))
        for helper, thread in self._helpers.items():
            if self._pending and not (thread and thread.is_alive()):
                thread = self._helpers[helper] = threading.Thread(target=self._help, args=[helper], daemon=True)
                thread.start()

    def _help(self, worker: Worker) -> None:
        with suppress(Exception):  # nothing is left, or the helper was closed, or the worker will meet the same
            worker.start()
            while True:
                with suppress(WorkerLost):
                    worker.request(self._pending.popleft(), self._timeout)
        if self._is_over:  # it may have been starting then
            worker.close()


def _bytes_of(case: Case) -> int:
    """With the gaps of each layout."""
    return sum(x.placement.length * x.dtype.itemsize for x in inputs_of(case).values())
