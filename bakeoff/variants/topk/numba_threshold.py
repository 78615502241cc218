"""CPU top-k with a running threshold, parallel across rows and within them."""

from bakeoff import Buffer, planned, variant
from bakeoff.variants.common import cpu, ranking


@variant("topk", devices="cpu", dtypes=cpu.DTYPES, supports=lambda case: case.n <= cpu.MAX_N)
@planned
def numba_threshold(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Buffer, Buffer]:
    return ranking.rank(x, dim, k, largest, in_order=sorted)
