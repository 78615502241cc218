"""Variants run in a worker process, so that any fault ends a row and not the command.

This package's face is the parent's side, which loads no torch. `server` and `jobs` are the worker's side.
"""

from bakeoff.harness.worker.catalogue import Catalogue, VariantInfo
from bakeoff.harness.worker.client import Setup, Worker, WorkerLost, WorkerMoved

__all__ = ["Catalogue", "Setup", "VariantInfo", "Worker", "WorkerLost", "WorkerMoved"]
