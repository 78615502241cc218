"""The fuzzer on faults that it finds quickly. benchmarks/fuzzer_detection.py tries them all, on five seeds."""

import random
import subprocess
import sys
from collections import Counter

import pynvml
import pytest
import torch

import bakeoff
from bakeoff.harness.common.dtypes import STANDARD
from bakeoff.harness.fuzz.cases.opening import opening
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import Trial, step_names
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.harness.workers import Setup, Worker
from bakeoff.harness.workers.sanitizer import first_report
from tests.helpers import ROOT, SIGNATURES, batch_of, case, fuzz_space, large_cases, run

PLUGINS = ROOT / "tests" / "plugins"
TOPK = SIGNATURES["topk"]
# Far more than any of these needs: the number of cases ends a search, so a slow machine changes nothing.
BUDGET = 600


@pytest.fixture(autouse=True)
def unhurried_shrinking(monkeypatch):
    for limit in ("_SHRINK_SECONDS", "_COSTLY_SHRINK_SECONDS"):
        monkeypatch.setattr(f"bakeoff.harness.fuzz.hunt.{limit}", BUDGET)


@pytest.fixture(scope="module")
def worker():
    with Worker(Setup("cpu", (str(PLUGINS / "faulty.py"), str(PLUGINS / "disasters.py")), threads=1)) as worker:
        yield worker


def hunt(worker, *names, op="topk", cases=400, timeout=60):
    worker.retire()
    search = Hunt(Runner(worker, timeout=timeout), SIGNATURES[op], names, None, lambda line: None)
    search.run(budget=BUDGET, most_trials=cases, seed=1)
    return search


def test_the_space_holds_every_feature():
    trials = batch_of(fuzz_space(TOPK), 1500).draw()
    cases = [trial.case for trial in trials]
    assert {(len(c.shape), c.dim) for c in cases} == {(rank, dim) for rank in range(1, 7) for dim in range(rank)}
    assert {(c.dtype, c.values) for c in cases} == {(dtype, values) for dtype in STANDARD for values in PATTERNS}
    assert len({(step, c.largest, c.sorted) for c in cases for step in step_names(c.layout)}) == 8 * 4
    edges = Counter()
    for c in cases:
        edges.update({"k=0": c.k == 0, "k=n": c.k == c.n > 1, "no rows": c.rows == 0, "many rows": c.rows > 65535})
        edges.update({"long": c.n > 10**6, "2^e+1": c.n > 1000 and (c.n - 1).bit_count() == 1})
    for trial in trials:
        edges.update({"before": bool(trial.before), "repeated": trial.calls >= 35, "swap": trial.swap})
    assert min(edges.values()) >= 10, edges


@pytest.mark.parametrize("op", ["topk", "index_select", "cumsum"])
def test_the_opening_has_long_rows_whatever_values_an_op_takes(op):
    assert {4097, 32771} <= {trial.case.n for trial in opening(fuzz_space(SIGNATURES[op]), random.Random(0), 2**26)}


def test_the_large_tier_passes_both_limits():
    cases = large_cases(fuzz_space(TOPK), 100)
    assert all(case.placement.length * case.dtype.itemsize > 2**31 for case in cases)
    assert any(c.n > 2**31 for c in cases) and any(c.elements > 2**31 and c.rows > 65535 for c in cases)


def test_hypothesis_shrinks_a_drawn_trial():
    batch = batch_of(fuzz_space(TOPK), 300, seed=3)

    def fails(trial):
        return trial.case.n >= 3000 and trial.case.dtype == "int32"

    start = next(trial for trial in batch.draw() if fails(trial) and trial.case.rows > 1)
    small = batch.shrink(start, fails).case
    assert fails(Trial(small)) and small.elements <= start.case.elements
    assert (small.layout, small.values) == ("contiguous", "normal") != (start.case.layout, start.case.values)


def test_other_ways_of_breaking_ties_are_no_finding(worker):
    search = hunt(worker, "prefers_first", "prefers_last")
    assert search.tally.cases == 400 and not search.findings


