"""Radix select with one block for each row."""

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import power_of_two_from
from bakeoff.variants.common.task import DTYPES, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels
from bakeoff.variants.topk.winners import finish, list_for_winners

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())


def block_for(n: int, most_threads: int) -> tuple[int, int]:
    """Threads, and bits in a digit. On a short row, clearing and scanning 2048 bins would be most of the work."""
    return min(max(power_of_two_from(n) // 16, 32), most_threads), 11 if n > 2048 else 8


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=fits_kernels, deterministic=False)
@planned
def radix_single_block(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    task = Task(x, dim, k, largest)
    if task.is_empty:
        return task.outputs
    winners = list_for_winners(task, sorted)
    threads, digit_bits = block_for(task.n, 1024)
    task.load(PROGRAM).launch(
        "select_in_block", task.rows.count, threads, task.packed, winners, digit_bits, shared=4 << digit_bits
    )
    return finish(task, winners)
