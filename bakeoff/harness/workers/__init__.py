"""Variants run in a worker process, so that any fault ends a row and not the command.

This is the parent's side, which loads no torch. `child` is the worker's side.
"""

from bakeoff.harness.workers.catalogue import Catalogue, VariantInfo
from bakeoff.harness.workers.client import DEFAULT_TIMEOUT, OutOfTime, Setup, Worker, WorkerLost, WorkerMoved
from bakeoff.harness.workers.isolation import worker_for
from bakeoff.harness.workers.threads import at_once, merged
