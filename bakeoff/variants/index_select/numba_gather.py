"""A parallel CPU gather that follows the strides, and so needs no copy of the input or of the index."""

import math

import torch

from bakeoff import Buffer, cpu, planned, variant
from bakeoff.variants.common.cpu import DTYPES
from bakeoff.variants.common.rows import resized, rows_of

PROGRAM = cpu.Program(
    "bakeoff.variants.index_select.numba_gather_kernels",
    ahead=[{"Element": f"int{bits}", "Index": index} for bits in (8, 16, 32, 64) for index in ("int64", "int32")],
)
# Where the dim is the dense one, this many rows are gathered together: a cache line of float32 output.
_ROWS_TOGETHER = 16
# A thread is woken for this many bytes. A scattered element costs as much as this many.
_LEAST_BYTES, _SCATTERED_BYTES = 2**16, 8


@variant("index_select", devices="cpu", dtypes=DTYPES, accepts=["index_dtype", "index_layout"])
@planned
def numba_gather(x: Buffer, dim: int, index: Buffer) -> Buffer:
    count, n = index.numel(), x.shape[dim]
    out = x.new_empty(resized(x.shape, dim, count))
    if not count:
        return out
    module = PROGRAM.load(Element=f"int{8 * x.itemsize}", Index="int32" if index.dtype == torch.int32 else "int64")
    chosen = index, index.stride(0) if index.ndim else 0, count
    out_of_range = f"index_select: an index is out of range for a dim of size {n}"
    module.launch("check_index", 1, *chosen, n, failure=lambda _: IndexError(out_of_range))
    if out.numel():
        rows = rows_of(x.shape, x.stride(), dim)
        # Rows in one run have evenly spaced sources and neighbouring outputs.
        run = math.gcd(rows.sizes[0], rows.inner)
        together = run if rows.side_by_side else min(run, _ROWS_TOGETHER)
        element_bytes = x.itemsize + _SCATTERED_BYTES / (run if rows.strides[0] == 1 else 1)
        threads = cpu.threads_for(int(out.numel() * element_bytes), _LEAST_BYTES)
        if rows.step == rows.inner == len(rows.sizes) == chosen[1] == 1 and rows.count >= 4 * threads:
            module.launch("gather_last_dim", threads, x, rows.words, index, count, out)
        else:
            module.launch("gather", threads, x, rows.words, *chosen, run, together, out)
    return out
