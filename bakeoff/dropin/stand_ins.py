"""Answers a CPU call with torch's ops, in the very bits that our kernel gives, while another process compiles that."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common.bits import bits
from bakeoff.harness.common.build_cache import WAIT
from bakeoff.harness.launch.plans import Planned
from bakeoff.harness.launch.plans.buffers import dense_strides
from bakeoff.harness.ops import REGISTRY, Variant
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.variants.common.unsorted import sorts_anyway

_COMMAND = "import json, sys; sys.path[:], *call = json.loads(sys.argv[1]); from {0} import _compile; _compile(*call)"
_compilers: dict[Path, subprocess.Popen[bytes]] = {}  # by the file that each is to build


def stand_in(op: str, x: Tensor, arguments: tuple[Any, ...]) -> tuple[Tensor, ...] | None:
    """For a stable sort, or a top-k, whose ties go to the first. None if torch's own call gives the same."""
    if op == "index_select":
        return None
    x = x.detach()
    outputs: Any
    if op == "sort":
        dim, descending = arguments
        outputs, k, in_order = torch.sort(x, dim=dim, descending=descending, stable=True), x.shape[dim], True
    else:
        k, dim, largest, in_order = arguments
        outputs = torch.topk(x, min(k + 1, x.shape[dim]), dim, largest)
        ahead, behind = (outputs.values.narrow(dim, at, outputs.values.shape[dim] - 1) for at in (0, 1))
        if not ((ahead > behind) | (ahead < behind)).all():  # a tie, or a NaN
            outputs = torch.sort(x, dim=dim, descending=largest, stable=True)
    indices = outputs.indices.narrow(dim, 0, k)
    if not (in_order or sorts_anyway(x.shape[dim], k)):
        indices = indices.sort(dim).values
    indices = indices.clone(memory_format=torch.contiguous_format)
    values = bits(x).gather(dim, indices).view(x.dtype)  # torch may not keep a NaN's bits
    return tuple(one.as_strided(one.shape, dense_strides(one.shape)).detach() for one in (values, indices))


def may_stand_in(variant: Variant, x: Tensor) -> bool:
    is_ours = x.is_cpu and variant.is_built_in and isinstance(variant.function, Planned)
    return is_ours and variant.op in ("topk", "sort", "index_select") and not os.environ.get(WAIT)


def is_being_built(missing: Path, variant: Variant, *call: Any) -> bool:
    """The first time, it starts a process that may outlast the program. If that fails, the caller builds."""
    if missing not in _compilers:
        job = [sys.path, variant.op, variant.name, torch.get_num_threads(), list(map(_described, call))]
        command = [sys.executable, "-P", "-c", _COMMAND.format(__name__), json.dumps(job, default=str)]
        silent: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        _compilers[missing] = subprocess.Popen(command, start_new_session=True, **silent)
    return _compilers[missing].poll() is None


def _described(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return [value.shape, value.stride(), str(value.dtype).removeprefix("torch.")]


def _compile(op: str, name: str, threads: int, described: list[Any]) -> None:
    """A plan reads no data, so the tensors' memory is never touched."""
    load_plugins()
    torch.set_num_threads(threads)
    values = [
        torch.empty_strided(*one[:2], dtype=getattr(torch, one[2])) if isinstance(one, list) else one
        for one in described
    ]
    variant = REGISTRY.variants[op, name]
    assert isinstance(variant.function, Planned)
    variant.function.plan(*values, **variant.params)
