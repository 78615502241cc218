"""Uses the idle cores to compile for the cases that a worker will come to.

Compilers keep their results on disk, so it is enough that some other process has called the variant on that case. What
happens there decides nothing, and so no result depends on the number of cores.
"""

import dataclasses
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Self

from bakeoff.harness.ops import Case
from bakeoff.harness.workers.assistants import Assistant, idle_cores, is_small, room_for
from bakeoff.harness.workers.client import Setup, Worker, WorkerLost
from bakeoff.harness.workers.protocol import Compile

# Helpers take seconds to start. They do once the worker has compiled in this many cases, for this long, and for this
# share of its time.
_FEWEST_COMPILES, _LEAST_SECONDS, _LEAST_SHARE = 3, 2.0, 0.4
_A_COMPILE_SECONDS = 0.05

Task = tuple[Case, Iterable[str]]


def setups_of_helpers(worker: Worker) -> list[Setup]:
    return [dataclasses.replace(worker.setup, threads=1, verbose=False)] * room_for(worker)


class Precompiler:
    """Unless it is given its `helpers`, it does nothing until the worker is seen to spend its time compiling."""

    def __init__(self, worker: Worker, timeout: float, helpers: Sequence[Assistant] | None = None) -> None:
        self._worker, self._timeout = worker, timeout
        self._helpers: dict[Assistant, Future[None] | None] | None = None if helpers is None else dict.fromkeys(helpers)
        self._pending: deque[tuple[int, Compile]] = deque()  # each with the number of its case
        self._urgent: deque[Compile] = deque()
        self._expected = self._reached = 0  # counts of cases
        self._seen: set[tuple[Case, str]] = set()
        self._start, self._compiles = time.monotonic(), 0
        self._before = self._so_far = worker.seconds_compiling

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pending.clear()
        self._urgent.clear()
        for helper in self._helpers or ():
            helper.close()

    def expect(self, tasks: Iterable[Task]) -> None:
        """These cases come after those expected so far, each with these variants."""
        for task in tasks if idle_cores(self._worker) else ():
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
        if self.pays() and self._helpers != {}:
            self._urgent = deque(self._jobs(tasks))
            self._set_to_work()

    def pays(self) -> bool:
        """Ask it once between cases."""
        self._compiles += self._worker.seconds_compiling > self._so_far + _A_COMPILE_SECONDS
        self._so_far = self._worker.seconds_compiling
        least = max(_LEAST_SECONDS, _LEAST_SHARE * (time.monotonic() - self._start))
        return self._helpers is not None or (self._compiles >= _FEWEST_COMPILES and self._so_far - self._before > least)

    def finish(self, seconds: float) -> None:
        """Compile what is expected, for at most about this long, and end the helpers, which would disturb a timer."""
        with self:
            wait(self._set_to_work(), min(max(seconds, 0), threading.TIMEOUT_MAX))

    def _jobs(self, tasks: Iterable[Task]) -> Iterator[Compile]:
        return (Compile(case, name) for case, names in tasks if is_small(case) for name in names)

    def _set_to_work(self) -> list[Future[None]]:
        if self._helpers is None:
            self._helpers = dict.fromkeys(map(Assistant, setups_of_helpers(self._worker)))
        for helper, work in self._helpers.items():
            if (self._pending or self._urgent) and (work is None or (work.done() and not work.exception())):
                self._helpers[helper] = helper.submit(self._help, helper.worker)
        return list(filter(None, self._helpers.values()))

    def _help(self, worker: Worker) -> None:
        """A helper that raises, as when it cannot start, gets no more work."""
        with suppress(IndexError):
            while True:
                job = self._urgent.popleft() if self._urgent else self._pending.popleft()[1]
                with suppress(WorkerLost):
                    worker.request(job, self._timeout)
