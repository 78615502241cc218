"""Lists short enough for part of a warp to sort in registers."""

from bakeoff import cuda
from bakeoff.variants.common.rows import divide_up, power_of_two_from
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

LONGEST = 512
_THREADS = 128
_RECIPROCAL_BITS = 20
# For each width of the network, the elements that a lane holds. With more of them, fewer steps need a shuffle.
_EACH = {2: 2, 4: 4, 8: 8, 16: 8, 32: 8, 64: 16, 128: 16, 256: 16, 512: 16}
PROGRAM = cuda.Program(
    beside(__file__),
    ahead=for_each_dtype(
        {"WIDTH": width, "EACH": each, "DENSE_ROWS": dense} for width, each in _EACH.items() for dense in (True, False)
    ),
)


def order(task: Task, lists: Lists) -> None:
    """No list may be empty."""
    width = max(power_of_two_from(lists.length), min(_EACH))
    each = _EACH[width]
    module = task.load(PROGRAM, WIDTH=width, EACH=each, DENSE_ROWS=task.has_dense_rows and lists.items is None)
    module.launch(
        "sort_in_registers",
        divide_up(task.rows.count, _THREADS * each // width),
        _THREADS,
        task.packed,
        lists.packed,
        divide_up(2**_RECIPROCAL_BITS, task.k),
        overlap=lists.follows_kernel,
    )
