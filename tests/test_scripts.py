"""`bakeoff run` and `record` are `python` in all that a script can see."""

import os
import signal
import subprocess
import sys

import pytest

from tests.helpers import COMMAND, ROOT

RUN, RECORD = [*COMMAND, "run", "--"], [*COMMAND, "record", "--out", "calls.toml", "--"]
PROBE = """
    import atexit, gc, os, signal, sys, threading, traceback, warnings

    print(sys.argv, sys.orig_argv[1:], sys.path, sorted(globals()), __file__, __spec__ and __spec__.name)
    print(type(__loader__), sys.modules["__main__"].__dict__ is globals(), len(traceback.extract_stack()))
    print(sorted(os.environ.items()), sorted(set(sys.modules) - {"atexit"}), sys.flags, gc.get_threshold())
    print([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(signal.SIG_BLOCK, []), input())

    def at_exit():  # after the functions that torch registers
        print(len(pickle.dumps(Saved())), x.sort()[0][0, :2])

    atexit.register(at_exit)
    import pickle, torch

    class Saved:
        pass

    def after_the_main_thread():
        threading.main_thread().join()
        print(len(pickle.dumps(Saved())))

    warnings.simplefilter("error")
    torch.set_num_threads(1)  # which the shipped table was not fitted to
    x = torch.arange(10.0**6).view(100, -1)
    print(x.topk(2)[0][0])
    threading.Thread(target=after_the_main_thread).start()
    sys.excepthook = lambda kind, error, frames: print(kind, traceback.extract_tb(frames)[-1][1:3])
    raise ValueError
"""


@pytest.fixture
def start(tmp_path):
    def start(command, *words, **variables):
        variables = os.environ | {"PYTHONPATH": str(ROOT)} | variables
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*command, *words],
            cwd=tmp_path,
            env=variables,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes,
        )

    return start


@pytest.mark.parametrize(("command", "words"), [(RUN, ["./probe.py"]), (RUN, ["-m", "probe"]), (RECORD, ["probe.py"])])
def test_a_script_sees_no_difference(start, write, command, words):
    write("probe.py", PROBE)
    plain, ours = (start(one, *words, "a", "--b") for one in ([sys.executable], command))
    (expected, _), (seen, said) = plain.communicate("typed"), ours.communicate("typed")
    assert seen == expected and "ValueError" in seen and ours.returncode == plain.returncode == 1
    assert ("sort: 1 of 1 calls ran on a kernel" if command is RUN else "holds 2 cases") in said


def test_the_environments_own_sitecustomize_and_the_interpreters_options_hold(start, write, tmp_path):
    write("sitecustomize.py", "MARK = 'its own'")
    write("a.py", "import sys; print(sys.modules['sitecustomize'].MARK, sys.flags.optimize, sys.warnoptions)")
    command = [sys.executable, "-W", "error", "-Om", "bakeoff", "run"]
    process = start(command, "a.py", PYTHONPATH=f"{tmp_path}:{ROOT}")
    assert process.communicate()[0] == "its own 1 ['error']\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_as_it_ends_python(start, write, number):
    write("waits.py", "import time; print(flush=True); time.sleep(60)")
    with start(RUN, "waits.py") as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == -number


def test_a_recorded_script_gets_its_signals(start, write, tmp_path):
    text = """
        import signal, sys, time, torch
        signal.signal(signal.SIGTERM, lambda *_: (torch.ones(9).topk(1), sys.exit()))
        print(flush=True), time.sleep(60)
    """
    with start(RECORD, write("waits.py", text)) as process:
        process.stdout.readline()
        process.terminate()
        process.communicate()
    assert process.returncode == 0 and "topk" in (tmp_path / "calls.toml").read_text()


def test_a_script_may_load_the_drop_ins_before_torch(start, write):
    text = "from bakeoff import topk\nimport torch\ntorch.rand(100, 10_000).sort()"
    assert "sort: 1 of 1 calls" in start(RUN, write("a.py", text)).communicate()[1]


def test_a_bad_plugin_stops_it_before_the_script(start, write):
    process = start([*COMMAND, "run", "--plugin", write("bad.py", "1 / 0")], write("a.py", "print('ran')"))
    printed, said = process.communicate()
    assert (printed, process.returncode) == ("", 2) and "bad.py, line 1" in said
