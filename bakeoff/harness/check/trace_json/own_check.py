"""The check that FlashInfer-Trace and SOL-ExecBench apply themselves."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.check.trace_json.problem import TraceProblem
from bakeoff.harness.check.trace_json.reader import PROBLEMS, Bound
from bakeoff.harness.check.trace_json.workloads import Workload
from bakeoff.harness.common.packed import comparable
from bakeoff.harness.ops import REGISTRY

# The formats' own check: this for both `atol` and `rtol`, on this many draws of the inputs.
_THEIR_TOLERANCE, _FLASHINFER_TRIALS, _SOL_TRIALS = 1e-2, 3, 10


def their_check(op: str, variant: str, number: int) -> dict[str, Any]:
    """Whether the format's own check passes on one workload, with the largest errors that it sees."""
    problem, bound = PROBLEMS[op], REGISTRY.variants[op, variant].function
    assert isinstance(bound, Bound)
    workload, comparisons = problem.workloads[number], list[tuple[bool, float, float]]()
    for seed in range(_FLASHINFER_TRIALS if workload.is_flashinfers else _SOL_TRIALS):
        inputs = problem.drawn(number, workload.sizes, seed)
        expected, found = (
            function([inputs[name].clone() for name in problem.tensors], number, workload.sizes)
            for function in (problem.as_function(), bound.function)
        )
        if _forms(found) != _forms(expected):
            return {"passes_own_check": False}
        comparisons += (
            _compared(comparable(a).float(), comparable(b).float(), problem, workload)
            for a, b in zip(found, expected, strict=True)
        )
    passes, absolute, relative = zip(*comparisons, strict=True)
    return {"passes_own_check": all(passes), "max_absolute_error": max(absolute), "max_relative_error": max(relative)}


def _forms(outputs: Sequence[Any]) -> list[Any]:
    return [isinstance(x, Tensor) and (x.shape, x.dtype) for x in outputs]


def _compared(found: Tensor, expected: Tensor, problem: TraceProblem, workload: Workload) -> tuple[bool, float, float]:
    """Whether they match, and the largest absolute and relative errors among the finite ones."""
    rule = workload.data.get("tolerance") or {}
    if rule.get("allow_negative_inf"):
        kept = (found != -math.inf) | (expected != -math.inf)
        found, expected = found[kept], expected[kept]
    if not found.numel():
        return True, 0.0, 0.0
    atol, rtol = rule.get("max_atol", _THEIR_TOLERANCE), rule.get("max_rtol", _THEIR_TOLERANCE)
    error, size = (found - expected).abs(), expected.abs()
    if workload.is_flashinfers:
        relative, share = error / (size + 1e-8), 0.95 if problem.definition.op_type == "moe" else 1.0
        is_off, is_sane = (error > atol) & (relative > rtol), bool(found.isfinite().all())
    else:
        relative, share = error / size.clamp(min=atol), rule.get("required_matched_ratio", 0.99)
        is_off = error > atol + rtol * size
        is_within_cap = bool(error.max() <= (rule.get("max_error_cap") or math.inf))
        is_sane = bool(error.isfinite().all()) and is_within_cap and (bool(found.any()) or not expected.any())
    passes = is_sane and 1 - int(is_off.sum()) / is_off.numel() >= share
    absolute, largest = (float(torch.nan_to_num(x, 0, 0).max()) for x in (error, relative))
    return passes, absolute, largest
