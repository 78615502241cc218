"""Finds the elements of an input that the reference's results do not depend on, and fills them with NaN."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bakeoff.harness.common.bits import bits
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.ops.layouts import overlaps

# From a stand-in for the input to the reference's results.
Run = Callable[[Tensor], Sequence[Tensor]]


def poison_unread(x: Tensor, run: Run) -> None:
    """The candidates are the elements without a gradient. They are poisoned only if no value of theirs shows."""
    if not x.is_floating_point() or x.itemsize == 1 or overlaps(x.shape, x.stride()):
        return
    try:
        unread = _without_gradient(x, run)
        if not unread.any():
            return
        clean, largest = run(x.clone()), torch.finfo(x.dtype).max
        for value in (math.nan, largest, -largest):
            results = run(x.clone().masked_fill_(unread, value))
            if not all(torch.equal(bits(one), bits(other)) for one, other in zip(clean, results, strict=True)):
                return
    except Exception as error:  # autograd does not get through the reference, or it does not take such a value
        if is_out_of_memory(error):
            raise
        return
    x.masked_fill_(unread, math.nan)


def _without_gradient(x: Tensor, run: Run) -> Tensor:
    leaf, generator = x.detach().clone().requires_grad_(), torch.Generator(x.device).manual_seed(0)
    with torch.enable_grad():
        results = [result for result in run(leaf) if result.requires_grad]
        weights = [
            torch.rand(one.shape, generator=generator, device=x.device).add_(0.5).to(one.dtype) for one in results
        ]
        return torch.autograd.grad(results, leaf, weights)[0] == 0
