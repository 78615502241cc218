"""Verdicts as the evaluations of FlashInfer-Trace and SOL-ExecBench."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bakeoff.harness.check.trace_json.solution import read_solution
from bakeoff.harness.check.verdicts import RIGHT, Judgement
from bakeoff.harness.common import Kind, OutputKind, Status

_LIBRARIES = ("torch", "triton", "driver")
_STATUSES = {
    Kind.TIMEOUT: "TIMEOUT",
    Kind.BUILD: "COMPILE_ERROR",
    Kind.DTYPE: "INCORRECT_DTYPE",
    Kind.SHAPE: "INCORRECT_SHAPE",
    Kind.FORM: "INCORRECT_SHAPE",
}
# Marks the lines that may be replaced.
_LOG = "Judged by bakeoff"


def _are_all_ours(text: str) -> bool:
    try:
        return all(json.loads(line)["evaluation"]["log"].startswith(_LOG) for line in text.split("\n") if line.strip())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


EVALUATIONS = OutputKind("a file of bakeoff's evaluations", _are_all_ours)


def write_evaluations(path: Path, judgements: Iterable[Judgement], environment: Mapping[str, Any]) -> None:
    """A line for each solution and workload. A solution that is wrong on one workload passes on none."""
    libraries = {name: str(environment[name]) for name in _LIBRARIES if environment.get(name)}
    EVALUATIONS.write(
        path, "".join(f"{json.dumps(trace)}\n" for one in judgements for trace in _traces(one, libraries))
    )


def _traces(judgement: Judgement, libraries: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    if not judgement.workloads:  # as for a solution that is not well formed
        return
    solution, status = read_solution(Path(judgement.solution)), _status(judgement)
    for own in judgement.workloads:
        if judgement.verdict == RIGHT and "time_us" not in own:
            continue  # neither format has a pass without a time
        errors = {name: own.get(name, 0.0) for name in ("max_absolute_error", "max_relative_error")}
        evaluation: dict[str, Any] = {
            "log": ". ".join(filter(None, [_LOG, judgement.reason, judgement.case and f"Input: {judgement.case}"])),
            "status": status,
            "environment": {"hardware": judgement.hardware, "libs": libraries},
            "timestamp": datetime.now(UTC).isoformat(),
        }
        if status in ("PASSED", "INCORRECT_NUMERICAL"):
            evaluation["correctness"] = errors | {"extra": {"passes_own_check": own["passes_own_check"]}}
        if status == "PASSED":
            evaluation["performance"] = {
                "latency_ms": own["time_us"] / 1000,
                "reference_latency_ms": own["reference_us"] / 1000,
                "speedup_factor": own["reference_us"] / own["time_us"],
            }
        names = {"definition": solution.definition, "solution": solution.name}
        yield {"evaluation": evaluation, **names, "workload": own["workload"]}


def _status(judgement: Judgement) -> str:
    if judgement.verdict == RIGHT:
        return "PASSED"
    if judgement.failure is None:
        return "RUNTIME_ERROR"
    otherwise = "INCORRECT_NUMERICAL" if judgement.failure.status == Status.WRONG else "RUNTIME_ERROR"
    return _STATUSES.get(judgement.failure.kind, otherwise)
