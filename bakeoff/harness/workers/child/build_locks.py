"""Up to 2.13, torch guards the build of an extension with a file, which a killed build leaves behind for the next to
wait on. Later releases use a lock that the system releases."""

import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument

# What a lock holds if its builder keeps it under `flock`, which the system releases however a process ends.
_MARK = b"held with flock\n"
# How long to wait on a lock whose builder cannot be seen, before telling the user.
_PATIENCE_SECONDS = 600


def outlast_killed_builds(module: Any) -> None:
    """Have a module that builds under torch's FileBaton take it with `acquire`."""
    if (plain := getattr(module, "FileBaton", None)) is not None:
        module.FileBaton = type("Baton", (plain,), {"try_acquire": lambda baton: acquire(baton, plain.try_acquire)})


def acquire(baton: Any, try_acquire: Callable[[Any], bool]) -> bool:
    """Takes a FileBaton, after any live build. Merely waiting would not do: that build may yet be killed."""
    lock = Path(baton.lock_file_path)
    while True:
        with _alone_in(lock.parent):
            if try_acquire(baton):
                with suppress(OSError):  # a file system without flock
                    fcntl.flock(baton.fd, fcntl.LOCK_EX)
                    lock.write_bytes(_MARK)
                return True
            with suppress(FileNotFoundError):
                held = _is_held(lock)
                if held is False:
                    lock.unlink()
                    continue
                if held is None and time.time() - lock.stat().st_mtime > _PATIENCE_SECONDS:
                    raise InvalidArgument(f"{lock} locks this extension; delete it if no build of it is running")
        time.sleep(baton.wait_seconds)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Keep other workers out of the folder, or two that find a lock stale might each remove the other's new lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_held(lock: Path) -> bool | None:
    """Whether a live build holds the lock.

    None for another user's lock or on a network file system, where that cannot be told.
    """
    try:
        with lock.open("rb") as file:
            if file.read() == _MARK:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            elif not _is_local(lock):
                return None
            else:
                # Plain torch keeps its lock open while it builds, and a lease is granted only on a file that is not.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default signal of a broken lease kills
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        raise
    except OSError:
        return None
    return False


def _is_local(path: Path) -> bool:
    mounts = [line.split()[1:3] for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
    above = [(len(point), at, kind) for at, (point, kind) in enumerate(mounts) if path.resolve().is_relative_to(point)]
    return bool(above) and max(above)[2] in ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")
