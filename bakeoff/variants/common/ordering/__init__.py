"""Kernels that put each row's items in order. Sort runs them on rows, and top-k on its winners."""

from bakeoff.variants.common.ordering import block, merge_path, ranges, registers, sample_sort
from bakeoff.variants.common.task import Lists, Task

# One block is quicker below these lengths, and a sample sort above them.
_IN_RANGES = range(4097, 24577)


def order(task: Task, lists: Lists) -> None:
    """Write the first k items of each list, in order, by the kernel that suits their length."""
    if lists.length <= registers.LONGEST:
        registers.order(task, lists)
    elif lists.length in _IN_RANGES and ranges.spread_out(task, lists.length):
        ranges.order(task, lists)
    elif lists.length <= block.longest(task.x.itemsize, task.gpu):
        block.order(task, lists)
    elif lists.length <= sample_sort.longest(task.x.itemsize, task.gpu):
        sample_sort.order(task, lists)
    else:
        merge_path.order(task, lists)
