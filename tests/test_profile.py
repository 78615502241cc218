"""A GPU's timeline and its bound, from a trace written here in the profiler's format, and from a real one."""

import pytest
import torch

import bakeoff
from bakeoff.harness.report.profiling.bounds import bound
from bakeoff.harness.report.profiling.ncu import ncu_report
from bakeoff.harness.report.profiling.timeline import Step, timeline
from bakeoff.harness.workers import Setup
from tests.helpers import case


def event(cat, name, ts, dur=0, **args):
    return {"cat": cat, "name": name, "ts": ts, "dur": dur, "args": args}


def kernel(name, ts, dur):
    return event(
        "kernel", name, ts, dur, grid=[8, 2, 1], block=[256, 1, 1], **{"registers per thread": 40, "shared memory": 96}
    )


EVENTS = [
    {"name": "process_name", "ph": "M"},
    event("user_annotation", "call", 100, 50),
    event("gpu_user_annotation", "call", 110, 70),
    kernel("second", 160, 20),  # it runs after the host's call has returned
    kernel("first", 110, 10),
    event("gpu_memcpy", "Memcpy DtoH", 125, 2),
    event("cpu_instant_event", "[memory]", 101, Bytes=512),
    event("cpu_instant_event", "[memory]", 140, Bytes=-512),
    event("cuda_runtime", "cudaMemcpyAsync", 120),
    event("cuda_runtime", "cudaStreamSynchronize", 121),
    event("cuda_runtime", "cudaDeviceSynchronize", 151),  # the harness's own
]


def test_a_timeline_has_the_devices_steps_in_order_with_their_gaps():
    line = timeline(EVENTS, "call", on_cpu=False)
    assert line.steps == [
        Step("kernel", "first", 10, 0, "8x2", "256", 40, 96),
        Step("copy", "Memcpy DtoH", 2, 5),
        Step("kernel", "second", 20, 33, "8x2", "256", 40, 96),
    ]
    assert line[1:] == (50, 2, 1, 1, 512, 1)


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"time_us": 40, "host_us": 90}, "host"),
        ({"time_us": 15, "host_us": 9}, "launches"),
        ({"time_us": 40, "floor_us": 23, "gb_per_s": 1500}, "memory"),
        ({"time_us": 40, "floor_us": 33, "gb_per_s": 150}, "compute"),
    ],
)
def test_what_bounds_a_call(figures, expected):
    row = {"host_us": 9, "floor_share": 0.6, "tflop_per_s": 300} | figures
    environment = {"device": "cuda", "timer": "cold", "launch_us": 3, "bytes_per_us": 3e6}
    assert bound(row, timeline(EVENTS, "call", on_cpu=False), environment)[0] == expected


def test_ncu_wraps_the_worker_and_is_heard_to_its_end(write, tmp_path, monkeypatch):
    write("ncu", '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift 2; done\n"$@"\necho the report of ncu')
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    plugin = (
        "import contextlib, torch\ntorch.cuda.profiler.profile = lambda: print('profiling') or contextlib.nullcontext()"
    )
    report = ncu_report(Setup("cpu", (write("no_gpu.py", plugin),)), case("sum", [9]), "torch", 30)
    assert report.split("\n")[-3:] == ["profiling", "the report of ncu", ""]


@pytest.mark.gpu
def test_on_a_gpu():
    def waits(x, dim):
        return x.sum(dim) * torch.ones((), device=x.device).item()

    rows = bakeoff.profile({"op": "sum", "shape": [8192, 8192]}, variants=["cooperative", waits], device="cuda")
    ours, waiting = (rows[rows["variant"] == name].iloc[0] for name in ("cooperative", "waits"))
    assert (ours["launches"], ours["syncs"], ours["bound"]) == (1, 0, "memory") and ours["registers"] > 0
    assert (waiting["launches"], waiting["copies"], waiting["syncs"]) == (3, 1, 1)
