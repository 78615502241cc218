"""Cut each row into parts, take each part's top k with torch, then the top k of those (pytorch PR 39850)."""

import math

import torch
from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common.known_faults import NAN_BY_ITS_BITS

# The original rule: the first of these that divides n, and leaves parts of at least k.
_DIVISORS = (100, 50, 25, 20, 15, 12, 10, 13, 11, 7, 5, 3, 2)
_MOST_PARTS = _DIVISORS[0]
# With parts shorter than this, or than this many times k, the second stage costs more than the first saves.
_SHORTEST_PART = 1024
_SHORTEST_PART_IN_K = 16


@variant("topk", known_faults=[NAN_BY_ITS_BITS])
def divide_conquer(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    n = x.shape[dim]
    parts = next((d for d in _DIVISORS if n % d == 0 and n // d >= max(k, 1)), 1)
    return _in_two_stages(x, k, dim, largest, sorted, parts)


@variant("topk", known_faults=[NAN_BY_ITS_BITS])
def divide_conquer_any(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    """Takes any n, and steps aside for large k. sqrt(n / k) parts make the two stages' rows equally long."""
    n = x.shape[dim]
    longest_cut = n // max(_SHORTEST_PART, _SHORTEST_PART_IN_K * k)
    parts = min(_MOST_PARTS, math.isqrt(n // max(k, 1)), longest_cut)
    return _in_two_stages(x, k, dim, largest, sorted, parts)


def _in_two_stages(x: Tensor, k: int, dim: int, largest: bool, sorted: bool, parts: int) -> tuple[Tensor, Tensor]:
    """The elements that are left over after `parts` equal parts go straight to the second stage."""
    if parts < 2:
        return torch.topk(x, k, dim, largest, sorted)
    rows = x.movedim(dim, -1)
    n = rows.shape[-1]
    length = n // parts
    covered = parts * length
    values, indices = rows[..., :covered].unflatten(-1, (parts, length)).topk(k, -1, largest, sorted=False)
    indices += torch.arange(0, covered, length, device=x.device).unsqueeze(-1)
    values, indices = values.flatten(-2), indices.flatten(-2)
    if covered < n:
        rest = torch.arange(covered, n, device=x.device).expand(*rows.shape[:-1], -1)
        values, indices = torch.cat([values, rows[..., covered:]], -1), torch.cat([indices, rest], -1)
    values, winners = values.topk(k, -1, largest, sorted)
    return values.movedim(-1, dim), indices.gather(-1, winners).movedim(-1, dim)
