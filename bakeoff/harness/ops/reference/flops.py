"""The FLOPs of one aten operator: torch's own count, with the products and the attention that it misses."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Products that torch's counter leaves out, and the argument whose last axis is summed over.
_PRODUCTS = {"mv": "self", "addmv": "mat", "dot": "self", "vdot": "self", "_int_mm": "self", "_scaled_mm_v2": "self"}
_PRODUCTS |= {"addmm_": "mat1", "baddbmm_": "batch1", "addmv_": "mat"}


@cache
def torch_formulas() -> Mapping[Any, Callable[..., int]]:
    """Imported late, since torch's counter imports Triton, and a plugin may set TRITON_INTERPRET before that."""
    from torch.utils.flop_counter import flop_registry

    return flop_registry


class CausalShare(TorchFunctionMode):
    """While causal attention runs as plain matmuls, `share` is the part of their work that a kernel needs."""

    share = 1.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not torch.nn.functional.scaled_dot_product_attention:
            return func(*args, **kwargs)
        given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args, strict=False)) | kwargs
        self.share = _pairs(given) / max(1, given["query"].shape[-2] * given["key"].shape[-2])
        try:
            return func(*args, **kwargs)
        finally:
            self.share = 1.0


def count_flops(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], given: Mapping[str, Any], result: Any, share: float
) -> int:
    """`given` has the arguments by name. A multiply-add is two FLOPs."""
    name = func.overloadpacket.__name__
    if name.startswith("_scaled_dot_product") and "query" in given:
        d, d_value = given["query"].shape[-1], given["value"].shape[-1]
        # The backward pass computes the scores again, then four more products.
        depth = 3 * d + 2 * d_value if name.endswith("backward") else d + d_value
        return 2 * math.prod(given["query"].shape[:-2]) * _pairs(given) * depth
    if name in _PRODUCTS:
        return 2 * result.numel() * given[_PRODUCTS[name]].shape[-1]
    formula = torch_formulas().get(func.overloadpacket)
    return round(share * formula(*args, **kwargs, out_val=result)) if formula else 0


def _pairs(attention: Mapping[str, Any]) -> int:
    """The (query, key) pairs of one head. Under a causal mask, query i sees keys 0 to i."""
    queries, keys = attention["query"].shape[-2], attention["key"].shape[-2]
    if not attention.get("is_causal"):
        return queries * keys
    side = min(queries, keys)
    return side * (side + 1) // 2 + (queries - side) * keys
