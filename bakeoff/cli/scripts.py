"""Starts a user's script in a Python of its own, so that it is `python` in all that it can see.

hook/sitecustomize.py brings bakeoff into that process.
"""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NoReturn

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.build_cache import WAIT

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}


class Script:
    """`words` are what would follow `python`: a file, or -m and a module, and then its arguments."""

    def __init__(self, words: Sequence[str], plugins: Sequence[str]) -> None:
        self._words, self._plugins, self._folder = list(words), list(map(Path, plugins)), Path.cwd()
        if words[0] == "-m" and words[1:]:
            package = words[1].partition(".")[0]
            if not (package and (PathFinder.find_spec(package, [""]) or importlib.util.find_spec(package))):
                raise InvalidArgument(f"there is no module named {words[1]}")
        elif words[0] not in ("-", "-c"):
            if not Path(words[0]).exists():
                raise InvalidArgument(f"{words[0]}: no such script; give the Python file itself, without `python`")
            self._folder = Path(words[0]).resolve().parent
            self._words[:0] = ["--"] * words[0].startswith("-")

    def take_over(self, **request: object) -> NoReturn:
        """It takes the place of this process."""
        os.execve(sys.executable, self._command(), self._environment(request))

    def run(self, **request: object) -> tuple[int, dict[str, Any]]:
        """Returns its exit code, or minus the signal that killed it, and what dropin/guest.py has reported.

        The request is to route with `tables`, and to verify with a folder for `reproducers`; or to record a `spec`,
        with `most_bytes` and `functions`; or to `profile`.
        """
        with tempfile.TemporaryDirectory(prefix="bakeoff-") as folder:
            report = Path(folder, "report.json")
            code = self._wait(self._environment(request | {"report": report}))
            return code, json.loads(report.read_text("utf-8")) if report.exists() else {}

    def timed(self, **request: object) -> tuple[float, subprocess.CompletedProcess[bytes]]:
        """Its seconds, with its output kept. With no request it is plain `python`."""
        start, environment = time.perf_counter(), self._environment(request) | {WAIT: "1"} if request else None
        done = subprocess.run(self._command(), env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        return time.perf_counter() - start, done

    def _wait(self, environment: dict[str, str]) -> int:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited := {*_PASSED_ON, signal.SIGCHLD})
        try:
            child = os.posix_spawn(sys.executable, self._command(), environment, setsigmask=before)
            while not (ended := os.waitpid(child, os.WNOHANG))[0]:
                heard = signal.sigtimedwait(awaited, 1)
                # A signal with no sender is the terminal's, and reaches the script by itself.
                if heard and heard.si_signo in _PASSED_ON and heard.si_pid:
                    os.kill(child, heard.si_signo)
            while signal.sigtimedwait(awaited, 0):
                pass
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return os.waitstatus_to_exitcode(ended[1])

    def _command(self) -> list[str]:
        """With this interpreter's own options, such as -u, except those that would keep the hook out."""
        options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
        if options and options[-1].startswith("-") and options[-1].endswith(("m", "c")):
            options[-1] = options[-1][:-1]
        return [sys.executable, *(word for word in options if word not in ("-", "-E", "-I", "-S")), *self._words]

    def _environment(self, request: dict[str, object]) -> dict[str, str]:
        """Paths are made absolute, since the script may change folder."""
        request = request | {"folder": self._folder, "plugins": self._plugins}
        path = [
            str(Path(__file__).with_name("hook")),
            *([os.environ["PYTHONPATH"]] if "PYTHONPATH" in os.environ else []),
        ]
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(path),
            "BAKEOFF_REQUEST": json.dumps(request, default=os.path.abspath),
            "BAKEOFF_LOADS_PLUGINS": "yes" * bool(self._plugins),
        }
