"""A worker that lives on a node of the cluster, and moves to another if that is lost."""

import contextlib
import dataclasses
import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.workers import DEFAULT_TIMEOUT, Setup, Worker, WorkerLost, WorkerMoved
from bakeoff.harness.workers.cluster.host import Heard, Host
from bakeoff.harness.workers.cluster.plugin_archive import PluginArchive
from bakeoff.harness.workers.cluster.tensor_copies import TensorCopies
from bakeoff.harness.workers.protocol import Job, T

# How long a worker waits for Ray to find it a free GPU or free cores.
PLACING_SECONDS = 60
_LEAVING_SECONDS = 2


class Cores:
    """Ray only counts CPUs. This keeps the workers of one node on cores of their own."""

    def __init__(self) -> None:
        self._held: defaultdict[str, dict[Worker, tuple[int, ...]]] = defaultdict(dict)
        self._lock = threading.Lock()

    def reserve(self, worker: Worker, node: str, cores: list[int], count: int) -> tuple[int, ...]:
        """The cores for one worker. Empty if the node has fewer cores than Ray was told."""
        with self._lock:
            for holders in self._held.values():
                holders.pop(worker, None)
            taken = {core for own in self._held[node].values() for core in own}
            free = tuple(core for core in cores if core not in taken)
            self._held[node][worker] = free[:count] if len(free) >= count else ()
            return self._held[node][worker]


class RemoteWorker(Worker):
    is_remote = True

    def __init__(self, setup: Setup, archive: PluginArchive, sanitize: str | None, cores: Cores) -> None:
        super().__init__(setup)
        self._archive, self._sanitize, self._cores = archive, sanitize, cores
        self._host: Any = None

    def start(self) -> None:
        if self._closed:
            raise SystemExit
        if self._host is not None:
            return
        setup, on_cpu = self.setup, self.setup.device == "cpu"
        self._host = ray.remote(num_cpus=setup.threads, num_gpus=int(not on_cpu))(Host).remote()
        node, cores = self._call("place", timeout=PLACING_SECONDS)
        own = self._cores.reserve(self, node, cores, setup.threads or 1) if on_cpu else ()
        self._call("settle", dataclasses.replace(setup, cores=own), self._archive, self._sanitize)
        self._copies = TensorCopies(functools.partial(self._call, "store"))

    def request_each(self, job: Job[T], hear: Callable[[T], None], timeout: float = DEFAULT_TIMEOUT) -> None:
        self.start()
        heard: Heard = self._call("request", self._copies.pointing_at_copies(job), timeout)
        self.generation += heard.ended
        self._keep(heard.printed)
        for answer in heard.answers:
            hear(answer)
        if heard.refusal:
            raise InvalidArgument(heard.refusal)
        if heard.lost:
            raise WorkerLost(*heard.lost)

    def share(self, file: Path) -> Path:
        self.start()
        return self._copies.send(file, f"shared{file}")

    def fetch(self, file: Path) -> bytes:
        return self._call("fetch", file)

    def add_plugin(self, plugin: str) -> None:
        """Load one more plugin. It is lost if the worker moves to another node."""
        super().add_plugin(str(self.share(Path(plugin))))

    def restart(self, plugins: tuple[str, ...]) -> None:
        """Start a new process. `plugins` must be the ones that the worker started with."""
        super().restart(plugins)
        if self._host is not None:
            self._call("restart")

    def retire(self) -> None:
        if self._host is not None:
            self._call("retire")
            self.generation += 1

    def close(self) -> None:
        self._closed, host, self._host = True, self._host, None
        if host is not None:
            with contextlib.suppress(RayError):
                ray.get(host.leave.remote(), timeout=_LEAVING_SECONDS)
            ray.kill(host)

    def _call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        host = self._host
        try:
            return ray.get(getattr(host, method).remote(*arguments), timeout=timeout)
        except GetTimeoutError:
            cause = f"the cluster had no room for it within {timeout} s"
        except RayError as error:
            # The last line of an actor's error may tell of a node that lacks bakeoff.
            lines = str(error).strip().splitlines()
            cause = lines[-1] if not isinstance(error, RayActorError) or "Error:" in lines[-1] else lines[0]
        ray.kill(host)
        self._host, self._catalogue = None, None
        self.generation += 1
        raise WorkerMoved(cause)
