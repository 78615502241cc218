"""Joins a Ray cluster or starts a local one, and places a worker on each GPU or set of cores."""

import dataclasses
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.workers import Setup, Worker, WorkerMoved, at_once
from bakeoff.harness.workers.cluster.plugin_archive import PluginArchive

# Ray's own attempts to reach an address go on for minutes.
_KNOCK_SECONDS = 5
_LEAST_OBJECT_STORE_BYTES = 2**28


@contextmanager
def cluster_workers(
    address: str, setup: Setup, devices: Sequence[str], sanitize: str | None
) -> Iterator[Sequence[Worker]]:
    if len(devices) > 1 or not set(devices) <= {"cpu", "cuda"}:
        raise InvalidArgument("with --ray, give --device once, as cpu or cuda; Ray picks the devices")
    archive = PluginArchive.of(setup.plugins)
    with _joined(address) as ray, ExitStack() as stack:
        from bakeoff.harness.workers.cluster.remote import Cores, RemoteWorker

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        setup, count = _layout(setup, devices[0] if devices else None, nodes)
        cores = Cores()
        workers = [stack.enter_context(RemoteWorker(setup, archive, sanitize, cores)) for _ in range(count)]
        problems = at_once(_placed, workers)
        if all(problems):
            raise InvalidArgument(f"--ray {address}: no worker could start: {problems[0]}")
        yield [worker for worker, problem in zip(workers, problems, strict=True) if not problem]


def _placed(worker: Worker) -> str:
    """Start a worker on the cluster. Returns what went wrong, or ""."""
    try:
        worker.catalogue()
    except WorkerMoved as moved:
        return str(moved)
    return ""


def _layout(setup: Setup, device: str | None, nodes: list[dict[str, float]]) -> tuple[Setup, int]:
    """Each worker's setup, and how many the cluster holds."""
    device = device or ("cuda" if any(node.get("GPU") for node in nodes) else "cpu")
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    threads = setup.threads or (1 if device == "cuda" else min((cpus for cpus, _ in sizes if cpus), default=1))
    count = sum(cpus // threads if device == "cpu" else min(gpus, cpus // threads) for cpus, gpus in sizes)
    if not count:
        raise InvalidArgument(f"the cluster has no node with {'a GPU and ' * (device == 'cuda')}{threads} cores")
    return dataclasses.replace(setup, device=device, threads=threads), count


@contextmanager
def _joined(address: str) -> Iterator[Any]:
    if address == "local":  # Ray reads both as it is imported. Despite its name, the first holds it to loopback.
        os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    elif address != "auto":
        _knock(address)
    import ray

    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            # Even with the dashboard and usage statistics off, that server asks each cloud's metadata address.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init("local", include_dashboard=False, object_store_memory=_LEAST_OBJECT_STORE_BYTES, **quiet)
        else:
            ray.init(address, **quiet)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InvalidArgument(f"--ray {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("write local, auto or HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _KNOCK_SECONDS).close()
    except ValueError as error:
        raise InvalidArgument(f"--ray {address}: {error}") from None
    except OSError as error:
        raise InvalidArgument(f"--ray {address}: cannot be reached: {error.strerror or error}") from None
