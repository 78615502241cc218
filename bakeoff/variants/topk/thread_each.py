"""A few short rows and a small k: a block for each row, and a thread for each element."""

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import DTYPES, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype([{"DENSE_ROWS": True}]))
_MOST_THREADS, _LANES = 1024, 32


def _supports(case: Case) -> bool:
    return fits_kernels(case) and case.n <= _MOST_THREADS and case.k <= _LANES


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=_supports)
@planned
def thread_each(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    """The winners are always in order."""
    task = Task(x, dim, k, largest)
    if not task.is_empty:
        module = task.load(PROGRAM, DENSE_ROWS=task.has_dense_rows)
        module.launch("select_by_threads", task.rows.count, divide_up(task.n, _LANES) * _LANES, task.packed)
    return task.outputs
