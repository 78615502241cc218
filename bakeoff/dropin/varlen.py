"""Top-k of rows with lengths. torch has no such op, so this one checks its own arguments."""

import operator

import torch
from torch import Tensor

from bakeoff.dropin.without_torch import by_table
from bakeoff.variants.topk_varlen.baseline import topk_varlen as reference

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_INTEGERS = (torch.int32, torch.int64)


def topk_varlen(x: Tensor, lengths: Tensor, k: int) -> Tensor:
    """The indices of the k largest among the first `lengths[i]` elements of each row `x[i]`, as int32 and in no order.

    A row with fewer elements ends in -1. A length is taken to be at least 0 and at most the row's. The call never waits
    for the device, so it can be captured in a CUDA graph.

        indices = bakeoff.topk_varlen(scores, lengths, 2048)
    """
    k = k if isinstance(k, int | torch.SymInt) else operator.index(k)
    _require_a_valid_call(x, lengths, k)
    return by_table(reference, x, lengths, k) if k else reference(x.detach(), lengths, k)


def _require_a_valid_call(x: Tensor, lengths: Tensor, k: int) -> None:
    if not isinstance(x, Tensor) or x.dtype not in _FLOATS:
        raise TypeError(f"topk_varlen: x must be a floating-point tensor, not {getattr(x, 'dtype', type(x).__name__)}")
    if not isinstance(lengths, Tensor) or lengths.dtype not in _INTEGERS:
        found = getattr(lengths, "dtype", type(lengths).__name__)
        raise TypeError(f"topk_varlen: lengths must be a tensor of int32 or int64, not {found}")
    if x.ndim != 2 or lengths.shape != x.shape[:1]:
        shapes = f"{list(x.shape)} and {list(lengths.shape)}"
        raise ValueError(f"topk_varlen: x and lengths must have the shapes [rows, n] and [rows], not {shapes}")
    if lengths.device != x.device:
        raise ValueError(f"topk_varlen: x is on {x.device}, and lengths on {lengths.device}")
    if not 0 <= k < 2**31 or x.shape[1] >= 2**31 - 1:
        raise ValueError(f"topk_varlen: k and n must lie within 0 to 2^31 - 2, and are {k} and {x.shape[1]}")
