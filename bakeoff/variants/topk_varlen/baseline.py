"""torch's top-k of a masked copy."""

import math

import torch
from torch import Tensor


def topk_varlen(x: Tensor, lengths: Tensor, k: int) -> Tensor:
    n, lengths = x.shape[1], lengths.unsqueeze(1)
    positions, taken = torch.arange(n, device=x.device), min(k, n)
    # All of a row of at most k elements wins, whatever its values.
    masked = x.masked_fill(positions >= lengths.where(lengths > k, 0), -math.inf)
    values, indices = masked.topk(taken, sorted=False)
    # A -inf that won may lie past the length. Where any won, the first k positions hold enough others that do not.
    candidates = torch.cat([indices, positions[:taken].expand_as(indices)], 1)
    is_valid = torch.cat([values != -math.inf, (masked[:, :taken] == -math.inf) & (positions[:taken] < lengths)], 1)
    places = is_valid.cumsum(1).sub_(1).where(is_valid, k).clamp_(max=k)
    padded = torch.full((len(x), k + 1), -1, dtype=torch.int32, device=x.device)
    return padded.scatter_(1, places, candidates.int())[:, :k].contiguous()
