"""Idle cores compile for the coming cases."""

import os

import pytest

import bakeoff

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