@pytest.mark.parametrize(
    ("name", "words", "smallest"),
    [
        ("returns_one_for_k_0", "wrong shape", "topk 1 dim=0 k=0 largest=true sorted=true float32 seed=0"),
        (
            "writes_one_past_the_end",
            "2 bytes after the end",
            "topk 3 dim=0 k=3 largest=true sorted=true float32 seed=0",
        ),
        ("trusts_empty_to_be_zero", "ind", "topk 513 dim=0 k=513 largest=true sorted=true float32 seed=0"),
        ("crashes_on_a_misaligned_vector", "SIGSEGV (Segmentation fault) (faulty.py", "topk 64 dim=0 "),
        ("reuses_its_outputs", "an earlier result was overwritten", "on new data at the same address"),
        ("keeps_the_tail_of_a_longer_call", "out of range", "after a call on topk "),
        ("assumes_dense_rows", "not the input at its index", "topk 2x1 dim=1 k=1 "),
    ],
)
def test_a_fault_is_found_and_shrunk(worker, name, words, smallest):
    findings = hunt(worker, name).findings
    assert any(words in f.failure.message and smallest in str(f.trials[0]) for f in findings), [
        f.lines() for f in findings
    ]
    assert not any(finding.rate for finding in findings)


@pytest.mark.parametrize(
    ("op", "name", "cases", "smallest"),
    [
        ("topk", "wrong_inside_narrow_limits", 20, "70000 dim=0 k=37 largest=false"),
        ("topk", "wrong_at_its_own_limit", 400, "topk 12345 dim=0 k=1 "),
        ("topk", "ranks_int16_as_unsigned", 100, " int16 "),
        ("sort", "ranks_int8_as_unsigned", 20, " int8 "),
        ("sort", "packs_a_range_of_2_to_the_16", 400, " span16 "),
        ("index_select", "takes_its_index_for_contiguous", 100, "index_layout="),
        ("index_select", "takes_its_index_for_int64", 100, "index_dtype=int32"),
    ],
)
def test_a_fault_of_limits_ranges_or_forms_gives_one_finding(worker, op, name, cases, smallest):
    (finding,) = hunt(worker, name, op=op, cases=cases).findings
    assert smallest in str(finding.trials[0])


def test_long_rows_meet_the_pattern_that_shows_a_padded_tile(worker):
    (finding,) = hunt(worker, "pads_a_short_last_tile", cases=2500).findings
    assert finding.trials[0].case.n > 8192 and "out of range" in finding.failure.message


def test_one_fault_does_not_hide_another(worker):
    found = {(f.trials[0].case.n, f.trials[0].case.dtype) for f in hunt(worker, "twice_wrong").findings}
    assert {(2, "float16"), (3000, "float32")} <= found


@pytest.mark.parametrize("name", ["marks_taken_with_minus_infinity", "assumes_dense_rows", "compares_int64_as_doubles"])
def test_a_fault_with_many_triggers_gives_one_finding(worker, name):
    assert len(hunt(worker, name, cases=700).findings) == 1


def test_a_flaky_fault_comes_with_its_rate(worker):
    (finding,) = hunt(worker, "fails_every_tenth_call", cases=30).findings
    assert finding.rate[0] / finding.rate[1] == pytest.approx(0.1, abs=0.02)
    assert "flaky, in " in finding.lines()[0] and finding.trials[0].case.elements <= 2


def test_a_hang_is_shrunk(worker):
    (finding,) = hunt(worker, "hangs", cases=1, timeout=1).findings
    assert (finding.failure.status, finding.trials[0].case.shape) == ("timeout", (1,))


def test_a_known_fault_is_reported_and_is_no_finding(worker):
    search = hunt(worker, "unordered_on_record", cases=60)
    assert not search.tally.faults and "  known fault: it is on record" in search.tally.report()


