"""The CUDA variants: lanes bisect a short row, and a longer one is narrowed down until a block can hold it."""

import math
from pathlib import Path
from typing import NamedTuple

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common import transpose
from bakeoff.variants.common.rows import divide_up, power_of_two_from, power_of_two_up_to, resized
from bakeoff.variants.common.task import Outputs, Task, fits_kernels, for_each_dtype, no_kernels
from bakeoff.variants.topk.sampling import RISK

IN_LANES, BRACKET = (
    cuda.Program(Path(__file__).with_name(name), ahead=for_each_dtype()) for name in ("in_lanes.cu", "bracket.cu")
)
WANTED = cuda.Struct(k="uint32", nan_wins="uint32", skips_nan="uint32")
ROUND = cuda.Struct(brackets="pointer", items="pointer", capacity="uint32", is_first="uint32")
# As the kernels declare them.
_LANE_THREADS, _SAMPLERS, _READERS, _CHUNK, _BRACKET_BYTES = 128, 512, 256, 8192, 48
_LONGEST_IN_LANES = 1024
# A sample reads a whole sector, so it takes at most one of this many elements.
_SAMPLED_ONE_IN = 32
# From this many elements on, rows that lie side by side are first turned into dense ones.
_TRANSPOSE_FROM = 2**19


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


class Narrowing(NamedTuple):
    samples: int
    margin: int  # in ranks of samples
    capacity: int  # of the list


def narrowings(n: int, rows: int, held: int) -> list[Narrowing]:
    """The rounds after which the largest block holds a row's list, if each thread holds `held` items.

    By Hoeffding's inequality, a share of the samples is as good as never more than `margin` from its expectation.
    """
    rounds: list[Narrowing] = []
    while n > 1024 * held:
        samples = min(max(power_of_two_up_to(n // _SAMPLED_ONE_IN), _SAMPLERS), _SAMPLERS * held)
        margin = math.ceil(math.sqrt(samples * math.log(8 * rows / RISK) / 2))
        # The bracket's own share varies far less than either of its ends.
        spanned = 2 * (margin + margin // 16 + 1)
        n = math.ceil(n * (spanned + 6 * math.sqrt(spanned) + 8) / samples)
        rounds.append(Narrowing(samples, margin, n))
    return rounds


def _supports(case: Case) -> bool:
    return fits_kernels(case) and case.rows * case.n < 2**42


@variant("kthvalue", devices="cuda", unavailable=no_kernels, supports=_supports)
@planned
def bracket(x: Buffer, k: int, dim: int, nan_wins: bool, skips_nan: bool) -> Outputs:
    shape, is_large = resized(x.shape, dim, 1), x.numel() >= _TRANSPOSE_FROM
    task = Task(*(transpose.to_rows(x, dim) if is_large else (x, dim)), 1, larger_first=False)
    outputs = task.outputs[0].view(shape), task.outputs[1].view(shape)
    if task.is_empty:
        return outputs
    module, wanted, rows = task.load(BRACKET), _wanted(k, nan_wins, skips_nan), task.rows.count
    held, count, first = 8 if x.itemsize == 8 else 16, task.n, None
    source = ROUND(brackets=None, items=None, capacity=0, is_first=False)
    for samples, margin, capacity in narrowings(task.n, rows, held):
        brackets, chunks = task.workspace(rows * _BRACKET_BYTES), divide_up(count, _CHUNK)
        own = ROUND(brackets=brackets, items=task.new_items(capacity), capacity=capacity, is_first=first is None)
        arguments = task.packed, wanted, source, own, samples, margin
        module.launch("choose_bounds", rows, _SAMPLERS, *arguments, overlap=first is not None)
        module.launch("filter", rows * chunks, _READERS, task.packed, source, own, chunks, overlap=True)
        source, count, first = own, capacity, brackets if first is None else first
    threads = max(power_of_two_from(divide_up(count, held)), 128)
    module.launch(f"finish_{threads}", rows, threads, task.packed, wanted, first, source, overlap=first is not None)
    return outputs


def _wanted(k: int, nan_wins: bool, skips_nan: bool) -> bytes:
    return WANTED(k=k, nan_wins=nan_wins, skips_nan=skips_nan)
