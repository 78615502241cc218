"""Starts a user's script in a Python of its own, so that it is `python` in all that it can see.

hook/sitecustomize.py brings bakeoff into that process.
"""

import importlib.util
import json
import os
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NoReturn

from bakeoff.harness.common import InvalidArgument

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}


class Script:
    """`words` are what would follow `python`: a file, or -m and a module, and then its arguments."""

    def __init__(self, words: Sequence[str], plugins: Sequence[str]) -> None:
        self._words, self._plugins, self._folder = list(words), list(plugins), Path.cwd()
        if words[0] == "-m" and words[1:]:
            package = words[1].partition(".")[0]
            if not (package and (PathFinder.find_spec(package, [""]) or importlib.util.find_spec(package))):
                raise InvalidArgument(f"there is no module named {words[1]}")
        elif words[0] not in ("-", "-c"):
            if not Path(words[0]).exists():
                raise InvalidArgument(f"{words[0]}: no such script; give the Python file itself, without `python`")
            self._folder = Path(words[0]).resolve().parent
            self._words[:0] = ["--"] * words[0].startswith("-")

    def run_routed(self, tables: Sequence[Path]) -> NoReturn:
        """It takes the place of this process."""
        os.execve(sys.executable, self._command(), self._environment(tables, None))

    def run_recorded(self, record: Path) -> int:
        """Returns its exit code, or minus the signal that killed it."""
        before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited := {*_PASSED_ON, signal.SIGCHLD})
        try:
            child = os.posix_spawn(sys.executable, self._command(), self._environment((), record), setsigmask=before)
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

    def _environment(self, tables: Sequence[Path], record: Path | None) -> dict[str, str]:
        request = {"folder": self._folder, "plugins": self._plugins, "record": record}
        request["tables"] = [str(table.absolute()) for table in tables]  # the script may change folder
        path = [
            str(Path(__file__).with_name("hook")),
            *([os.environ["PYTHONPATH"]] if "PYTHONPATH" in os.environ else []),
        ]
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(path),
            "BAKEOFF_REQUEST": json.dumps(request, default=str),
            "BAKEOFF_LOADS_PLUGINS": "yes" * bool(self._plugins),
        }
