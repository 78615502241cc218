"""Gives a model random weights, and a solution the same ones as its problem's model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bakeoff.harness.common.internals import tree_leaves

_STATISTICS = ("running_mean", "running_var")
# For a weight whose elements all start equal, as a norm's scale and bias do.
_SPREAD_OF_CONSTANTS = 0.25
_MOST_GAIN = math.sqrt(6)


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Its parameters, and its norms' statistics. Other buffers are masks and tables, which belong to the function."""
    statistics = {name: x for name, x in model.named_buffers() if name.endswith(_STATISTICS)}
    return dict(model.named_parameters()) | statistics


def randomise(model: nn.Module, *, amplified: bool = False) -> None:
    """Give the model random weights. Each keeps its mean and its spread, so that the activations keep their size.

    With torch's initial spreads, a layer passes on a sixth of its input's variance, and in a deep model a fault in an
    early layer fades away. `amplified` matrices and filters have the spread that keeps the variance through a ReLU,
    and biases are large enough to show beside them.
    """
    for seed, (name, weight) in enumerate(weights_of(model).items()):
        if weight.is_floating_point() and weight.numel():
            weight, generator = weight.detach(), torch.Generator(weight.device).manual_seed(seed)
            noise = torch.randn(weight.shape, generator=generator, device=weight.device).to(weight)
            spread = weight.std(correction=0).item()
            if amplified and spread:
                wanted = min(math.sqrt(2 / weight[0].numel()), _MOST_GAIN * spread)
                spread = max(spread, wanted if weight.ndim > 1 else _SPREAD_OF_CONSTANTS)
            spread = spread or _SPREAD_OF_CONSTANTS
            weight.copy_(noise.mul_(spread).exp_() if name.endswith("running_var") else noise * spread + weight.mean())


class Matching(NamedTuple):
    pairs: dict[str, str] | None  # for each weight of the solution, the model's; None if they cannot be matched
    account: str


def match(model: nn.Module, solution: nn.Module) -> Matching:
    """Pair the weights of two newly initialised modules.

    The solution may lack a weight: if that matters, its results will show it.
    """
    ours, theirs = weights_of(model), weights_of(solution)
    if extra := _other_tensors(solution).keys() - _other_tensors(model).keys():
        return Matching(None, f"it holds {min(extra)}, which may have been worked out from the initial weights")
    pairs = {name: name for name, x in theirs.items() if name in ours and ours[name].shape == x.shape}
    is_by_name = len(pairs) == len(theirs)
    # Equal initial values tell apart the weights of one shape, if the solution declares those in another order.
    for is_alike in (torch.equal, lambda a, b: a.shape == b.shape):
        for name in [name for name in theirs if name not in pairs]:
            free = (own for own in ours if own not in pairs.values() and ours[own].dtype == theirs[name].dtype)
            if found := next((own for own in free if is_alike(ours[own], theirs[name])), None):
                pairs[name] = found
    if left := [name for name in theirs if name not in pairs]:
        return Matching(None, f"the model has no weight to match its {left[0]}")
    lacking = [name for name in ours if name not in pairs.values()]
    how = "by name" if is_by_name else "by order and shape"
    return Matching(pairs, f"matched {how}" + (f"; it lacks {', '.join(lacking[:3])}" if lacking else ""))


def copy_weights(model: nn.Module, solution: nn.Module, pairs: dict[str, str]) -> None:
    ours, theirs = weights_of(model), weights_of(solution)
    for name, own in pairs.items():
        theirs[name].detach().copy_(ours[own].detach())


def _other_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The floats that it holds and that share no weight's memory, by the names of their attributes."""
    weights = {x.untyped_storage().data_ptr() for x in weights_of(model).values()}
    held = ((name, x) for name, x in _held(model) if x.is_floating_point() and x.numel())
    return {name: x for name, x in held if weights and x.untyped_storage().data_ptr() not in weights}


def _held(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    of_any_module = vars(nn.Module())
    for module in model.modules():
        for name, value in vars(module).items():
            if name not in of_any_module:
                yield from ((name, x) for x in tree_leaves(value) if isinstance(x, Tensor))
        yield from module.named_buffers(recurse=False, remove_duplicate=False)
