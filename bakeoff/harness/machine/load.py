"""Whether other programs are competing with this worker for its CPU cores."""

import os
from contextlib import suppress
from pathlib import Path
from time import monotonic, process_time
from typing import NamedTuple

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
    def __init__(self, threads: int) -> None:
        self._cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        self._spare = max(len(self._cores) - threads, 0)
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
        lines = (line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu"))
        ours = [line[1:9] for line in lines if line[0] in self._cores]
        ticks = sum(int(count) for line in ours for at, count in enumerate(line) if at not in _IDLE_FIELDS)
        children = os.times()  # compilers, for instance
        own = process_time() + children.children_user + children.children_system
        return _Reading(monotonic(), ticks / os.sysconf("SC_CLK_TCK"), own)


def waited_us() -> float:
    """How long this process's threads have been ready to run with no core to run on. 0 if the kernel does not say."""
    total = 0
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended, or there is no such file
            total += int((thread / "schedstat").read_bytes().split()[1])
    return total / 1000
