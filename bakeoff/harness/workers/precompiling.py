"""Uses the idle cores to compile for the cases that a worker will come to.

Compilers keep their results on disk, so it is enough that some other process has called the variant on that case. What
happens there decides nothing, and so no result depends on the number of cores.
"""

import dataclasses
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Self

from bakeoff.harness.ops import Case, inputs_of
from bakeoff.harness.workers.client import Worker, WorkerLost
from bakeoff.harness.workers.protocol import Compile, CountFreeBytes

_MOST_HELPERS = 15
# Helpers take seconds to start. They do once the worker has compiled in this many cases, for this long, and for this
# share of its time.
_FEWEST_COMPILES, _LEAST_SECONDS, _LEAST_SHARE = 3, 2.0, 0.4
_A_COMPILE_SECONDS = 0.05
# A larger case is left to the worker, since every helper would hold one at the same time.
_MOST_BYTES = 2**26
# A helper may take this much of the device's free memory. It needs about half.
_HELPER_BYTES = 2**31

Task = tuple[Case, Iterable[str]]


def most_helpers(worker: Worker) -> int:
    """One for each other core."""
    setup = worker.setup
    if worker.is_remote or setup.wrapper or setup.cores or setup.is_refereed:
        return 0
    return min(len(os.sched_getaffinity(0)) - 1, _MOST_HELPERS)


def helpers_for(worker: Worker, taken: int = 0) -> list[Worker]:
    """As many like it as the cores and the device's memory allow, beside `taken` others. None has started yet."""
    count = 0
    with suppress(WorkerLost):
        count = most_helpers(worker) and min(most_helpers(worker), worker.request(CountFreeBytes()) // _HELPER_BYTES)
    return [Worker(dataclasses.replace(worker.setup, threads=1, verbose=False)) for _ in range(count - taken)]


def is_small(case: Case) -> bool:
    """With the gaps of each layout."""
    return sum(x.placement.length * x.dtype.itemsize for x in inputs_of(case).values()) <= _MOST_BYTES


class Precompiler:
    """It does nothing until the worker is seen to spend its time compiling.

    But if further workers share the device as `lanes`, the search is a long one, and it starts at once.
    """

    def __init__(self, worker: Worker, timeout: float, lanes: int = 0) -> None:
        self._worker, self._timeout, self._lanes = worker, timeout, lanes
        self._helpers: dict[Worker, threading.Thread | None] | None = None
        self._pending: deque[tuple[int, Compile]] = deque()  # each with the number of its case
        self._urgent: deque[Compile] = deque()
        self._expected = self._reached = 0  # counts of cases
        self._seen: set[tuple[Case, str]] = set()
        self._start, self._compiles = time.monotonic(), 0
        self._is_over = False
        self._before = self._so_far = worker.seconds_compiling

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        for helper in self._helpers or ():
            helper.close()

    def expect(self, tasks: Iterable[Task]) -> None:
        """These cases come after those expected so far, each with these variants."""
        for task in tasks if most_helpers(self._worker) else ():
            self._expected += 1
            for job in self._jobs([task]):
                # Values and seeds make no difference to a compiler.
                if (kind := (job.case.replace(values=Case.values, seed=0), job.variant)) not in self._seen:
                    self._seen.add(kind)
                    self._pending.append((self._expected, job))

    def advance(self) -> None:
        """The worker begins the next of the expected cases, so the helpers go on with later ones."""
        self._reached += 1
        with suppress(IndexError):
            while self._pending[0][0] <= self._reached:
                self._pending.popleft()
        if self.pays():
            self._set_to_work()

    def interject(self, tasks: Iterable[Task]) -> None:
        """These cases may come first, in place of the last such ones. They are read only if helpers are at work."""
        if self.pays() and most_helpers(self._worker):
            self._urgent = deque(self._jobs(tasks))
            self._set_to_work()

    def pays(self) -> bool:
        """Ask it once between cases."""
        self._compiles += self._worker.seconds_compiling > self._so_far + _A_COMPILE_SECONDS
        self._so_far = self._worker.seconds_compiling
        least = max(_LEAST_SECONDS, _LEAST_SHARE * (time.monotonic() - self._start))
        has_paid = bool(self._lanes) or self._helpers is not None
        return has_paid or (self._compiles >= _FEWEST_COMPILES and self._so_far - self._before > least)

    def finish(self, seconds: float) -> None:
        """Compile what is expected, for at most about this long, and end the helpers, which would disturb a timer."""
        deadline = time.monotonic() + seconds
        with self:
            for thread in self._set_to_work():
                thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))

    def _jobs(self, tasks: Iterable[Task]) -> Iterator[Compile]:
        return (Compile(case, name) for case, names in tasks if is_small(case) for name in names)

    def _set_to_work(self) -> list[threading.Thread]:
        if self._helpers is None:
            self._helpers = dict.fromkeys(helpers_for(self._worker, self._lanes))
        for helper, thread in self._helpers.items():
            if (self._pending or self._urgent) and not (thread and thread.is_alive()):
                thread = self._helpers[helper] = threading.Thread(target=self._help, args=[helper], daemon=True)
                thread.start()
        return list(filter(None, self._helpers.values()))

    def _help(self, worker: Worker) -> None:
        with suppress(Exception):  # nothing is left, or the helper was closed, or the worker will meet the same
            while not self._is_over:
                worker.start()
                job = self._urgent.popleft() if self._urgent else self._pending.popleft()[1]
                with suppress(WorkerLost):
                    worker.request(job, self._timeout)
        if self._is_over:  # it may have been starting then
            worker.close()
