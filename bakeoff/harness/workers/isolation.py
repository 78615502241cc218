"""Keeps untrusted variants apart from the reference and from each other.

Each runs in a process of its own, the guest. Another process, the referee, never runs one. It judges the guest's
outputs, times the baseline, and does every job that names no untrusted variant. While one works, the other is stopped.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bakeoff.harness.common import Failure, InvalidArgument, Kind
from bakeoff.harness.ops import BASELINE, Case, Outcome
from bakeoff.harness.ops.registry import COMPILED
from bakeoff.harness.workers import protocol
from bakeoff.harness.workers.assistants import is_small
from bakeoff.harness.workers.client import DEFAULT_TIMEOUT, Setup, Worker, WorkerLost
from bakeoff.harness.workers.protocol import Job, T

_UNJUDGED = Failure(Kind.CONTRACT, "it kept its outputs from being judged", "its process reported a pass by itself")


def worker_for(setup: Setup) -> Worker:
    return IsolatingWorker(setup) if setup.is_refereed else Worker(setup)


class IsolatingWorker(Worker):
    """`retire` ends the guest alone, and `generation` counts the guests."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._referee, self._guest = Worker(replace(setup, is_refereed=False)), Worker(setup)
        self._guest.referee = self._ruling
        self._occupant: str | None = None  # the variant that the guest has run
        self._admitted: dict[str, protocol.Admit] = {}  # by op
        self._told: dict[Worker, list[object]] = {}  # each process's generation, and the admissions that it has heard
        self._passed: set[Case] = set()
        self._preparing: threading.Thread | None = None
        self._warm_up: Case | None = None  # the first that was tried with these plugins

    def start(self) -> None:
        self._referee.start()

    def close(self) -> None:
        self._referee.close()
        self._guest.close()

    def _release(self) -> None:
        if self._preparing and self._preparing.is_alive():
            self._guest.close()
        with self._referee, self._guest:
            self._wait_for_the_guest()

    def restart(self, plugins: tuple[str, ...]) -> None:
        self.setup, self._catalogue, self._admitted = replace(self.setup, plugins=plugins), None, {}
        self._referee.restart(plugins)
        self.retire()
        self._warm_up = None

    def retire(self) -> None:
        self._wait_for_the_guest()
        self._guest.restart(self.setup.plugins)
        self._occupant, self.generation = None, self._guest.generation

    def rest(self) -> None:
        """Also starts the next guest, in the background."""
        self._referee.rest()
        if self._occupant is not None:
            self.retire()
            self._preparing = threading.Thread(target=self._prepare_a_guest, daemon=True)
            self._preparing.start()

    def _prepare_a_guest(self) -> None:
        with suppress(Exception):  # the next request meets the same failure, and reports it
            self._guest.start()
            if self._warm_up:  # which loads the kernels of the reference and of the timer
                timer = self._guest.request(protocol.ChooseTimer(None))
                self._guest.request(protocol.Screen(self._warm_up, [BASELINE], timer, 1))
            self._guest.rest()

    def _wait_for_the_guest(self) -> None:
        if self._preparing is not None:
            self._preparing.join()
        self._preparing = None

    def take_output(self) -> str:
        return self._referee.take_output() + self._guest.take_output()

    def add_plugin(self, plugin: str) -> None:
        self._referee.add_plugin(plugin)
        self.setup, self._catalogue = replace(self.setup, plugins=(*self.setup.plugins, plugin)), None

    def request_each(self, job: Job[T], hear: Callable[[T], None], timeout: float = DEFAULT_TIMEOUT) -> None:
        self._wait_for_the_guest()
        if isinstance(job, protocol.Admit):
            self._admit(job)
            hear(None)  # type: ignore[arg-type]
            return
        names = {*getattr(job, "variants", ()), getattr(job, "variant", BASELINE)} - {BASELINE, COMPILED}
        if not names and not isinstance(job, protocol.Linger):
            with self._guest.paused():
                self._informed(self._referee).request_each(job, hear, timeout)
            return
        (name,) = names or {self._occupant}
        if self._occupant not in (None, name):
            self.retire()
        self._occupant, self._passed = name, set()
        if isinstance(job, protocol.Try) and is_small(job.trial.case):
            self._warm_up = self._warm_up or job.trial.case
        try:
            with self._referee.paused():
                self._informed(self._guest).request_each(job, lambda one: hear(self._vouched(job, one)), timeout)
        finally:
            self.generation = self._guest.generation

    def _admit(self, job: protocol.Admit) -> None:
        if job.is_new:
            self._admitted = {}
            if self._occupant is not None:
                self.retire()
        self._admitted[job.op] = job

    def _informed(self, worker: Worker) -> Worker:
        """With a process that has every plugin and every admitted variant."""
        for plugin in self.setup.plugins[len(worker.setup.plugins) :]:
            worker.add_plugin(plugin)
        worker.start()
        if self._told.get(worker, [None])[0] != worker.generation:
            self._told[worker] = [worker.generation]
        for job in self._admitted.values():
            if not any(job is told for told in self._told[worker]):
                worker.request(job)
        self._told[worker][1:] = self._admitted.values()
        return worker

    def _vouched(self, job: Job[Any], answer: Any) -> Any:
        """A pass counts only if the referee has given it."""
        if isinstance(job, protocol.Try) and answer.failure is None and job.trial.case not in self._passed:
            return Outcome(answer.variant, _UNJUDGED)
        return answer

    def _ruling(self, question: protocol.Referee) -> protocol.Ruling:
        try:
            with self._referee.resumed():
                ruling = self._informed(self._referee).request(question)
        except WorkerLost as lost:
            ruling = protocol.Ruling(failure=lost.failure)
        except InvalidArgument as error:  # the guest still waits for an answer
            ruling = protocol.Ruling(failure=Failure(Kind.UNSUPPORTED, details=str(error)))
        self._passed |= set() if ruling.failure or ruling.wanted else {question.case}
        return ruling
