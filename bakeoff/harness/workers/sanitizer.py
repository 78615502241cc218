"""Runs the worker under compute-sanitizer, and reads its reports."""

import dataclasses
import itertools
import os
import re
import shutil
from pathlib import Path

from bakeoff.harness.common import Failure, InvalidArgument, Kind
from bakeoff.harness.workers.client import Setup

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")

_PREFIX = "========="
_REPORT = re.compile(r"Invalid|Uninitialized|Race reported|hazard|Barrier error|Misaligned|Out-of-range|Illegal")
_SUMMARY = re.compile(r"SUMMARY|COMPUTE-SANITIZER")
_REFUSAL = re.compile(r"Device not supported|Failed to initialize|Internal Sanitizer Error|Unable to")


def under_sanitizer(setup: Setup, tool: str) -> Setup:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if program is None:
        raise InvalidArgument("--sanitize needs compute-sanitizer, which is not on PATH or in CUDA_HOME")
    wrapper = [program, "--tool", tool, "--target-processes", "all", "--print-limit", "0"]
    # A failed API call reaches the variant as an error anyway, and libraries make some on purpose.
    wrapper += ["--show-backtrace", "no", "--report-api-errors", "no"]
    # Inside one of torch's cached blocks, a stray access would be neither out of bounds nor uninitialised.
    variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool in ("memcheck", "initcheck") else {}
    return dataclasses.replace(setup, wrapper=wrapper, variables={**setup.variables, **variables})


def first_report(output: str, tool: str) -> Failure | None:
    """Raises if the sanitizer is not checking at all."""
    lines = [line.removeprefix(_PREFIX).strip() for line in output.splitlines() if line.startswith(_PREFIX)]
    for at, line in enumerate(lines):
        if _REPORT.search(line) and not _SUMMARY.search(line):
            report = " ".join(itertools.takewhile(bool, lines[at : at + 5]))
            report = re.sub(r"^(Error|Warning): ", "", report)
            kind = re.split(r" of size| between| at |\. ", report)[0]
            return Failure(Kind.SANITIZER, f"{tool} reports {kind}", report.removeprefix(kind).lstrip(". ")[:400])
        if _REFUSAL.search(line):
            raise InvalidArgument(f"compute-sanitizer cannot check here: {line}")
    return None
