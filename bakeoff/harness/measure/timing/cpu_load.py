"""Whether other programs are competing with a worker for its CPU cores."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic, process_time
from typing import NamedTuple

import psutil

# A sample is disturbed if its process waited for a core for this share of it.
WAITING_SHARE = 0.05
# The kernel counts in ticks of 10 ms, so a shorter window would be mostly rounding.
_SHORTEST_WINDOW_SECONDS = 0.25
# In cores. The command that drives the worker takes a little too.
_ALLOWANCE = 0.35
_IDLE_FIELDS = (3, 4)  # idle and iowait, among the first eight numbers of a line in /proc/stat


class _Reading(NamedTuple):
    wall: float
    busy: float
    own: float


class CpuLoad:
    """This process is no competitor, and nor are those that `helpers` names."""

    def __init__(self, threads: int, helpers: Callable[[], Iterable[int]] = tuple) -> None:
        self._cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        self._spare = max(len(self._cores) - threads, 0)
        self._helpers = helpers
        self._helper_seconds: dict[int, float] = {}
        self._last = self._read()
        self._others = 0.0

    def contention(self) -> str:
        """What other programs took lately, if it left this worker too few cores; else ""."""
        if monotonic() - self._last.wall >= _SHORTEST_WINDOW_SECONDS:
            then, now = self._last, self._read()
            self._last, self._others = now, (now.busy - then.busy - (now.own - then.own)) / (now.wall - then.wall)
        if self._others <= self._spare + _ALLOWANCE:
            return ""
        return f"other programs used {self._others:.1f} of {len(self._cores)} cores"

    def _read(self) -> _Reading:
        # psutil lists the cores without their numbers, which have gaps where a core is offline.
        lines = (line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu"))
        ours = [line[1:9] for line in lines if line[0] in self._cores]
        ticks = sum(int(count) for line in ours for at, count in enumerate(line) if at not in _IDLE_FIELDS)
        busy = ticks / os.sysconf("SC_CLK_TCK")
        for pid in self._helpers():
            with suppress(psutil.Error):  # it has ended, and keeps its last count
                self._helper_seconds[pid] = sum(psutil.Process(pid).cpu_times()[:4])  # its own, and its children's
        children = os.times()  # compilers, for instance
        own = process_time() + children.children_user + children.children_system
        return _Reading(monotonic(), busy, own + sum(self._helper_seconds.values()))


def waited_us(pid: int | None = None) -> float:
    """How long a process's threads have been ready to run with no core to run on. 0 if the kernel does not say."""
    total = 0
    for path in Path(f"/proc/{pid or 'self'}/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has just ended
            total += int(path.read_bytes().split()[1])
    return total / 1000
