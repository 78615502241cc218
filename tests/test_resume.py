"""A run file loses no finished row, and never mixes times."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import bakeoff
from tests.helpers import COMMAND, ROOT, is_running, run, wait_until

PLUGIN = """
    import os, time, torch, bakeoff
    from pathlib import Path
    from helper import FLIP

    HERE = Path(__file__).parent

    @bakeoff.variant("topk")
    def mine(x, k, dim, largest, sorted):
        if k == 3 and (HERE / "stall").exists():
            (HERE / "pid").write_text(f"{os.getpid()} {os.getppid()} ")
            time.sleep(1000)
        return torch.topk(x, k, dim, largest != FLIP, sorted)
"""


@pytest.fixture
def arguments(write, tmp_path):
    write("helper.py", "FLIP = False")
    spec = write("spec.toml", 'op = "topk"\n[[grid]]\nn = 100\nk = [1, 2, 3, 4]')
    variants = ["--variant", "mine", "--variant", "torch", "--plugin", write("mine.py", PLUGIN)]
    return ["sweep", spec, "--device", "cpu", "--out", str(tmp_path / "run.db"), *variants]


def times(folder):
    return bakeoff.load(folder / "run.db").set_index(["variant", "k"])["samples_us"].to_dict()


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_sweep_resumes_and_leaves_no_worker(arguments, tmp_path, stop, code):
    (tmp_path / "stall").touch()
    with subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=ROOT,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as sweep:
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().endswith(" "))
        before = times(tmp_path)  # a run can be read while it is being written
        os.kill(sweep.pid, stop)
    assert sweep.returncode == code
    wait_until(lambda: not any(map(is_running, (tmp_path / "pid").read_text().split())))
    assert set(before) == {(name, k) for name in ("mine", "torch") for k in (1, 2)}

    (tmp_path / "stall").unlink()
    assert "already holds 2 of the 4 cases" in run(*arguments).stderr
    after = times(tmp_path)
    assert len(after) == 8 and {key: after[key] for key in before} == before


def test_changed_code_is_measured_again_and_other_environments_are_refused(arguments, tmp_path, write):
    run(*arguments, "--threads", 1)
    before = times(tmp_path)

    write("helper.py", "FLIP = True  # only a module that the plugin imports has changed")
    assert "mine has changed" in run(*arguments, "--threads", 1, "--set", "k=1", expect=1).stderr
    assert times(tmp_path) == {key: before[key] for key in before if key[0] == "torch"} | {("mine", 1): []}
    with closing(sqlite3.connect(tmp_path / "run.db")) as connection:
        assert connection.execute("SELECT count(*) FROM results").fetchone() == (9,)

    stored = (tmp_path / "run.db").read_bytes()
    assert "threads was 1, is 2" in run(*arguments, "--threads", 2, expect=2).stderr
    assert (tmp_path / "run.db").read_bytes() == stored


REFERENCE = """
    import bakeoff
    from factors import FACTOR

    @bakeoff.reference(inputs={"x": "n"}, dtypes="float32")
    def scaled(x):
        return x * FACTOR
"""
VARIANTS = """
    import os, sys, bakeoff
    sys.path.append(os.path.dirname(__file__) + "/site-packages")

    @bakeoff.variant("scaled")
    def mine(x):
        {}
        return x * kernel.FACTOR
"""
HERE = "os.path.dirname(__file__)"


@pytest.mark.parametrize(
    ("loading", "edited", "remeasured"),
    [
        ("import kernel", "kernel.py", {"mine"}),
        ("from package import kernel", "package/kernel.py", {"mine"}),
        ("kernel = __import__('ker' + 'nel')", "kernel.py", {"mine"}),
        (f"sys.path.insert(0, {HERE} + '/package'); import kernel", "package/kernel.py", {"mine"}),
        ("import library as kernel", "site-packages/library.py", {"mine"}),
        ("import kernel", "factors.py", {"mine", "torch"}),
    ],
)
def test_a_result_is_reused_only_while_all_that_it_loaded_is_unchanged(
    loading, edited, remeasured, write, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for name in {edited, "kernel.py", "factors.py"}:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write(name, "FACTOR = 2")
    plugins = [write("scaling.py", REFERENCE), write("mine.py", VARIANTS.format(loading))]

    def swept():
        rows = bakeoff.sweep({"op": "scaled", "n": 9}, plugin=plugins, device="cpu", out=tmp_path / "a.db")
        return rows.set_index("variant")

    first = swept()
    write(edited, "FACTOR = 2" + "  # a comment" * ("library" not in edited))
    assert swept()["samples_us"].equals(first["samples_us"]) and set(first["status"]) == {"ok"}
    write(edited, "FACTOR = 3")
    last = swept()
    assert last.loc["mine", "status"] == "wrong"
    assert {name for name in last.index if last.loc[name, "samples_us"] != first.loc[name, "samples_us"]} >= remeasured


def test_a_warm_worker_does_not_keep_a_module_that_only_it_has_imported(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.syspath_prepend(tmp_path)

    def mine(x, dim):
        return x.sum(dim) + __import__("lazy_kernel").EXTRA

    for extra, status in [(0, "ok"), (100, "wrong")]:
        write("lazy_kernel.py", f"EXTRA = {extra}")
        rows = bakeoff.sweep({"op": "sum", "shape": [9]}, variants=mine, device="cpu", out=tmp_path / "a.db")
        assert rows.set_index("variant").loc["mine", "status"] == status


def test_a_full_disk_loses_no_finished_row(tmp_path):
    """A limit on the file's size stands in for the disk. The writer is a process of its own, to be limited alone."""
    script = """if True:
        import resource, sys, bakeoff
        from pathlib import Path
        from bakeoff.harness.common import Status
        from bakeoff.harness.runs.file import open_run
        from bakeoff.harness.ops.results import Result
        from tests.helpers import case
        from bakeoff.harness.runs.writer import RunWriter

        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        try:
            with open_run(Path(sys.argv[1]), create=True) as connection:
                run = RunWriter(connection, {"hardware": "Abacus", "timer": "wall"}, dict)
                for n in range(1, 10_000):
                    run.add(Result(case("sum", [n]), "torch", "1", Status.ERROR, "x" * 500))
                    print(n)
        except bakeoff.InvalidArgument as error:
            print(error)"""
    printed = subprocess.check_output([sys.executable, "-B", "-c", script, tmp_path / "run.db"], text=True, cwd=ROOT)
    *finished, message = printed.splitlines()
    assert "the results already in it are kept" in message and len(finished) > 10
    assert bakeoff.load(tmp_path / "run.db")["shape"].tolist() == finished


def test_two_sweeps_on_one_file_lose_no_row(arguments, tmp_path):
    sweeps = [subprocess.Popen([*COMMAND, *arguments, "--set", f"shape={n}"], cwd=ROOT) for n in (50, 60)]
    assert [sweep.wait() for sweep in sweeps] == [0, 0]
    frame = bakeoff.load(tmp_path / "run.db")
    assert len(frame) == 16 and set(frame["status"]) == {"ok"} and set(frame["environment"]) == {1}
