"""Long rows of 16-bit keys, in two passes of a radix sort (radix.cu)."""

from bakeoff import cuda
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import Task, beside
from bakeoff.variants.sort.counting import SEGMENTS, Segments

DTYPES = ("float16", "bfloat16", "int16")
SHAPES = [Shape(512, 8), Shape(512, 16)]
PROGRAM = cuda.Program(
    beside(__file__), ahead=[{"DTYPE": dtype, **shape.defines} for dtype in DTYPES[:2] for shape in SHAPES]
)
PLAN = cuda.Struct(segments=SEGMENTS, values="pointer", indices="pointer")
_DIGITS = 256


def sort(task: Task) -> None:
    """A larger tile writes longer runs, and is taken once there are two for each multiprocessor."""
    rows, elements = task.rows.count, task.rows.count * task.n
    shape = SHAPES[elements >= 2 * task.gpu.multiprocessors * SHAPES[1].capacity]
    module, segments = task.load(PROGRAM, **shape.defines), Segments(task, shape, rows, shape.capacity, _DIGITS)
    plan = PLAN(segments=segments.packed, values=task.workspace(2 * elements), indices=task.workspace(4 * elements))
    arguments = rows * segments.count, shape.threads, task.packed, plan
    for byte in ("low", "high"):
        module.launch(f"count_{byte}", *arguments, overlap=byte == "high")
        segments.sum(module, rows)
        module.launch(f"scatter_{byte}", *arguments, shared=segments.stable_scatter_bytes, overlap=True)
