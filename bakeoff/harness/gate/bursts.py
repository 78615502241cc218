"""Wall times from two processes, in turns of a few milliseconds.

A shared CPU's speed changes by tens of percent from one moment to the next. Whole measurements, one after the other,
would each catch a different moment.
"""

import statistics
from collections.abc import Sequence
from contextlib import nullcontext
from time import perf_counter
from typing import NamedTuple

from bakeoff.harness.measure.timing.cpu_load import WAITING_SHARE, CpuLoad, waited_us
from bakeoff.harness.ops import Case
from bakeoff.harness.workers import Worker, WorkerLost
from bakeoff.harness.workers.protocol import Burst

_TURN_US, _MOST_IN_A_TURN = 1500, 25
_TOTAL_US, _FEWEST_PAIRS, _MOST_PAIRS = 200_000, 2, 14


class BurstFailed(Exception):
    def __init__(self, side: int, lost: WorkerLost) -> None:
        self.side, self.lost = side, lost


class Paired(NamedTuple):
    """Pairs of the baseline's time and the candidate's."""

    times_us: list[tuple[float, float]]
    disturbance: str = ""  # set if most of the pairs were disturbed


def paired_bursts(
    workers: Sequence[Worker],
    runs: Sequence[tuple[Case, str]],
    rough_us: float,
    first: int,
    timeout: float,
    load: CpuLoad,
) -> Paired:
    """Each side runs its own case and variant. The order is ABBA, from the side `first`."""
    count = max(1, min(round(_TURN_US / rough_us), _MOST_IN_A_TURN))
    warm_up = count // 4 + (rough_us < _TOTAL_US / _MOST_PAIRS)
    pairs = max(_FEWEST_PAIRS, min(2 * int(_TOTAL_US / rough_us / (count + warm_up) / 4), _MOST_PAIRS))

    def turn(side: int) -> tuple[float, bool]:
        """The time, and whether the worker had to wait for a core."""
        own, other = workers[side], workers[1 - side]
        try:
            with nullcontext() if other is own else other.paused():
                waited, start = waited_us(own.pid), perf_counter()
                samples = own.request(Burst(*runs[side], warm_up + count), timeout * (warm_up + count))
                took_us = (perf_counter() - start) * 1e6
                return statistics.median(samples[warm_up:]), waited_us(own.pid) - waited > WAITING_SHARE * took_us
        except WorkerLost as lost:
            raise BurstFailed(side, lost) from None

    turns = [{side: turn(side) for side in (at % 2, 1 - at % 2)} for at in range(first, first + pairs)]
    contention = load.contention()
    calm = [pair for pair in turns if not (contention and (pair[0][1] or pair[1][1]))]
    is_calm = 2 * len(calm) >= len(turns)
    return Paired([(pair[0][0], pair[1][0]) for pair in (calm if is_calm else turns)], "" if is_calm else contention)
