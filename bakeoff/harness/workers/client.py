"""Sends jobs to a worker, watches the clock, and replaces a worker that is lost."""

import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec

from bakeoff.harness.common import Failure, InvalidArgument, Kind
from bakeoff.harness.ops import Case, Signature
from bakeoff.harness.ops.rules.limits import Limits
from bakeoff.harness.workers import protocol
from bakeoff.harness.workers.catalogue import Catalogue
from bakeoff.harness.workers.channel import Channel, any_of
from bakeoff.harness.workers.death import cause_of_death, oom_kills, with_clue
from bakeoff.harness.workers.process import ForkServer, keep_as_spare, replaces_a_preloaded_module, take_server
from bakeoff.harness.workers.protocol import Floor, Job, T

DEFAULT_TIMEOUT = 60.0
# The limit on what is not a variant's call: loading plugins, building inputs, compiling, checking.
_OFF_THE_CLOCK_SECONDS = 1800.0
_EXIT_GRACE_SECONDS = 5.0
_KEPT_OUTPUT = 2**16


@dataclass(frozen=True)
class Setup:
    """Where and with what a worker runs. None leaves the choice to the worker."""

    device: str | None = None
    plugins: tuple[str, ...] = ()
    python: str | None = None
    threads: int | None = None
    verbose: bool = False
    cores: tuple[int, ...] = ()  # the cores to keep to; by default all
    wrapper: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    is_refereed: bool = False  # whether its variants are untrusted; see isolation.py
    import_path: tuple[str, ...] = ()  # folders that come first on it

    def for_the_server(self) -> tuple[str | None, list[str], dict[str, str]]:
        """The interpreter, wrapper and variables. Setups that agree on them can use one fork server in turn."""
        variables = dict(self.variables)
        if self.threads:  # numba reads its thread count once, as the server imports it
            variables["NUMBA_NUM_THREADS"] = str(self.threads)
        if replaces_a_preloaded_module(self.import_path):
            inherited = filter(None, [os.environ.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join([*self.import_path, *inherited])
        wrapper = ["taskset", "-c", ",".join(map(str, self.cores))] if self.cores else []
        return self.python, [*wrapper, *self.wrapper], variables


class WorkerLost(Exception):
    """`variant` is whose turn it was, or None during the harness's own work."""

    def __init__(self, failure: Failure, variant: str | None) -> None:
        super().__init__(failure.message)
        self.failure, self.variant = failure, variant


class CannotStart(InvalidArgument):
    """A new process failed before its first job."""


class WorkerMoved(Exception):
    """The worker's machine was lost, through no known fault of a variant. It goes on elsewhere."""


class OutOfTime(Exception):
    """The worker's deadline passed during a request, and its process was ended."""


class Worker:
    """Stands for a succession of processes: after one is lost or retired, the next request starts another."""

    is_remote = False

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.deadline = math.inf  # of every request, as a time of `time.monotonic`
        self.generation = 0  # counts the processes that have ended
        self.seconds_off_the_clock = 0.0  # in all variants' turns so far
        self.seconds_compiling = 0.0  # of those
        self.seconds_starting = 0.0
        self.referee: Callable[[protocol.Referee], protocol.Ruling] | None = None
        self.get_a_process: Callable[[], None] | None = None  # tried before it starts one itself
        self._server: ForkServer | None = None
        self._channel: Channel | None = None
        self._catalogue: Catalogue | None = None
        self._floor: Floor | None = None
        self._printed = ""
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        # After an error, a request may still be under way.
        (self._release if error is None else self.close)()

    def start(self) -> None:
        """Have a process ready now, and not only at the first request."""
        if self._channel is None:
            began = time.monotonic()
            if self.get_a_process:
                self.get_a_process()
            if self._channel is None:
                self._start()
            self.seconds_starting += time.monotonic() - began

    def exchange_processes(self, other: "Worker") -> None:
        """The two must have one setup."""
        self._server, other._server = other._server, self._server
        self._channel, other._channel = other._channel, self._channel
        self._oom_kills = oom_kills()

    def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            self._channel.close()
        if self._server is not None:
            self._server.close()
        self._server = self._channel = None

    def _release(self) -> None:
        """Close an idle worker, and keep its server as a spare, unless it runs other code than this process."""
        try:
            if self._server is not None and not (self.setup.python or self.setup.wrapper or self.setup.variables):
                self.retire()
                if self._server is not None:
                    keep_as_spare(self._server)
                    self._server = None
        finally:
            self.close()

    def catalogue(self) -> Catalogue:
        if self._catalogue is None:
            found = self.request(protocol.Describe())
            ops = {op["name"]: Signature.from_data(op) for op in found.ops}
            self._catalogue = Catalogue(found.environment, ops, found.variants)
        return self._catalogue

    def floor(self) -> Floor:
        """The device's bandwidth and the cost of a launch. A remote worker may move, and measures them each time."""
        if self._floor is None or self.is_remote:
            self._floor = self.request(protocol.MeasureFloor())
        return self._floor

    def send(self, plugin: str) -> None:
        """Have this process and its successors load a plugin of pickled_plugin.py, in place of the last one."""
        self.setup = replace(self.setup, plugins=tuple(dict.fromkeys([*self.setup.plugins, plugin])))
        self._catalogue = None
        if self._channel is not None:
            try:
                self.request(protocol.LoadPickled(plugin))
            except WorkerLost:  # it may have died while it was idle
                self.start()

    def add_plugin(self, plugin: str) -> None:
        """Have this process and its successors load one more. One that fails to load is not kept."""
        self.request(protocol.LoadPlugin(plugin))
        self.setup, self._catalogue = replace(self.setup, plugins=(*self.setup.plugins, plugin)), None

    def admit(self, job: protocol.Admit) -> None:
        self.request(job)
        self._catalogue = None

    def restart(self, plugins: tuple[str, ...]) -> None:
        """The next request gets a new process, with only these plugins."""
        self.take(replace(self.setup, plugins=plugins))

    def can_take(self, setup: Setup) -> bool:
        """Whether it has a fork server, and that one serves this setup too."""
        return self._server is not None and self._server.origin[:-1] == setup.for_the_server()

    def take(self, setup: Setup) -> None:
        """The next request gets a new process, with this setup."""
        self.retire()
        self.setup, self._catalogue = setup, None

    def share(self, file: Path) -> Path:
        """Where the worker can read this file. Shared files keep their places relative to each other."""
        return file

    def fetch(self, file: Path) -> bytes:
        """The contents of a file that the worker has written."""
        return file.read_bytes()

    def rest(self) -> None:
        """Have the worker give back the memory that the last jobs took."""
        if self._channel is not None:
            with suppress(WorkerLost):
                self.request(protocol.Rest())

    def retire_if_outdated(self) -> None:
        """End the process if a file that it has loaded was edited since."""
        with suppress(WorkerLost):
            if self._channel is not None and self.request(protocol.IsOutdated()):
                self.restart(self.setup.plugins)

    def finish(self, seconds: float) -> str:
        """Let the processes end by themselves, as a wrapper that reports at the end needs. Returns what was printed."""
        if self._channel is not None:
            self._channel.close()
            self._end(seconds)
        if self._server is not None:
            self._server.wait(seconds)
        return self.take_output()

    def take_output(self) -> str:
        """What has been printed since the last call of this."""
        if self._server is not None:
            self._output()
        printed, self._printed = self._printed, ""
        return printed

    def known_fault(self, case: Case, variant: str, message: str) -> str:
        """The reason of the recorded fault that covers this failure, or "" if it is new."""
        if not any(v.op == case.op and v.name == variant and v.has_known_faults for v in self.catalogue().variants):
            return ""
        question = protocol.FindKnownFault(case, variant, message)
        try:
            return self.request(question)
        except WorkerLost:  # of something that a variant left behind; a fresh worker answers
            return self.request(question)

    def limits(self, op: str, variant: str, timeout: float = DEFAULT_TIMEOUT) -> Limits:
        """A variant's `supports` as a rule."""
        try:
            return self.request(protocol.TraceLimits(op, variant), timeout)
        except WorkerLost as lost:
            return Limits("False", str(lost))

    def request(self, job: Job[T], timeout: float = DEFAULT_TIMEOUT) -> T:
        """For a job with one answer."""
        answers: list[T] = []
        self.request_each(job, answers.append, timeout)
        return answers[0]

    def request_each(self, job: Job[T], hear: Callable[[T], None], timeout: float = DEFAULT_TIMEOUT) -> None:
        """`hear` gets each answer as it comes. `timeout` bounds each step that is charged to a variant."""
        self.start()
        assert self._channel is not None and self._server is not None
        charged: str | None = None
        stops, own_limit, is_compiling = 0, 0.0, False
        try:
            self._channel.send(job)
            while True:
                allowed = timeout if charged else own_limit
                limit = allowed if allowed and not stops else max(timeout, _OFF_THE_CLOCK_SECONDS)
                began = time.monotonic()
                left = max(min(limit, self.deadline - began), 0)
                message = self._channel.receive(any_of(protocol.Report), left, unless=self._server.control)
                self.seconds_off_the_clock += (stopped := (time.monotonic() - began) * (stops > 0))
                self.seconds_compiling += stopped * is_compiling
                match message:
                    case protocol.Charge(name):
                        charged, stops = name, 0
                    case protocol.Appeal(question) if self.referee:
                        self._channel.send(self.referee(question))
                    case protocol.OwnLimit(seconds):
                        own_limit = seconds
                    case protocol.Clock(is_stopped, is_compiling):
                        stops = stops + 1 if is_stopped else max(stops - 1, 0)
                    case protocol.Answer(value):
                        hear(msgspec.convert(value, job.answer_type()))
                    case protocol.Done():
                        self._output()
                        return
                    case protocol.Refused(reason):
                        raise InvalidArgument(reason)
                    case protocol.Spent(failure):
                        raise WorkerLost(with_clue(failure, self._end(0)[1]), charged)
        except TimeoutError:
            self._end(0)
            if left < limit:
                raise OutOfTime from None
            raise WorkerLost(Failure(Kind.TIMEOUT, f"no answer within {limit:g} s"), charged) from None
        except (EOFError, ConnectionError):
            code, output = self._end(_EXIT_GRACE_SECONDS)
            cause = cause_of_death(code, output, killed_for_memory=oom_kills() > self._oom_kills)
            raise WorkerLost(cause, charged) from None

    @property
    def pid(self) -> int | None:
        return self._server.worker if self._server else None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the worker's process meanwhile, with those that it has started.

        Its idle OpenMP threads would spin on the cores where another worker is being timed.
        """
        try:
            self._signal(signal.SIGSTOP)
            yield
        finally:
            self._signal(signal.SIGCONT)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Interrupts a pause."""
        try:
            self._signal(signal.SIGCONT)
            yield
        finally:
            self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        if self.pid:
            with suppress(ProcessLookupError):  # the next request finds out why
                os.killpg(self.pid, number)

    def retire(self) -> None:
        """End the process, so that the next request meets a fresh one."""
        if self._channel is not None:
            self._end(0)

    def _start(self) -> None:
        setup = self.setup
        if self._closed:  # under a thread that was still using it
            raise SystemExit
        # Only once a server has started is it known which modules it imports.
        while self._server is None or not self.can_take(setup):
            if self._server is not None:
                self._server.close()
                self._server = None
            self._server = take_server(*setup.for_the_server())
        self._oom_kills = oom_kills()
        self._channel = self._server.fork()
        try:
            self.request(
                protocol.Start(setup.device, setup.threads, setup.plugins, setup.is_refereed, setup.import_path)
            )
        except WorkerLost as lost:
            loading = f" while loading {', '.join(setup.plugins)}" if setup.plugins else ""
            raise CannotStart(f"a worker could not start{loading}: {lost}") from None
        except InvalidArgument as error:
            self.retire()
            raise CannotStart(str(error)) from None

    def _end(self, grace_seconds: float) -> tuple[int | None, str]:
        assert self._channel is not None and self._server is not None
        code = self._server.reap(grace_seconds)
        output = self._output()
        self._channel.close()
        self._channel = None
        self.generation += 1
        if code is None:
            self._server.close()
            self._server = None
        return code, output

    def _output(self) -> str:
        assert self._server is not None
        return self._keep(self._server.new_output())

    def _keep(self, output: str) -> str:
        self._printed = (self._printed + output)[-_KEPT_OUTPUT:]
        if self.setup.verbose:
            sys.stderr.write(output)
        return output
