"""Where a kernel that finds the winners in no order leaves them."""

from bakeoff import Buffer
from bakeoff.variants.common import ordering
from bakeoff.variants.common.task import Lists, Outputs, Task


def list_for_winners(task: Task, sorted: bool) -> Buffer | None:
    """The list that takes the unordered winners, or None if they can go straight to the outputs."""
    return task.new_items(task.k) if sorted and task.k > 1 else None


def finish(task: Task, winners: Buffer | None) -> Outputs:
    if winners is not None:
        ordering.order(task, Lists(task.k, winners))
    return task.outputs
