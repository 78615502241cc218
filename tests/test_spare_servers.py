"""A process's next command reuses its fork server, but never a worker, and never in other surroundings."""

import os
import signal
from pathlib import Path

import pytest

import bakeoff
from bakeoff.harness.workers import Setup, Worker
from tests.helpers import is_running, wait_until

PLUGIN = """
    import os, bakeoff
    bakeoff.variant("sum", name=os.environ.get("NAME_FOR_TEST", "plain"))(lambda x, dim: x.sum(dim))
"""


def command(*plugins):
    """The server, the worker and the variants that it knew."""
    with Worker(Setup("cpu", plugins)) as worker:
        names = {variant.name for variant in worker.catalogue().variants}
        status = Path(f"/proc/{worker.pid}/stat").read_text()
        return int(status.rpartition(")")[2].split()[1]), worker.pid, names


def test_the_server_is_reused_and_remembers_no_plugin(write, monkeypatch):
    plugin = write("mine.py", PLUGIN)
    server, worker, names = command(plugin)
    assert "plain" in names and not is_running(worker)
    again, _, names = command()
    assert again == server and "plain" not in names

    monkeypatch.setenv("NAME_FOR_TEST", "renamed")
    other, _, names = command(plugin)
    assert other != server and "renamed" in names

    # A spare that has died is passed over, and a command that raises still ends its worker.
    os.kill(other, signal.SIGKILL)
    wait_until(lambda: not is_running(other))
    with pytest.raises(ZeroDivisionError), Worker(Setup("cpu", (plugin,))) as interrupted:
        interrupted.start()
        worker = interrupted.pid
        raise ZeroDivisionError
    wait_until(lambda: not is_running(worker))


def test_from_python_an_edit_of_a_plugins_helper_is_seen(write, tmp_path):
    write("helper.py", "EXTRA = 0")
    text = "import bakeoff, helper\nbakeoff.variant('sum', name='mine')(lambda x, dim: x.sum(dim) + helper.EXTRA)"
    options = {"plugin": write("mine.py", text), "variants": ["mine"], "device": "cpu", "progress": False}

    def status():
        rows = bakeoff.sweep({"op": "sum", "shape": [4, 5]}, out=tmp_path / "run.db", **options)
        return rows.set_index("variant")["status"]["mine"]

    assert status() == "ok"
    write("helper.py", "EXTRA = 1000")
    assert status() == "wrong"
