"""k = 1, as a reduction in one launch."""

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up, power_of_two_from
from bakeoff.variants.common.task import DTYPES, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())
_THREADS, _BLOCKS_PER_MULTIPROCESSOR = 512, 4
# What one thread has in flight. A block that is given less than a round of that would not pay for itself.
_BYTES_IN_FLIGHT = 64


@variant(
    "topk",
    devices="cuda",
    dtypes=DTYPES,
    unavailable=no_kernels,
    supports=lambda case: fits_kernels(case) and case.k == 1,
)
@planned
def best_one(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    task = Task(x, dim, k, largest)
    if task.is_empty:
        return task.outputs
    rows, each = task.rows.count, _BYTES_IN_FLIGHT // x.itemsize
    threads = min(max(power_of_two_from(task.n // each), 32), _THREADS)
    wanted = max(task.gpu.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // rows, 1)
    chunk = divide_up(task.n, wanted * threads * each) * threads * each
    chunks = divide_up(task.n, chunk)
    shared = (task.new_items(chunks), x.new_counters(rows)) if chunks > 1 else (None, None)
    task.load(PROGRAM).launch("find_best", rows * chunks, threads, task.packed, *shared, chunk)
    return task.outputs
