"""What all variants share is reset between them, and what disturbs a sample is noticed. Drivers are stand-ins."""

import itertools
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest
import torch
from cuda.bindings import driver

import bakeoff
from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.machine.persisting import PersistingL2
from bakeoff.harness.common.machine.settings import TorchSettings, cudnn_without_tf32, tf32_settings
from bakeoff.harness.common.nvml import GpuMonitor, GpuState
from bakeoff.harness.gate import bursts
from bakeoff.harness.measure.timing import cpu_load, disturbance, sampler, timers
from bakeoff.harness.measure.timing.datasets import Datasets
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.measure.timing.measurement import Measurement
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.arguments import Arguments
from tests.helpers import case, wait_until


@pytest.mark.parametrize(
    "change",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
    ],
)
def test_tf32_is_reset_however_it_was_set(change):
    settings, gpu = TorchSettings(), torch.device("cuda")
    assert settings.restore() == [] and tf32_settings(gpu) == {"matmul": False, "convolution": True}
    change()
    changed = tf32_settings(gpu)
    assert changed["matmul"] == changed["convolution"]
    with cudnn_without_tf32():
        assert not torch.backends.cudnn.allow_tf32 and not tf32_settings(gpu)["convolution"]
    assert tf32_settings(gpu) == changed
    assert settings.restore() == ["the TF32 flags"]
    assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (False, True)
    assert settings.restore() == []


class StandInDriver:
    CUlimit, CUstreamAttrID, CUstreamAttrValue = driver.CUlimit, driver.CUstreamAttrID, driver.CUstreamAttrValue

    def __init__(self):
        self.set_aside, self.policy, self.resets = 1024, driver.CUstreamAttrValue(), 0

    def cuCtxGetLimit(self, limit):
        return 0, self.set_aside

    def cuCtxSetLimit(self, limit, size):
        self.set_aside = size

    def cuStreamGetAttribute(self, stream, attribute):
        return 0, self.policy

    def cuStreamSetAttribute(self, stream, attribute, policy):
        self.policy = policy

    def cuCtxResetPersistingL2Cache(self):
        self.resets += 1


def test_persisting_lines_are_released_and_reported():
    gpu = StandInDriver()
    l2 = PersistingL2(gpu, lambda: 7)
    assert (l2.restore(), gpu.resets) == ([], 0)
    gpu.set_aside, gpu.policy.accessPolicyWindow.num_bytes = 2**25, 4096
    assert l2.restore() == ["the L2 cache's persisting size", "the stream's L2 access policy"]
    assert (gpu.set_aside, gpu.policy.accessPolicyWindow.num_bytes, gpu.resets) == (1024, 0, 1)
    l2.release_lines()
    assert (gpu.resets, l2.restore()) == (2, [])


def test_the_gpus_clock_throttling_and_other_users_are_read(monkeypatch):
    def find(uuid):
        if uuid not in ("GPU-0", "MIG-7"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return uuid

    assert GpuMonitor("0").state() == GpuState()
    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": find,
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": {"MIG-7": "GPU-0"}.get,
        "nvmlDeviceGetClockInfo": lambda handle, clock: {"GPU-0": 1200}[handle],
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda handle: 0x4 | 0x20 | 0x40,
        "nvmlDeviceGetComputeRunningProcesses": {"GPU-0": [1, 2, 3], "MIG-7": [1]}.get,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    states = [GpuState(1200, "heat", True, 2), GpuState(1200, "heat", True, 0), GpuState()]
    assert [GpuMonitor(uuid).state() for uuid in "078"] == states


@pytest.mark.parametrize(("threads", "others", "said"), [(4, 0.2, False), (4, 1, True), (2, 1, False), (2, 3, True)])
def test_other_programs_count_once_they_take_cores_that_the_worker_needs(monkeypatch, threads, others, said):
    readings = iter([cpu_load._Reading(-1, 0, 0), cpu_load._Reading(0, others + 1, 1)])
    monkeypatch.setattr(cpu_load.os, "sched_getaffinity", lambda pid: range(4))
    monkeypatch.setattr(cpu_load.CpuLoad, "_read", lambda self: next(readings))
    assert cpu_load.CpuLoad(threads).contention() == f"other programs used {others:.1f} of 4 cores" * said


@pytest.fixture
def timed(own_registry, monkeypatch):
    """Measures a variant on a made-up clock. `cost(call, x)` gives the microseconds that it runs, and that it waits."""
    now = SimpleNamespace(us=0, waited=0, calls=0)
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: 1000 * now.us)
    monkeypatch.setattr(sampler, "perf_counter", lambda: now.us / 1e6)
    monkeypatch.setattr(disturbance, "waited_us", lambda: now.waited)

    def measure(cost, *, contention="", seeds=1, answer=torch.sum):
        monkeypatch.setattr(cpu_load.CpuLoad, "contention", lambda self: contention)

        @bakeoff.variant("sum")
        def made_up(x, dim):
            now.calls += 1
            runs, waits = cost(now.calls, x)
            now.us, now.waited = now.us + runs + waits, now.waited + waits
            return answer(x, dim)

        rows, variants = [], [REGISTRY.variants["sum", "made_up"]]
        arguments = Device("cpu"), "wall", Floor(1e9, 0.0), 1, lambda name: nullcontext(), rows.append, seeds
        Measurement(case("sum", [3, 50]), *arguments).run(variants)
        return rows[0]

    return measure


