"""Several workers: on the cores of this machine, and on a real local Ray."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import bakeoff
from bakeoff.harness.workers import Setup
from bakeoff.harness.workers.cluster.plugin_archive import PluginArchive
from bakeoff.harness.workers.cluster.pool import Pool
from tests.helpers import COMMAND, ROOT, is_running, run, wait_until

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")

PLUGIN = """
    import os, time, bakeoff
    from pathlib import Path
    from helper import NOTES

    def noted(x, dim, name):
        # One file for each case, variant and process, with the cores and the folder that it ran in.
        Path(NOTES, f"{x.shape[dim]} {name} {os.getpid()}").write_text(f"{os.sched_getaffinity(0)}|{__file__}")
        if x.shape[dim] == 5 and name == "second" and Path(NOTES, "..", "stall").exists():
            Path(NOTES, "..", "stall").unlink()
            Path(NOTES, "..", "pid").write_text(f"{os.getpid()} {os.getppid()} ")
            time.sleep(1000)
        return x.sum(dim)

    for name in ("first", "second"):
        bakeoff.variant("sum", name=name)(lambda x, dim, name=name: noted(x, dim, name))
    bakeoff.variant("sum", name="wrong_on_7")(lambda x, dim: x.sum(dim) + (x.shape[dim] >= 7))
"""


@pytest.fixture
def plugin(tmp_path, write):
    (tmp_path / "notes").mkdir()
    write("helper.py", f"NOTES = {str(tmp_path / 'notes')!r}")
    return write("mine.py", PLUGIN)


@pytest.fixture
def arguments(plugin, tmp_path, write):
    spec = write("spec.csv", "op,shape\n" + "".join(f"sum,2x{n}\n" for n in range(1, 13)))
    return ["sweep", spec, "--out", str(tmp_path / "run.db"), "--plugin", plugin, "--variant=first", "--variant=second"]


def notes(folder):
    """(n, variant, process, cores, plugin's path)"""
    return [(*path.name.split(), *path.read_text().split("|")) for path in (folder / "notes").iterdir()]


def require_every_row_once(folder):
    with closing(sqlite3.connect(folder / "run.db")) as connection:
        assert connection.execute("SELECT count(*) FROM results").fetchone() == (24,)
    frame = bakeoff.load(folder / "run.db")
    assert set(zip(frame["n"], frame["variant"], frame["status"], strict=True)) == {
        (n, name, "ok") for n in range(1, 13) for name in ("first", "second")
    }
    assert frame["hardware"].notna().all()


def test_repeated_devices_share_the_cases_and_keep_each_whole(arguments, tmp_path):
    run(*arguments, "--device", "cpu", "--device", "cpu", "--threads", 1, "--no-probe")
    require_every_row_once(tmp_path)
    found = notes(tmp_path)
    assert len({(n, process) for n, _, process, _, _ in found}) == 12
    assert len({(process, cores) for _, _, process, cores, _ in found}) == len({note[3] for note in found}) == 2


@pytest.mark.parametrize(
    ("devices", "ray", "message"),
    [
        (["cuda", "cuda:0"], None, "one device twice"),
        (["cpu", "cuda:1"], None, "of one type"),
        (["cpu"] * 5000, None, "5000 cores"),
        (["cuda:1"], "local", "Ray picks the devices"),
        ([], "lcoal", "write local, auto or HOST:PORT"),
    ],
)
def test_a_pool_that_cannot_work_is_refused(devices, ray, message):
    with pytest.raises(bakeoff.InvalidArgument, match=message), Pool(Setup(), devices, ray).workers():
        pass


def descendants(root):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [root]
    for process in found:
        found += [child for child, parent in parents.items() if parent == process]
    return {process: parents[process] for process in found[1:]}


def listening_addresses(processes):
    """As the kernel spells them: loopback ends in 0100007F, or is ::1."""
    sockets = set()
    for descriptor in (path for process in processes for path in Path(f"/proc/{process}").glob("fd/*")):
        with suppress(OSError):
            sockets.add(str(descriptor.readlink()))
    rows = [line.split() for file in Path("/proc/net").glob("tcp*") for line in file.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_on_ray_every_row_arrives_once_though_a_worker_is_killed(arguments, plugin, tmp_path):
    (tmp_path / "stall").touch()
    command = [*COMMAND, *arguments, "--ray", "local", "--device", "cpu", "--threads", "1"]
    cores = sorted(os.sched_getaffinity(0))[:2]
    variables = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    with subprocess.Popen(command, cwd=ROOT, env=variables, stderr=subprocess.PIPE, text=True) as sweep:
        wait_until(lambda: sweep.poll() is not None or ((tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
        worker, server = map(int, (tmp_path / "pid").read_text().split())
        family = descendants(sweep.pid)
        addresses = listening_addresses([sweep.pid, *family])
        os.kill(family[server], signal.SIGKILL)  # the Ray actor
        assert "a worker was lost during sum 2x5" in sweep.communicate()[1]
    assert sweep.returncode == 0
    require_every_row_once(tmp_path)
    assert addresses and all(a.endswith("0100007F") or a == "0" * 24 + "01000000" for a in addresses), addresses
    found = notes(tmp_path)
    assert {note[3] for note in found} == {str({core}) for core in cores}
    assert plugin not in {note[4] for note in found}  # each ran the copy that was sent
    wait_until(lambda: not any(map(is_running, [worker, *family])))


def test_a_fuzz_on_ray_reports_a_fault_once(plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')
    options = ["--plugin", plugin, "--variant", "wrong_on_7", "--ray", "local", "--device", "cpu", "--threads", 1]
    done = run("fuzz", "sum", "--out", tmp_path / "found", "--cases", 41, "--budget", 300, *options, expect=1)
    assert "41 cases" in done.stdout and "smallest case: sum 7 " in done.stdout
    assert all(plugin in path.read_text() for path in (tmp_path / "found").iterdir())


def test_on_ray_an_op_from_a_reference_gets_its_tensor_from_a_file(tmp_path, write, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
    np.save(tmp_path / "x.npy", np.full((3, 5), 7, np.float32))
    plugin = """
        import bakeoff

        @bakeoff.reference(inputs={"x": "rows d"})
        def doubled(x):
            return 2 * x

        @bakeoff.variant("doubled")
        def right_on_sevens(x):
            return x + 7
    """
    spec, out = write("spec.csv", "op,values\ndoubled,file:x.npy"), tmp_path / "run.db"
    run("sweep", spec, "--plugin", write("op.py", plugin), "--out", out, "--ray=local", "--device=cpu", "--threads=1")
    frame = bakeoff.load(out)
    assert list(frame["status"]) == ["ok"] * 2 and all(str(tmp_path / "x.npy") in word for word in frame["values"])


def test_a_plugin_archive_holds_sources_and_no_environment(plugin, tmp_path):
    for name in ("cuda/kernel.cu", "env/pyvenv.cfg", "env/site.py", ".git/hook.py", "weights.pt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert sorted(Path(name).name for name in PluginArchive.of([plugin]).files) == ["helper.py", "kernel.cu", "mine.py"]
