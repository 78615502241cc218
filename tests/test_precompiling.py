"""Idle cores compile for the coming cases, and several workers share a GPU."""

import os
from contextlib import closing

import pytest

import bakeoff
from bakeoff.harness.fuzz import hunt, lanes
from bakeoff.harness.fuzz.cases.compiled import sizes_like
from bakeoff.harness.workers import Setup, Worker
from bakeoff.harness.workers.assistants import Assistant
from bakeoff.harness.workers.protocol import ChooseTimer

# Its compiler leaves its process's number in the cache for each size. It is slow until two processes have done so.
PLUGIN = """
import os, pathlib, time
import bakeoff

@bakeoff.reference(inputs={{"x": "n"}}, dtypes=["float32"], sizes={{"n": range(1, 3000)}})
def twice(x):
    return 2 * x

@bakeoff.variant("twice")
def compiled(x):
    if not (entry := pathlib.Path({cache!r}, str(len(x)))).exists():
        with bakeoff.off_the_clock():
            time.sleep({seconds} * (len({{one.read_text() for one in entry.parent.iterdir()}} - {{""}}) < 2))
            entry.write_text(str(os.getpid()))
    return x + x
"""


@pytest.fixture
def compiling(write, tmp_path, monkeypatch):
    """Gives the options for a machine with this many cores, and a function that counts the processes which compiled."""

    def compiling(cores, seconds):
        (cache := tmp_path / f"cache{cores}-{seconds}").mkdir()
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
        plugin = write(f"ops{cores}.py", PLUGIN.format(cache=str(cache), seconds=seconds))
        where = {"plugin": plugin, "variants": "compiled", "device": "cpu", "threads": 1}
        return where, lambda: len({entry.read_text() for entry in cache.iterdir()})

    return compiling


def test_the_fuzzer_gets_help_only_from_a_slow_compiler_and_checks_the_same_cases(compiling):
    (quick, alone), found = compiling(1, 0), []
    found.append(bakeoff.fuzz("twice", cases=150, budget=600, **quick))
    slow, processes = compiling(2, 1.0)
    found.append(bakeoff.fuzz("twice", cases=150, budget=600, **slow))
    assert (alone(), processes()) == (1, 2) and found[0].data == found[1].data


def test_a_sweep_compiles_the_rest_before_it_goes_on_timing(compiling, write, tmp_path):
    where, processes = compiling(3, 1.0)
    spec = write("spec.toml", f'[[grid]]\nop = "twice"\nn = {list(range(1, 17))}')
    rows = bakeoff.sweep(spec, out=tmp_path / "run.db", **where)
    assert set(rows["status"]) == {"ok"} and processes() > 1


def test_sizes_that_are_alike_compile_alike():
    def key(size):
        return size == 1, size % 16, (size - 1).bit_length()

    for size in range(1, 700):
        assert list(sizes_like(size)) == [other for other in range(1, 1025) if key(other) == key(size)]


# Each call leaves its process's number and its size.
LOGGING = """
import os
import bakeoff

@bakeoff.reference(inputs={{"x": "n"}}, dtypes=["float32"], sizes={{"n": range(1, 3000)}})
def twice(x):
    return 2 * x

@bakeoff.variant("twice")
def logs(x):
    with open({log!r}, "a") as log:
        print(os.getpid(), len(x), file=log)
    return x + x + (str(len(x)) in open({wrong!r}).read().split())
"""


def test_workers_that_share_a_device_check_the_same_cases_as_one(write, tmp_path, monkeypatch):
    monkeypatch.setattr(hunt.Hunt, "_is_plainly_on_a_gpu", True)
    monkeypatch.setattr(lanes, "LANES", 2)
    monkeypatch.setattr(lanes, "least_free_bytes", lambda: 2**40)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    log, wrong = tmp_path / "log", tmp_path / "wrong"
    options = {"plugin": write("ops.py", LOGGING.format(log=str(log), wrong=str(wrong))), "variants": "logs"}

    def calls(is_shared, wrong_sizes=()):
        log.write_text("")
        wrong.write_text(" ".join(map(str, wrong_sizes)))
        monkeypatch.setattr(lanes, "_FEWEST_TRIALS", 0 if is_shared else 1000)
        found = bakeoff.fuzz("twice", cases=300, budget=600, threads=1, **options)
        return found, [tuple(map(int, line.split())) for line in log.read_text().splitlines()]

    (alone, own), (shared, dealt) = calls(False), calls(True)
    assert shared.data == alone.data and len({pid for pid, _ in dealt}) == 3
    # A fault that only another worker has seen is confirmed and shrunk like any other.
    early = {size for pid, size in dealt if pid == dealt[0][0]}
    findings = calls(True, {size for _, size in own} - early)[0]
    assert findings and findings[0].case.n not in early


def test_a_worker_takes_the_process_that_stands_by():
    with Worker(Setup("cpu", threads=1)) as worker, closing(Assistant(worker.setup)) as reserve:
        reserve.stand_by_for(worker)
        for _ in range(2):
            waiting = reserve.submit(lambda: reserve.worker.pid).result()
            assert worker.request(ChooseTimer(None)) == "wall" and worker.pid == waiting
            worker.retire()
