"""Lists short enough for part of a warp to sort in registers."""

from bakeoff.harness import cuda
from bakeoff.variants.common.rows import divide_up, power_of_two_from
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

LONGEST = 512
_THREADS = 128
_WIDTHS = [2**power for power in range(1, LONGEST.bit_length())]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype({"WIDTH": width} for width in _WIDTHS))


def order(task: Task, lists: Lists) -> None:
    width = max(power_of_two_from(lists.length), _WIDTHS[0])
    lanes = min(max(width // 8, 1), 32)
    blocks = divide_up(task.rows.count, _THREADS // lanes)
    task.load(PROGRAM, WIDTH=width).launch(
        "sort_in_registers", blocks, _THREADS, task.packed, lists.packed, overlap=lists.follows_kernel
    )
