"""The disk cache of compiled kernels."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from bakeoff.harness.common.clock import off_the_clock
from bakeoff.harness.common.errors import warn

# The environment variable that has a drop-in wait for its kernel, as whatever measures one must.
WAIT = "BAKEOFF_WAIT"
_may_build = ContextVar("may_build", default=True)


class NotCached(Exception):
    def __init__(self, path: Path) -> None:
        self.path = path


@contextmanager
def without_building() -> Iterator[None]:
    """Inside, a missing file raises NotCached."""
    token = _may_build.set(False)
    try:
        yield
    finally:
        _may_build.reset(token)


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("BAKEOFF_CACHE") or caches / "bakeoff")


def cached_file(stem: str, suffix: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """The file for `recipe`, which is all that its content depends on. If it is missing, `build` writes it.

    A checksum lies beside each file, since loading damaged machine code can crash the process.
    """
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
    target = cache_folder() / f"{stem}-{digest[:20]}{suffix}"
    partial, lock_file, checksum = map(target.with_suffix, (".partial", ".lock", ".sha256"))

    def is_whole() -> bool:
        return target.exists() and checksum.exists() and checksum.read_bytes() == _checksum(target)

    if not is_whole():
        if not (_may_build.get() or target.exists()):
            raise NotCached(target)
        from filelock import FileLock  # slow to import

        target.parent.mkdir(parents=True, exist_ok=True)
        with off_the_clock(), FileLock(lock_file):  # several processes may want it at once
            if not is_whole():
                if target.exists() and checksum.exists():
                    warn(UserWarning(f"{target.parent} holds damaged files, which bakeoff builds again"))
                build(partial)
                checksum.write_bytes(_checksum(partial))
                partial.replace(target)
                lock_file.unlink(missing_ok=True)
    return target


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()
