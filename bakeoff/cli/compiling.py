"""Compiles every declared kernel before it is needed, on all cores."""

import multiprocessing
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from bakeoff.dropin import interception
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.build_cache import cache_folder
from bakeoff.harness.launch import cpu
from bakeoff.harness.launch.cuda import CompileError, no_gpu
from bakeoff.harness.launch.cuda.source import Source

CPU = "cpu"


class _Job(NamedTuple):
    label: str
    arch: str
    build: Callable[[], object]


# Forked children find their work here, plugins' sources among it.
_jobs: list[_Job] = []


def compile_ahead(archs: Sequence[str], only: Sequence[str], say: Callable[[str], None]) -> int:
    """Builds each source and setting whose label holds every text of `only`. Returns how many failed."""
    for arch in archs:
        if not re.fullmatch(rf"sm_[0-9]{{2,3}}[af]?|{CPU}", arch):
            raise InvalidArgument(f"--arch {arch}: write {CPU}, or an architecture such as sm_90")
    if not archs and no_gpu():
        say(f"{no_gpu()}; for the CUDA kernels, name an architecture, as in --arch sm_90")
    archs = archs or [CPU, *([] if no_gpu() else ["sm_{}{}".format(*torch.cuda.get_device_capability())])]

    def is_chosen(label: str) -> bool:
        return all(text in label for text in only)

    _jobs[:] = [job for arch in archs for job in _jobs_for(arch, is_chosen, say) if is_chosen(job.label)]
    if not _jobs:
        raise InvalidArgument("there is nothing to compile")
    say(f"compiling {len(_jobs)} settings into {cache_folder()}")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")) as pool:
        failures = [failure for failure in pool.map(_build, range(len(_jobs))) if failure]
    for failure in failures:
        say(failure)
    return len(failures)


def _jobs_for(arch: str, is_chosen: Callable[[str], bool], say: Callable[[str], None]) -> Iterator[_Job]:
    if arch == CPU:
        yield _Job(_label("c++", interception.SOURCE, {}), arch, interception.native_code)
        for program in cpu.Program.declared:
            for types in program.ahead:
                yield _Job(_label("numba", program.path, types), arch, partial(program.build, types))
        return
    for source in Source.declared:
        jobs = [
            _Job(_label(type(source).__name__, source.path, defines), arch, partial(source.prepare, arch, defines))
            for defines in source.ahead
        ]
        if any(is_chosen(job.label) for job in jobs) and (reason := source.unavailable()):
            say(f"{source.path.name} is left out: {reason}")
        else:
            yield from jobs


def _label(kind: str, path: Path, settings: Mapping[str, object]) -> str:
    return " ".join([kind, "/".join(path.parts[-2:]), *(f"{name}={value}" for name, value in settings.items())])


def _build(number: int) -> str | None:
    job = _jobs[number]
    try:
        job.build()
    except CompileError as error:
        return f"{job.label} for {job.arch}: {error}"
    return None
