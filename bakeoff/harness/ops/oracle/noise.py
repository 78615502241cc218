"""Runs a reference in float64 with errors of the size of roundings, to see how far they move each result."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from bakeoff.harness.common.internals import Operator, decomposition_of
from bakeoff.harness.ops.oracle.accumulation import float8_error, growth, terms_of
from bakeoff.harness.ops.oracle.operators import Kind, name_of
from bakeoff.harness.ops.oracle.precision import Precision, is_wide_float, underflow
from bakeoff.harness.ops.oracle.widening import Widening, floats_in, map_floats, map_operands, widened

POOL = 262_147  # a prime, so that the rows of a larger tensor do not repeat each other's noise
BLOCKS = 4
_MATRIX_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")


class Recipe(NamedTuple):
    """One noisy run."""

    seed: int
    thorough: bool = False  # also the errors of long accumulations, of reordered sums and of fast approximations
    blockwise: bool = False  # neighbours err alike, as the terms of a partial sum do
    decomposed: bool = False  # fused operators round after each of their steps
    underflows: bool = False  # float16 results lose their bits below the least normal number
    gain: float = 1.0


class PartialSums(NamedTuple):
    """Those of a matrix product: their usual size, and their relative error."""

    size: torch.Tensor
    error: float
    terms: int  # 1 once the product has been computed with, since a later sum cannot then go on with its chain


@cache
def _pool(device: torch.device) -> torch.Tensor:
    """Random signs with sizes from 1/2 to 1, twice over. Slices of it are much cheaper than new draws."""
    draws = torch.rand(POOL, generator=torch.Generator().manual_seed(0), dtype=torch.float64, device="cpu") - 0.5
    return (draws + 0.5 * draws.sign()).repeat(2).to(device)


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _is_float8(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize == 1


class Noise(Widening):
    def __init__(self, precision: Precision, recipe: Recipe) -> None:
        super().__init__(precision.dtype)
        self.precision, self.recipe = precision, recipe
        self.random = random.Random(recipe.seed)
        # The storages of tensors that depend on no float input: masks, counts, tables of angles.
        self.constants: set[int] = set()
        # The storages of values that were float8, and have at most been moved or scaled since.
        self.from_float8: set[int] = set()
        # For the storage of a matrix product, or of a tensor made from one.
        self.partial_sums: dict[int, PartialSums] = {}

    def apply(self, operator: Operator, kind: Kind, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operands = [] if kind is Kind.FACTORY else floats_in([*args, *kwargs.values()])
        reads_float8 = kind is not Kind.FACTORY and any(map(_is_float8, args))
        is_constant = not reads_float8 and all(_storage(tensor) in self.constants for tensor in operands)
        were_float8 = [_storage(tensor) in self.from_float8 for tensor in operands]
        if kind in (Kind.EXACT, Kind.FACTORY):
            result = self._move(operator, kind, args, kwargs)
        elif is_constant:
            result = super().apply(operator, kind, args, kwargs)
            for tensor in floats_in([result]):
                self._perturb_constant(tensor)
        else:
            result = self._compute(operator, kind, args, kwargs)
        if self.recipe.thorough:
            self._recompute_softmax(operator, kind, args, operands, result)
            if name_of(operator) in _MATRIX_PRODUCTS and were_float8[-2:] == [True, True]:
                result.add_(float8_error(*map(widened, operands[-2:])) * self._draw(result, self.recipe.gain))
        is_from_float8 = kind in (Kind.EXACT, Kind.POINTWISE) and (reads_float8 or any(were_float8))
        for tensor in floats_in([result]):
            (self.constants.add if is_constant else self.constants.discard)(_storage(tensor))
            (self.from_float8.add if is_from_float8 else self.from_float8.discard)(_storage(tensor))
        return result

    def _recompute_softmax(
        self, operator: Operator, kind: Kind, args: Sequence[Any], operands: list[torch.Tensor], result: Any
    ) -> None:
        """In a softmax and its gradient, an error that a whole row shares cancels. In a fused kernel it does not.

        Flash attention and a fused cross entropy keep a rounded logsumexp, and take the weights as exp(scores - that).
        The former also computes the scores anew, and the sum of each row of their gradient from the rounded output.
        """
        if not operands or not isinstance(result, torch.Tensor) or not result.numel():
            # A new storage may have the address of one that was freed.
            for storage in set(map(_storage, floats_in([result]))) - set(map(_storage, operands)):
                self.partial_sums.pop(storage, None)
            return
        name, gain = name_of(operator), self.recipe.gain
        partial = self.partial_sums.get(_storage(operands[0]))
        if name in ("_softmax", "_safe_softmax", "_log_softmax"):
            size, relative, _ = partial or (0, 0, 1)
            top = args[0].amax(args[1], keepdim=True).abs().nan_to_num_(0, 0) + size
            error = self._draw(result) * top * (max(self.precision.fine, relative) * gain)
            # In an exponent, a large error does harm only upwards, which a few random signs could miss.
            result.add_(error.where(error > -1, -error) if name == "_log_softmax" else result * error)
        elif name == "_softmax_backward_data" and partial is not None:
            row = result.narrow(args[2], 0, 1) if result.ndim else result
            result.add_(args[1] * self._draw(row) * partial.size, alpha=self.precision.stored * gain)
            # This gradient is scaled down and rounded before the products that follow, and in float16 may underflow.
            result.add_(args[1].sign() * self._draw(result), alpha=4 * underflow(self.dtype) * gain)
        if name in ("mm", "bmm"):
            left, right = (operand.abs().mean().nan_to_num_(0, 0) for operand in operands)
            terms, relative = terms_of(operator, args), growth(operator, kind, args, 0) * self.precision.accumulated
            self.partial_sums[_storage(result)] = PartialSums(left * right * math.sqrt(terms), relative, terms)
        elif partial is not None and kind in (Kind.EXACT, Kind.POINTWISE):
            self.partial_sums[_storage(result)] = partial if kind is Kind.EXACT else partial._replace(terms=1)
        else:
            self.partial_sums.pop(_storage(result), None)

    def _move(self, operator: Operator, kind: Kind, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Adds no noise. A cast to 16 bits that the reference names does round."""
        result = super().apply(operator, kind, args, kwargs)
        target = kwargs.get("dtype") if name_of(operator) == "_to_copy" else None
        return widened(result.to(target)) if target and is_wide_float(target) and target.itemsize == 2 else result

    def _perturb_constant(self, tensor: torch.Tensor) -> None:
        """Whole numbers stay whole, since they may become indices."""
        if tensor.is_floating_point():
            is_exact = (tensor == tensor.round()) & (tensor.abs() * self.precision.accumulated <= 1)
            tensor.copy_(torch.where(is_exact, tensor, tensor * self._factors(tensor, self.precision.fine)))

    def _compute(self, operator: Operator, kind: Kind, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if kind is Kind.FUSED and self.recipe.decomposed and (decomposition := decomposition_of(operator)):
            with self:
                result = decomposition(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if kind is Kind.SCATTER:
            return self._scatter(operator, args, kwargs)
        if size := self._operand_error(operator, kind, args):
            args, kwargs = map_operands(lambda tensor: self._perturbed(tensor, size), operator, args, kwargs)
        result = super().apply(operator, kind, args, kwargs)
        return map_floats(self._round, result)

    def _operand_error(self, operator: Operator, kind: Kind, args: Sequence[Any]) -> float:
        """Noise in the operands shows the cancellation inside an operator, which noise in its result cannot."""
        precision, recipe = self.precision, self.recipe
        if kind in (Kind.SUM, Kind.PRODUCT):
            if not recipe.blockwise:
                return precision.stored
            partial = self.partial_sums.get(_storage(args[0]))
            roundoffs = growth(operator, kind, args, precision.accumulated, partial.terms if partial else 1)
            return max(precision.stored, roundoffs * precision.accumulated)
        if precision.declared or (recipe.thorough and name_of(operator) == "add"):
            return precision.stored
        if kind is Kind.FUSED and recipe.blockwise and not decomposition_of(operator):
            return max(precision.fine, growth(operator, kind, args, precision.accumulated) * precision.accumulated)
        return precision.fine if recipe.thorough or kind is Kind.FUSED else 0.0

    def _scatter(self, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Tensor:
        """Atomic adds round to the tensor's dtype at each duplicate. An element that no index names stays exact."""

        def total(of: Any) -> torch.Tensor:
            return Widening.apply(self, operator, Kind.SCATTER, map_floats(of, args), kwargs).abs()

        has_target = name_of(operator) != "embedding_dense_backward"
        mass, count = total(torch.abs), (total(torch.ones_like) - int(has_target)).clamp_(min=0)
        result = super().apply(operator, Kind.SCATTER, args, kwargs)
        error = self.precision.stored * torch.where(count > 0, result.abs() + mass / count.sqrt(), 0)
        if self.recipe.thorough:
            each = self.precision.stored if self.precision.stored > self.precision.fine else self.precision.accumulated
            error += each * (count.sqrt() * mass / 4 + count * result.abs() / 8)
        return result.add_(error.nan_to_num_(0, 0, 0) * self._draw(result), alpha=self.recipe.gain)

    def _perturbed(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        # A layer's weights come narrow and transposed, and either would make this product several times slower.
        if tensor.ndim == 2 and tensor.layout == torch.strided and tensor.stride(0) == 1 < tensor.stride(1):
            return self._perturbed(tensor.T, size).T
        wide, factors = widened(tensor), self._factors(tensor, size)
        return wide * factors if wide is tensor else wide.mul_(factors)

    def _round(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor.mul_(self._factors(tensor, self.precision.stored))
        if self.recipe.underflows and self.dtype == torch.float16 and tensor.is_floating_point():
            is_subnormal = tensor.abs() < torch.finfo(torch.float16).smallest_normal
            tensor.copy_(torch.where(is_subnormal, tensor.half(), tensor))
        return tensor

    def _factors(self, like: torch.Tensor, size: float) -> torch.Tensor:
        return self._draw(like, size * self.recipe.gain).add_(1)

    def _draw(self, like: torch.Tensor, size: float = 1.0) -> torch.Tensor:
        """A new tensor of noise of about this size, which broadcasts to `like`."""
        if not self.recipe.blockwise or like.numel() <= 1:
            return self._slice(like.numel(), size, like.device).view(like.shape)
        axes = [axis for axis, length in enumerate(like.shape) if length > 1]
        noise = None
        for axis in axes:
            length = like.shape[axis]
            steps = self._slice(BLOCKS, size / math.sqrt(len(axes)), like.device)
            along = steps[:, None].expand(BLOCKS, -(-length // BLOCKS)).flatten()[:length]
            along = along.view(length, *[1] * (like.ndim - axis - 1))
            noise = along if noise is None else noise + along
        assert noise is not None
        return noise

    def _slice(self, length: int, size: float, device: torch.device) -> torch.Tensor:
        period = _pool(device)[self.random.randrange(POOL) :][: min(length, POOL)] * size
        return period if length <= POOL else period.repeat(-(-length // POOL))[:length]
