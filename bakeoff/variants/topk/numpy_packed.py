"""CPU top-k for large k: NumPy's SIMD select and sort, on words that hold a key and its index."""

from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common import cpu


@variant("topk", devices="cpu", supports=lambda case: case.n <= cpu.MAX_N)
def numpy_packed(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    from bakeoff.variants.common import packed  # only now, since it imports numba

    return packed.rank(x, dim, k, largest, in_order=sorted)
