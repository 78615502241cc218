"""NumPy's SIMD sort of words that hold a key and its index."""

from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common import cpu


@variant("sort", devices="cpu", supports=lambda case: case.n <= cpu.MAX_N)
def numpy_packed(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    from bakeoff.variants.common import packed  # only now, since it imports numba

    return packed.rank(x, dim, x.shape[dim], descending, in_order=True)
