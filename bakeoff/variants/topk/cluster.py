"""The blocks that share a row in the kernels of in_cluster.cuh, and their launch."""

import math
from typing import NamedTuple

from bakeoff import cuda
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.rows import power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import Task

SHAPES = [Shape(threads, 8) for threads in (64, 128, 256, 512, 1024)]
CLUSTER = cuda.Struct(shift="uint32", room="uint32", whole_up_to="uint32")
# The largest cluster that every GPU with clusters can launch.
MOST_BLOCKS = 8
# SHORT, and the larger GAP, of merge_lists.cuh.
_SHORT, _GAP = 32, 4


def defines(
    shape: Shape, dense: bool = True, whole: bool = False, clustered: bool = False, notes_turns: bool = False
) -> dict[str, int]:
    """The macros of in_cluster.cuh. The code for the other ways would cost a short kernel 2% of its time."""
    return {**shape.defines, "DENSE_ROWS": dense, "WHOLE": whole, "CLUSTERED": clustered, "NOTES_TURNS": notes_turns}


class Cluster(NamedTuple):
    """Each block has a warp for every block, and can hold k items."""

    shape: Shape
    blocks: int
    whole_up_to: int = 0  # the length up to which one block selects from the whole row, with no bound
    notes_turns: bool = False

    @property
    def threads(self) -> int:
        return self.blocks * self.shape.threads

    def groups(self, task: Task) -> int:
        """A thread has one for each element of a vector."""
        return self.threads * min(16 // task.x.itemsize, 8)

    def load(self, task: Task, program: cuda.Program) -> cuda.Module:
        is_whole = task.n <= self.whole_up_to
        return task.load(
            program, **defines(self.shape, task.has_dense_rows, is_whole, self.blocks > 1, self.notes_turns)
        )

    def launch(self, task: Task, program: cuda.Program, kernel: str, *rest: object, overlap: bool = False) -> None:
        """The kernel's parameters are the task, the cluster, and the rest."""
        room = self._room(task)
        self.load(task, program).launch(
            kernel,
            task.rows.count * self.blocks,
            self.shape.threads,
            task.packed,
            CLUSTER(shift=self.blocks.bit_length() - 1, room=room, whole_up_to=self.whole_up_to),
            *rest,
            shared=self._shared_bytes(task, room),
            cluster=self.blocks,
            overlap=overlap,
        )

    def _room(self, task: Task) -> int:
        """For the list that one block sends to another. A longer list is slower, and seldom found."""
        even_share = task.k // self.blocks
        room = power_of_two_from(max(min(even_share + 8 * math.isqrt(even_share) + 16, task.k + 1), _SHORT))
        while room > _SHORT and self._shared_bytes(task, room) + self.shape.spare_bytes > task.gpu.shared_bytes:
            room //= 2
        return room

    def _shared_bytes(self, task: Task, room: int) -> int:
        listed = self.blocks * (room + _GAP) + max(room, task.k) if self.blocks > 1 else 0
        return self.shape.block_sort_bytes(task.x.itemsize) + listed * task.item_bytes


def smallest_shape(task: Task, threads: int, items: int) -> Shape:
    shapes = block.fitting(SHAPES, task.x.itemsize, task.gpu)
    return next((shape for shape in shapes if shape.threads >= threads and shape.capacity >= items), shapes[-1])


def at_least(task: Task, threads: int, blocks: int) -> Cluster:
    """Blocks of this many threads, or more where that gives the cluster two groups for each winner."""
    items = max(task.k, task.k * max(task.x.itemsize, 2) // blocks)
    return Cluster(smallest_shape(task, max(threads, 256 if blocks > 1 else 0), items), blocks)


def blocks_within(task: Task, room: int) -> int:
    return min(power_of_two_up_to(max(room, 1)), MOST_BLOCKS) if task.gpu.capability >= 90 else 1


def bytes_read(task: Task) -> int:
    """What a row costs a cluster. An element that lies apart from the others takes a sector of 32 bytes."""
    return task.n * min(max(task.rows.step, 1) * task.x.itemsize, 32)
