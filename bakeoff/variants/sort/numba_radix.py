"""A CPU sort: by counting for short rows, and by radix for the others. Threads share a long row by ranges of keys."""

from bakeoff import Buffer, planned, variant
from bakeoff.variants.common import cpu, ranking


@variant("sort", devices="cpu", dtypes=cpu.DTYPES, supports=lambda case: case.n <= cpu.MAX_N)
@planned
def numba_radix(x: Buffer, dim: int, descending: bool) -> tuple[Buffer, Buffer]:
    return ranking.rank(x, dim, x.shape[dim], descending, in_order=True)
