"""The workers that a command asks for: one, one on each of several devices, or those of a Ray cluster."""

import dataclasses
import importlib.util
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.workers import at_once, worker_for
from bakeoff.harness.workers.client import Setup, Worker
from bakeoff.harness.workers.sanitizer import under_sanitizer


@dataclass(frozen=True)
class Pool:
    setup: Setup
    devices: Sequence[str] = ()
    ray: str | None = None

    @property
    def is_spread(self) -> bool:
        return len(self.devices) > 1 or self.ray is not None

    @contextmanager
    def workers(self, sanitize: str | None = None) -> Iterator[Sequence[Worker]]:
        """Start the workers. They are all running when this yields."""
        with ExitStack() as stack:
            if self.ray is None:
                setups = [under_sanitizer(setup, sanitize) if sanitize else setup for setup in self._setups()]
                workers: Sequence[Worker] = [stack.enter_context(worker_for(setup)) for setup in setups]
            elif importlib.util.find_spec("ray") is None:
                raise InvalidArgument("--ray needs Ray; install the extra [ray]")
            else:
                from bakeoff.harness.workers.cluster.joining import cluster_workers

                workers = stack.enter_context(cluster_workers(self.ray, self.setup, self.devices, sanitize))
            at_once(lambda worker: worker.catalogue(), workers)
            yield workers

    def _setups(self) -> list[Setup]:
        setups = [dataclasses.replace(self.setup, device=device) for device in self.devices]
        if len(setups) < 2:
            return setups or [self.setup]
        places = [(kind, index.lstrip("0")) for kind, _, index in (device.partition(":") for device in self.devices)]
        if len({kind for kind, _ in places}) > 1:
            raise InvalidArgument("the cases are shared out among the devices, so they must be of one type")
        if places[0][0] != "cpu":
            if len(set(places)) < len(places):
                raise InvalidArgument("--device names one device twice; two workers would spoil each other's times")
            return setups
        cores = sorted(os.sched_getaffinity(0))
        each = self.setup.threads or max(len(cores) // len(setups), 1)
        if each * len(setups) > len(cores):
            raise InvalidArgument(f"{len(setups)} CPU workers need {each * len(setups)} cores; there are {len(cores)}")
        shares = (tuple(cores[at : at + each]) for at in range(0, len(cores), each))
        return [dataclasses.replace(setup, threads=each, cores=own) for setup, own in zip(setups, shares, strict=False)]
