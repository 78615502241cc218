"""The CUDA variants: lanes bisect a short row, and a longer one is narrowed down until a block can hold it."""

from pathlib import Path

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common import transpose
from bakeoff.variants.common.rows import divide_up, power_of_two_from, resized
from bakeoff.variants.common.task import Outputs, Task, fits_kernels, for_each_dtype, no_kernels

_SMALL, _LARGE = 128, 512
IN_LANES = cuda.Program(Path(__file__).with_name("in_lanes.cu"), ahead=for_each_dtype())
BRACKET = cuda.Program(
    Path(__file__).with_name("bracket.cu"), ahead=for_each_dtype({"THREADS": threads} for threads in (_SMALL, _LARGE))
)
WANTED = cuda.Struct(k="uint32", nan_wins="uint32", skips_nan="uint32")
PLAN = cuda.Struct(rows="pointer", blocks="uint32", samples="uint32", cached="uint32")
# As the kernels declare them.
_LANE_THREADS, _MOST_SAMPLES, _RESIDENT_THREADS, _BIN_BYTES_EACH, _SEARCH_BYTES = 128, 256, 1536, 32, 80
_LONGEST_IN_LANES = 1024
# A block that shares a row reads at least this much. A small block suits many rows up to this length.
_LEAST_SHARE_BYTES, _LONGEST_FOR_SMALL_BLOCKS = 2**15, 2**15
# About this much of one read is still in the L2 cache for the next.
_CACHED_BYTES = 2**24
# Rows that lie side by side are first made dense, unless they are small or only a few share each cache line.
_TRANSPOSE_FROM, _MOST_INTERLEAVED = 2**19, 6


@variant(
    "kthvalue",
    devices="cuda",
    unavailable=no_kernels,
    supports=lambda case: fits_kernels(case) and case.n <= _LONGEST_IN_LANES,
    params={"each": [8, 16, 32]},
)
@planned
def in_lanes(x: Buffer, k: int, dim: int, nan_wins: bool, skips_nan: bool, each: int) -> Outputs:
    """A lane holds up to `each` keys, or more where a warp would not be enough."""
    task = Task(x, dim, 1, larger_first=False)
    if not task.is_empty:
        lanes = min(power_of_two_from(divide_up(task.n, each)), 32)
        name = f"select_among_{max(power_of_two_from(divide_up(task.n, lanes)), 8)}"
        blocks, wanted = divide_up(task.rows.count * lanes, _LANE_THREADS), _wanted(k, nan_wins, skips_nan)
        task.load(IN_LANES).launch(name, blocks, _LANE_THREADS, task.packed, wanted, lanes.bit_length() - 1)
    return task.outputs


@variant("kthvalue", devices="cuda", unavailable=no_kernels, supports=fits_kernels)
@planned
def bracket(x: Buffer, k: int, dim: int, nan_wins: bool, skips_nan: bool) -> Outputs:
    shape, transposes = resized(x.shape, dim, 1), x.numel() >= _TRANSPOSE_FROM and x.stride(dim) > _MOST_INTERLEAVED
    task = Task(*(transpose.to_rows(x, dim) if transposes else (x, dim)), 1, larger_first=False)
    outputs = task.outputs[0].view(shape), task.outputs[1].view(shape)
    if task.is_empty:
        return outputs
    rows, n, resident = task.rows.count, task.n, _RESIDENT_THREADS * task.gpu.multiprocessors
    blocks = max(min(resident // _LARGE // rows, n * x.itemsize // _LEAST_SHARE_BYTES), 1)
    is_small = blocks == 1 and n <= _LONGEST_FOR_SMALL_BLOCKS // (1 if rows * _LARGE > resident else 8)
    threads = _SMALL if is_small else _LARGE
    plan = PLAN(
        rows=task.workspace(rows * (_BIN_BYTES_EACH * threads + _SEARCH_BYTES)) if blocks > 1 else None,
        blocks=blocks,
        samples=min(max(n // 128, 32), _MOST_SAMPLES, threads, n),
        cached=_CACHED_BYTES // x.itemsize // min(rows * blocks, resident // threads),
    )
    module, arguments = task.load(BRACKET, THREADS=threads), (task.packed, _wanted(k, nan_wins, skips_nan), plan)
    if blocks > 1:
        module.launch("choose_windows", rows, threads, *arguments)
    # Two reads are enough, unless the first leaves too many items to list. A read that is not needed ends at once.
    reads = 1 if blocks == 1 else 4 if x.itemsize == 8 else 3
    for read in range(reads):
        module.launch(
            "narrow_down", rows * blocks, threads, *arguments, read == 0, read == reads - 1, overlap=blocks > 1
        )
    return outputs


def _wanted(k: int, nan_wins: bool, skips_nan: bool) -> bytes:
    return WANTED(k=k, nan_wins=nan_wins, skips_nan=skips_nan)