def test_disturbed_samples_are_taken_again(timed):
    row = timed(lambda call, x: (6000, 9000 * (call % 3 > 0)), contention="busy")
    assert (set(row.samples_us), row.noisy, row.disturbance) == ({6000}, False, "busy")


def test_a_row_with_too_few_clean_samples_is_noisy(timed):
    row = timed(lambda call, x: (6000, 9000), contention="busy")
    assert (row.time_us, row.noisy) == (15000, True)


def test_a_row_with_a_wide_interval_is_noisy(timed):
    row = timed(lambda call, x: (10_000 * (1 + 2 * (call % 3)), 0))
    assert (row.noisy, row.disturbance) == (True, "")


def test_unseen_data_is_none_of_the_rotated_data():
    data = Datasets(Arguments(REGISTRY.ops["sum"], case("sum", [3, 50]), torch.device("cpu")).protect())
    assert len({one.checksum() for one in (*data.rotated, data.held_out, data.unseen())}) == 5


def test_an_answer_that_is_stored_during_the_timed_calls_is_found_out(timed):
    answers = []
    REGISTRY.ops["sum"] = replace(REGISTRY.ops["sum"], deterministic=False)

    def answer(x, dim):
        answers.append(x.sum(dim))
        return answers[:3][-1].clone()

    # The fastest call is the one whose answer is stored.
    row = timed(lambda call, x: (100 if call == 3 else 101, 0), answer=answer)
    assert row.status == "wrong" and "a cached answer came back" in row.message


def test_the_slowest_of_many_seeds_is_reported(timed):
    unlucky = Arguments(REGISTRY.ops["sum"], case("sum", [3, 50], seed=11), torch.device("cpu"))
    row = timed(lambda call, x: (400 if torch.equal(x, unlucky.tensors["x"]) else 100, 0), seeds=20)
    assert [row.time_us, row.seeds, row.slowest_seed, row.slowest_us] == [100, 20, 11, 400]


def test_a_gates_own_workers_are_not_other_programs():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            loads = [cpu_load.CpuLoad(1, lambda pids=pids: pids) for pids in ([busy.pid], [])]
            wait_until(lambda: loads[0]._read().own - loads[1]._read().own > 0.2)
        finally:
            busy.kill()
    assert loads[0]._read().own - loads[1]._read().own > 0.1  # it still counts once it has ended


@pytest.mark.parametrize(
    ("contention", "waits", "expected"),
    [("", [9], (14, "")), ("busy", [9] + [0] * 5, (9, "")), ("busy", [9], (14, "busy"))],
)
def test_a_gate_drops_the_turns_in_which_a_worker_waited_for_a_core(monkeypatch, contention, waits, expected):
    now, each = SimpleNamespace(waited=0), itertools.cycle(waits)

    def request(job, timeout):
        now.waited += next(each) * 1e9
        return [100] * job.count

    monkeypatch.setattr(bursts, "waited_us", lambda pid: now.waited)
    workers, runs = [SimpleNamespace(pid=1, request=request)] * 2, [(case("sum", [3]), "torch")] * 2
    paired = bursts.paired_bursts(workers, runs, 100, 0, 60, SimpleNamespace(contention=lambda: contention))
    assert (len(paired.times_us), paired.disturbance) == expected


def test_a_core_is_found_by_its_number_though_others_are_offline(monkeypatch):
    stat = "cpu 9 9 9 9 9 9 9 9\ncpu0 7 0 0 0 0 0 0 0\ncpu2 200 0 100 900 50 0 0 0\ncpu4 7 0 0 0 0 0 0 0\n"
    monkeypatch.setattr(cpu_load, "Path", lambda name: SimpleNamespace(read_text=lambda: stat))
    monkeypatch.setattr(cpu_load.os, "sched_getaffinity", lambda pid: {2})
    assert cpu_load.CpuLoad(1)._read().busy == 300 / cpu_load.os.sysconf("SC_CLK_TCK")
