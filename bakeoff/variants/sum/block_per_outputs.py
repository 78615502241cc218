"""The design before pytorch PR 9214: one block for every 32 outputs."""

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up, with_rows
from bakeoff.variants.common.task import beside, for_each_dtype, load_for, no_kernels
from bakeoff.variants.sum.contract import result_dtype, without

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())


@variant("sum", devices="cuda", unavailable=no_kernels)
@planned
def block_per_outputs(x: Buffer, dim: int) -> Buffer:
    x, rows = with_rows(x, dim)
    out = x.new_empty(without(x.shape, dim), dtype=result_dtype(x.dtype))
    module = load_for(PROGRAM, x)
    module.launch("sum_32_outputs", divide_up(rows.count, 32), 512, x, out, rows.packed, rows.n)
    return out
