"""Runs a user's build command in a revision's tree, and keeps the result by commit."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.build_cache import cache_folder
from bakeoff.harness.common.git import outside_any_hook, short

_KEPT_DAYS, _SHOWN_LINES = 30, 3
_VERSIONS = "import sys, importlib.metadata as m; print(sys.version, m.version('torch'))"


class Build:
    """`python` is the workers' interpreter. It comes first on the command's PATH."""

    def __init__(self, command: str, python: str | None, say: Callable[[str], None]) -> None:
        self._command, self._say, self._folder = command, say, cache_folder().resolve() / "builds"
        if not (found := shutil.which(python or sys.executable)):
            raise InvalidArgument(f"{python}: cannot be run")
        self._python = Path(found).absolute()
        self._versions = subprocess.run([found, "-c", _VERSIONS], capture_output=True, text=True).stdout
        for marker in self._folder.glob("*/built"):
            with suppress(OSError, Timeout):
                if time.time() - marker.stat().st_mtime > _KEPT_DAYS * 86400:
                    with FileLock(marker.parent.with_suffix(".lock"), timeout=0):
                        marker.unlink()
                        shutil.rmtree(marker.parent)

    def cached(self, commit: str, name: str, unpack: Callable[[Path], None]) -> Path:
        """The built tree, in a folder of that name. It is built where it stays, since a build may record its paths."""
        recipe = json.dumps([self._command, name, str(self._python), self._versions])
        folder = self._folder / f"{commit}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
        tree, marker = folder / "tree" / name, folder / "built"
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            try:
                if not marker.exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    unpack(tree)
                    self.run(tree, short(commit))
                marker.touch()
            finally:
                if not marker.exists():
                    shutil.rmtree(folder, ignore_errors=True)
        return tree

    def run(self, tree: Path, label: str) -> None:
        """Raises InvalidArgument if it fails, with the end of what it printed."""
        self._say(f"building {label}")
        environment = outside_any_hook() | {
            "PATH": os.pathsep.join([str(self._python.parent), os.environ.get("PATH", os.defpath)]),
            "GIT_CEILING_DIRECTORIES": str(tree.parent),  # the cache may lie in a checkout
        }
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = psutil.Popen(
                self._command, shell=True, cwd=tree, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            try:
                code = process.wait()
            except BaseException:
                with suppress(psutil.Error):
                    for one in [*process.children(recursive=True), process]:
                        with suppress(psutil.Error):
                            one.kill()
                raise
            if code:
                log.seek(0)
                lines = [line.strip() for line in log if line.strip()][-_SHOWN_LINES:]
                raise InvalidArgument(f"the build exited with {int(code)}" + f": {' | '.join(lines)}" * bool(lines))
