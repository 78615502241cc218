"""A block that writes its row's results along a strided dim uses 2 to 8 bytes of each 32 that it touches."""

from collections.abc import Callable

from bakeoff import Buffer
from bakeoff.variants.common import transpose
from bakeoff.variants.common.rows import resized
from bakeoff.variants.common.task import Outputs, Task

# From this many winners on, that costs more than writing dense rows and transposing them.
TRANSPOSE_FROM = 2**19


def select(launch: Callable[[Task], None], x: Buffer, k: int, dim: int, largest: bool, reads_rows: bool) -> Outputs:
    """A top-k, or with k = n a sort. If a block `reads_rows` as well, then the input is transposed with the results."""
    shape = resized(x.shape, dim, k)
    transposes = k > 0 and x.numel() // x.shape[dim] * k >= TRANSPOSE_FROM and transpose.pays(x, dim)
    task = Task(*(transpose.to_rows(x, dim) if transposes and reads_rows else (x, dim)), k, largest, dense=transposes)
    if not task.is_empty:
        launch(task)
    values, indices = (transpose.from_rows(output, shape, dim) if transposes else output for output in task.outputs)
    return values, indices
