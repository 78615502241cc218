"""Flattens what a reference or its variant returns, and runs the backward pass from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from bakeoff.harness.ops.layouts import is_sparse


def flattened(result: Any) -> list[Any]:
    """The leaves of nested tuples, lists and dicts, without None, and with complex numbers as pairs of reals."""
    if isinstance(result, dict):
        return [leaf for _, value in sorted(dict.items(result)) for leaf in flattened(value)]
    if isinstance(result, tuple | list):
        return [leaf for item in items(result) for leaf in flattened(item)]
    if type(result) is Tensor and result.is_complex():
        return [torch.view_as_real(result.resolve_conj())]
    return [] if result is None else [result]


def items(sequence: Any) -> list[Any]:
    """A subclass's own __iter__ is bypassed, since it could do the variant's work late."""
    base: Any = tuple if isinstance(sequence, tuple) else list
    return list(base.__iter__(sequence))


def copy_with_strides(x: Tensor) -> Tensor:
    """A sparse tensor's copy is dense."""
    if is_sparse(x.shape, x.stride()):
        return x.clone()
    return x.new_empty_strided(x.shape, x.stride()).copy_(x)


def gradients(
    outputs: Sequence[Tensor], cotangents: Mapping[int, Tensor], leaves: Sequence[Tensor]
) -> list[Tensor | None]:
    """Run the backward pass through graph edges. Given tensors, torch would run it outside every TorchFunctionMode."""
    if not cotangents:
        return [None] * len(leaves)
    starts, ends = [get_gradient_edge(outputs[at]) for at in cotangents], [get_gradient_edge(leaf) for leaf in leaves]
    return list(torch.autograd.grad(starts, ends, list(cotangents.values()), allow_unused=True))


def zeros_for_unused(found: Sequence[Tensor | None], leaves: Sequence[Tensor]) -> list[Tensor]:
    return [
        torch.zeros_like(leaf) if gradient is None else gradient for gradient, leaf in zip(found, leaves, strict=True)
    ]
