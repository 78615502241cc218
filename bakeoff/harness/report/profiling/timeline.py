"""Reads one call out of a Chrome trace from torch's profiler."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Event = Mapping[str, Any]

KERNEL, COPY, FILL, OPERATOR = "kernel", "copy", "fill", "operator"
_ON_THE_DEVICE = {"kernel": KERNEL, "gpu_memcpy": COPY, "gpu_memset": FILL}
_COPYING_OPERATORS = ("aten::copy_", "aten::cat")
_WAITS = re.compile(r"(cuda|cu|hip)(Device|Stream|Event|Ctx)Synchronize|(cuda|hip)Memcpy$|cuMemcpy\w+_v2$")


class Step(NamedTuple):
    """A kernel, a copy or a fill on a GPU, or one of torch's operators on a CPU."""

    kind: str
    name: str
    step_us: float
    gap_us: float  # idle since the steps before it ended
    grid: str = ""
    block: str = ""
    registers: int | None = None
    shared_bytes: int | None = None


class Timeline(NamedTuple):
    steps: list[Step]
    traced_us: float  # the host's time for the call, which the profiler lengthens
    launches: int
    copies: int
    allocations: int
    allocated_bytes: int
    syncs: int


def timeline(events: Sequence[Event], label: str, on_cpu: bool) -> Timeline:
    """The steps of the call inside the annotation named `label`.

    The device may go on after that annotation has ended.
    """
    span = next(one for one in events if one.get("cat") == "user_annotation" and one["name"] == label)
    during = [one for one in events if "ts" in one and span["ts"] <= one["ts"] <= span["ts"] + span["dur"]]
    operators = [one for one in during if one.get("cat") == "cpu_op"]
    taken = [size for one in during if one.get("name") == "[memory]" and (size := one["args"]["Bytes"]) > 0]
    calls = [one for one in during if one.get("cat") in ("cuda_runtime", "cuda_driver")]
    work = _outermost(operators) if on_cpu else [one for one in events if one.get("cat") in _ON_THE_DEVICE]

    steps, end = [], span["ts"] if on_cpu else None
    for event in sorted(work, key=lambda one: one["ts"]):
        steps.append(_step(event, 0 if end is None else max(event["ts"] - end, 0)))
        end = max(end or 0, event["ts"] + event["dur"])
    copies = (
        [one for one in operators if one["name"] in _COPYING_OPERATORS]
        if on_cpu
        else [s for s in steps if s.kind == COPY]
    )
    syncs = sum(bool(_WAITS.match(one["name"])) for one in calls)
    launches = sum(step.kind == KERNEL for step in steps)
    return Timeline(steps, span["dur"], launches, len(copies), len(taken), sum(taken), syncs)


def has_own_kernel(events: Sequence[Event]) -> bool:
    """Whether any kernel was launched from outside torch's own operators."""
    kernels = {one["args"].get("correlation") for one in events if one.get("cat") == "kernel"}
    calls = [one for one in events if one.get("cat") in ("cuda_runtime", "cuda_driver")]
    operators = _outermost([one for one in events if one.get("cat") == "cpu_op" and one["name"].startswith("aten::")])
    launches = (call["ts"] for call in calls if call["args"].get("correlation") in kernels)
    return not all(any(one["ts"] <= at <= one["ts"] + one["dur"] for one in operators) for at in launches)


def _outermost(operators: Sequence[Event]) -> list[Event]:
    found, end = [], float("-inf")
    for event in sorted(operators, key=lambda one: (one["ts"], -one["dur"])):
        if event["ts"] >= end:
            found.append(event)
            end = event["ts"] + event["dur"]
    return found


def _step(event: Event, gap_us: float) -> Step:
    details = event.get("args", {})
    grid, block = (
        "x".join(map(str, details.get(key, ()))).removesuffix("x1").removesuffix("x1") for key in ("grid", "block")
    )
    kind = _ON_THE_DEVICE.get(event["cat"], OPERATOR)
    registers, shared = details.get("registers per thread"), details.get("shared memory")
    return Step(kind, event["name"], event["dur"], gap_us, grid, block, registers, shared)
