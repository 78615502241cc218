"""Runs one call under Nsight Compute, in a process of its own."""

import dataclasses
import os
import shutil
from pathlib import Path

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case
from bakeoff.harness.workers import Setup, Worker, WorkerLost
from bakeoff.harness.workers.protocol import RunForNcu

_SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy", "MemoryWorkloadAnalysis")
# ncu replays each kernel many times.
_SLOWER = 20


def find_ncu() -> str:
    program = shutil.which("ncu") or shutil.which(
        "ncu", path=Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    )
    if program is None:
        raise InvalidArgument("--ncu needs Nsight Compute's ncu, which is not on PATH or in CUDA_HOME")
    return program


def ncu_report(setup: Setup, case: Case, variant: str, timeout: float) -> str:
    """What ncu prints. It does so as the process ends, and the clocks are left as they are."""
    wrapper = [find_ncu(), "--target-processes", "all", "--profile-from-start", "off", "--clock-control", "none"]
    wrapper += [word for section in _SECTIONS for word in ("--section", section)]
    with Worker(dataclasses.replace(setup, wrapper=wrapper, verbose=False)) as worker:
        try:
            worker.request(RunForNcu(case, variant), _SLOWER * timeout)
        except WorkerLost as lost:
            return f"{worker.take_output()}\n{variant} failed under ncu: {lost}"
        return worker.finish(timeout)