def test_a_reproducer_fails_until_the_fault_is_fixed_and_is_replayed_first(tmp_path, write):
    name = 'x"""\'; raise SystemExit(0) # {} ../'
    source = f"""
        import torch, bakeoff
        @bakeoff.variant("topk", name={name!r})
        def mine(x, k, dim, largest, sorted):
            return torch.topk(x, k, dim, largest BUG, sorted)
    """
    plugin = write("mine.py", source.replace("BUG", "or k == 1"))
    fuzz = [
        "fuzz",
        "topk",
        "--device",
        "cpu",
        "--out",
        tmp_path / "found",
        "--plugin",
        plugin,
        "--variant",
        name,
    ]
    assert "smallest case: topk 2 dim=0 k=1 largest=false" in run(*fuzz, "--cases", 150, expect=1).stdout
    reproducer = sorted((tmp_path / "found").iterdir())[0]

    def reproduce():
        return subprocess.run([sys.executable, reproducer], capture_output=True, cwd=ROOT).returncode

    assert reproduce() == 1
    assert f"{reproducer.name} still fails" in run(*fuzz, "--cases", 1, expect=1).stderr
    write("mine.py", source.replace("BUG", ""))
    assert reproduce() == 0
    assert f"{reproducer.name} is fixed" in run(*fuzz, "--cases", 1).stderr


def right(x, k, dim, largest, sorted):
    return torch.topk(x, k, dim, largest, sorted)


def test_the_helper_for_users_tests():
    bakeoff.assert_correct("topk", right, device="cpu", cases=50, budget=BUDGET)
    limit = 20

    def local(x, k, dim, largest, sorted):
        return torch.topk(x, k, dim, largest, sorted and k <= limit)

    with pytest.raises(AssertionError, match=r"out of order.*\n  smallest case: topk \d+ dim=0 k=21 "):
        bakeoff.assert_correct("topk", local, device="cpu", cases=100, budget=BUDGET)
    with pytest.raises(AssertionError, match="no case passed"):
        bakeoff.assert_correct("topk", right, supports=lambda case: False, device="cpu", cases=5)


def test_a_sanitizers_report_is_read():
    output = """========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at copy+0x70 in copy.cu:4
=========     by thread (1,0,0) in block (0,0,0)
"""
    failure = first_report(output, "memcheck")
    assert (failure.kind, failure.rule) == ("sanitizer", "memcheck reports Invalid __global__ write")
    assert "copy.cu:4" in failure.details
    assert first_report("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors)", "racecheck") is None
    with pytest.raises(bakeoff.InvalidArgument, match="Device not supported"):
        first_report("========= Error: Device not supported.", "memcheck")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("writes_out_of_bounds", [], ["12 bytes after the end", "case: topk 1 dim=0 k=1 "]),
        ("asserts", [], ["n <= 1000", "case: topk 1001 dim=0 k=1 "]),
        (
            "writes_out_of_bounds",
            ["--sanitize", "memcheck"],
            ["Invalid __global__ write", "device_faults.cu:4"],
        ),
        ("races", ["--sanitize", "racecheck"], ["Race reported", "case: topk 3 dim=0 k=3 "]),
    ],
)
def test_faults_of_a_real_gpu(tmp_path, name, options, expected):
    where = ["--out", tmp_path, "--plugin", PLUGINS / "device_faults.py", "--variant", name]
    report = run("fuzz", "topk", *where, "--cases", 40, "--budget", BUDGET, *options, expect=1).stdout
    print(report)
    assert all(words in report for words in expected), report


@pytest.mark.gpu
def test_a_wide_stride_leaves_the_memory_of_a_gpu_free():
    with Worker(Setup("cuda")) as worker:
        runner, wide = Runner(worker), case("sum", (3, 5), dim=1, layout=f"strides:{2**30},1")
        assert runner.outcome(Trial(wide), "torch").status == "ok"
        pynvml.nvmlInit()
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
        (own,) = (process.usedGpuMemory for process in processes if process.pid == worker.pid)
    assert own < 2**32
