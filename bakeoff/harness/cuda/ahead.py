"""Compiles every declared CUDA source before it is needed, on all cores."""

import multiprocessing
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import torch

from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.core.build_cache import cache_folder
from bakeoff.harness.cuda.driver import no_gpu
from bakeoff.harness.cuda.source import CompileError, Defines, Source


def compile_ahead(archs: Sequence[str], only: Sequence[str], say: Callable[[str], None]) -> int:
    """Builds each source and setting whose label holds every text of `only`. Returns how many failed."""
    for arch in archs:
        if not re.fullmatch(r"sm_[0-9]{2,3}[af]?", arch):
            raise InvalidArgument(f"--arch {arch}: write an architecture such as sm_90")
    if not archs and no_gpu():
        raise InvalidArgument(f"{no_gpu()}, so name an architecture, as in --arch sm_90")
    archs = archs or ["sm_{}{}".format(*torch.cuda.get_device_capability())]

    jobs = []
    for number, source in enumerate(Source.declared):
        chosen = [defines for defines in source.ahead if all(text in _label(source, defines) for text in only)]
        if chosen and (reason := source.unavailable()):
            say(f"{source.path.name} is left out: {reason}")
        else:
            jobs += [(number, arch, defines) for arch in archs for defines in chosen]
    if not jobs:
        raise InvalidArgument("there is nothing to compile")

    say(f"compiling {len(jobs)} settings into {cache_folder()}")
    # Forked, so that the children know the plugins' sources. They only compile.
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")) as pool:
        failures = [failure for failure in pool.map(_build, *zip(*jobs, strict=True)) if failure]
    for failure in failures:
        say(failure)
    return len(failures)


def _label(source: Source, defines: Defines) -> str:
    settings = (f"{name}={value}" for name, value in defines.items())
    return " ".join([type(source).__name__, "/".join(source.path.parts[-2:]), *settings])


def _build(number: int, arch: str, defines: Defines) -> str | None:
    source = Source.declared[number]
    try:
        source.prepare(arch, defines)
    except CompileError as error:
        return f"{_label(source, defines)} for {arch}: {error}"
    return None
