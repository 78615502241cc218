"""The Ray actor that keeps an ordinary worker on its node."""

import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any

import ray

from bakeoff.harness.common import Failure, InvalidArgument
from bakeoff.harness.workers import Setup, Worker, WorkerLost, worker_for
from bakeoff.harness.workers.cluster.plugin_archive import PluginArchive
from bakeoff.harness.workers.protocol import Job, LoadPlugin
from bakeoff.harness.workers.sanitizer import under_sanitizer


@dataclasses.dataclass
class Heard:
    """Everything that a local caller would have heard of one job."""

    answers: list[Any] = dataclasses.field(default_factory=list)
    printed: str = ""
    ended: int = 0  # processes
    refusal: str = ""
    lost: tuple[Failure, str | None] | None = None


class Host:
    def place(self) -> tuple[str, list[int]]:
        """The node, and its cores."""
        return ray.get_runtime_context().get_node_id(), sorted(os.sched_getaffinity(0))

    def settle(self, setup: Setup, archive: PluginArchive, sanitize: str | None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="bakeoff-")
        self._setup = dataclasses.replace(setup, plugins=archive.unpack(Path(self._folder.name)), verbose=False)
        self._sanitize = sanitize
        self._worker: Worker | None = None

    def store(self, name: str, offset: int, piece: bytes) -> str:
        """Write the next piece of a file, and return where that file is."""
        path = Path(self._folder.name, ".tensors", name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if offset else "wb") as copy:
                copy.write(piece)
        except OSError as error:
            raise OSError(f"the node cannot store a copy of {path.name}: {error.strerror}") from None
        return str(path)

    def request(self, job: Job[Any], timeout: float) -> Heard:
        heard = Heard()
        try:
            self._worker = worker = self._worker or worker_for(
                under_sanitizer(self._setup, self._sanitize) if self._sanitize else self._setup
            )
            before = worker.generation
            try:
                if isinstance(job, LoadPlugin):  # so that the worker's successors load it too
                    worker.add_plugin(job.plugin)
                    heard.answers.append(None)
                else:
                    worker.request_each(job, heard.answers.append, timeout)
            finally:
                heard.printed, heard.ended = worker.take_output(), worker.generation - before
        except InvalidArgument as error:
            heard.refusal = str(error).replace(self._folder.name, "")
        except WorkerLost as lost:
            heard.lost = lost.failure, lost.variant
        return heard

    def fetch(self, file: Path) -> bytes:
        return file.read_bytes()

    def restart(self) -> None:
        if self._worker is not None:
            self._worker.restart(self._setup.plugins)

    def retire(self) -> None:
        if self._worker is not None:
            self._worker.retire()

    def leave(self) -> None:
        if self._worker is not None:
            self._worker.close()
        self._folder.cleanup()
