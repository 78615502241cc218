"""The processes of a gate's replicates.

Workers of one fork server share its address layout, which would hide the spread between processes. So within a gate no
server serves the same side twice. Starting one takes seconds, so it then serves the other side, and later gates.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Self

from bakeoff.harness.common import located
from bakeoff.harness.gate.sides import Side
from bakeoff.harness.workers import Setup, Worker, at_once

# An idle server holds some 300 MB.
_MOST_SERVERS = 8

Pair = tuple[Worker, Worker]


class Processes:
    def __init__(self) -> None:
        self._workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    def one(self, setup: Setup) -> Worker:
        """A started worker, which lasts until the next is asked for."""
        worker = next((worker for worker in self._workers if worker.can_take(setup)), None) or self._new(setup, [])
        self._assign({worker: setup})
        worker.start()
        return worker

    def pairs(self, sides: Sequence[Side]) -> Iterator[Pair]:
        """Each pair lasts until the next. Sides with one setup share a process."""
        sides = sides[:1] if sides[0].setup == sides[1].setup else sides
        used: list[list[Worker]] = [[] for _ in sides]
        while True:
            chosen: dict[Worker, Side] = {}
            for side, own in zip(sides, used, strict=True):
                fitting = (one for one in self._workers if one not in (*own, *chosen) and one.can_take(side.setup))
                own.append(next(fitting, None) or self._new(side.setup, list(chosen), own))
                chosen[own[-1]] = side
            ahead = self._for_idle_cores(chosen, used)
            self._assign({worker: side.setup for worker, side in chosen.items()})
            at_once(_start, [*chosen.items(), *ahead])
            for worker, _ in ahead:
                worker.retire()
            yield used[0][-1], used[-1][-1]

    def _for_idle_cores(self, chosen: dict[Worker, Side], used: list[list[Worker]]) -> list[tuple[Worker, Side]]:
        """While servers have to be started, the next replicates' start beside them."""
        sides = [side for worker, side in chosen.items() if not worker.can_take(side.setup)]
        ahead: list[tuple[Worker, Side]] = []
        for at in range(min(len(os.sched_getaffinity(0)), _MOST_SERVERS) - len(chosen) if sides else 0):
            side, needed = sides[at % len(sides)], [*chosen, *(worker for worker, _ in ahead)]
            ahead.append((self._new(side.setup, needed, [worker for own in used for worker in own]), side))
        return ahead

    def _new(self, setup: Setup, needed: Sequence[Worker], spent: Sequence[Worker] = ()) -> Worker:
        """To make room, it closes one that is not needed, and a spent one if it can."""
        if len(self._workers) >= _MOST_SERVERS:
            oldest = min((one for one in self._workers if one not in needed), key=lambda one: one not in spent)
            self._workers.remove(oldest)
            oldest.close()
        self._workers.append(Worker(setup))
        return self._workers[-1]

    def _assign(self, setups: dict[Worker, Setup]) -> None:
        for worker in self._workers:
            worker.take(setups.get(worker, worker.setup))


def _start(assignment: tuple[Worker, Side]) -> None:
    worker, side = assignment
    with located(side.label):
        worker.start()
