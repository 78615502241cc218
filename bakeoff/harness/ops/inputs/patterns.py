"""The value patterns. Each draws a dense tensor whose rows run along the last axis."""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from bakeoff.harness.common.bits import INTEGER_OF_WIDTH

# Integer dtypes take a real-valued pattern times this, by their width, which keeps most values distinct.
_INTEGER_SCALE = {1: 2**4, 2: 2**12, 4: 2**20, 8: 2**20}
_NAN = float("nan")


class Draw:
    """The shape and dtype to draw, with seeded sources for elements and for a pattern's own settings."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, generator: torch.Generator) -> None:
        self.shape, self.dtype, self.generator = tuple(shape), dtype, generator
        self.device = generator.device
        self.settings = random.Random(generator.initial_seed())
        self.n = self.shape[-1]
        self.is_float = dtype.is_floating_point
        self.finite = torch.finfo(dtype) if self.is_float else torch.iinfo(dtype)
        self.lowest = -math.inf if self.is_float else self.finite.min
        self.highest = math.inf if self.is_float else self.finite.max

    def reals(self) -> Tensor:
        precise = torch.float64 if self.dtype == torch.float64 else torch.float32
        return torch.empty(self.shape, dtype=precise, device=self.device)

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        return self.reals().uniform_(low, high, generator=self.generator)

    def whole(self, low: int, high: int, dtype: torch.dtype | None = None) -> Tensor:
        """Whole numbers from low up to, but not including, high."""
        empty = torch.empty(self.shape, dtype=dtype or self.dtype, device=self.device)
        return empty.random_(low, high, generator=self.generator)

    def cast(self, reals: Tensor) -> Tensor:
        if not self.is_float:
            reals.mul_(_INTEGER_SCALE[self.dtype.itemsize]).clamp_(float(self.lowest), float(self.highest))
        return reals.to(self.dtype)

    def positions(self) -> Tensor:
        return torch.arange(self.n, device=self.device)

    def sprinkle(self, x: Tensor, values: Sequence[float], shares: Sequence[float]) -> Tensor:
        """Overwrite one of `shares` of the elements, and at least a few in each row, with `values`."""
        share = max(self.settings.choice(shares), min(0.5, 2 / max(self.n, 1))) / len(values)
        lot = self.uniform()
        integer = INTEGER_OF_WIDTH[self.dtype.itemsize]
        for number, value in reversed(list(enumerate(values, start=1))):
            x.view(integer).masked_fill_(lot < share * number, self._bits_of(value))
        return x

    def _bits_of(self, value: float) -> int:
        """Convert through the bits, since converting a NaN can lose its sign."""
        integer = INTEGER_OF_WIDTH[self.dtype.itemsize]
        if math.isnan(value):
            quiet = int(torch.tensor(math.inf, dtype=self.dtype).view(integer))
            quiet |= quiet >> 1
            return quiet if math.copysign(1, value) > 0 else quiet + torch.iinfo(integer).min
        return int(torch.tensor(value, dtype=self.dtype).view(integer))


def normal(draw: Draw) -> Tensor:
    return draw.cast(draw.reals().normal_(generator=draw.generator))


def uniform(draw: Draw) -> Tensor:
    return draw.cast(draw.uniform())


def negative(draw: Draw) -> Tensor:
    return draw.cast(draw.uniform(-4, -0.01))


def ties(draw: Draw) -> Tensor:
    return draw.whole(-1, draw.settings.choice([1, 3, 15]))


def equal(draw: Draw) -> Tensor:
    value = draw.settings.choice([-1, 1]) * min(draw.settings.randrange(1, 256), draw.finite.max)
    return torch.full(draw.shape, value, dtype=draw.dtype, device=draw.device)


def ones(draw: Draw) -> Tensor:
    return torch.ones(draw.shape, dtype=draw.dtype, device=draw.device)


def integers(draw: Draw) -> Tensor:
    """Small, of both signs and never zero: sums are exact, and a dropped element shows."""
    x = draw.whole(-3, 3)
    return x.add_(x >= 0)


def _ramp(draw: Draw, steps: Tensor) -> Tensor:
    """Every row is `steps` from a seeded start, scaled: floats exactly, into [-2, 2], and narrow integers to fit."""
    steps = steps - draw.settings.randrange(draw.n + 1000)
    if draw.is_float:
        steps = steps.double().mul_(2.0 ** -(draw.n + 1000).bit_length())
    elif draw.dtype.itemsize < 4:
        steps = steps * min(int(draw.finite.max), draw.n + 1000) // (draw.n + 1000)
    return steps.to(draw.dtype).expand(draw.shape)


def ascending(draw: Draw) -> Tensor:
    return _ramp(draw, draw.positions())


def descending(draw: Draw) -> Tensor:
    return _ramp(draw, draw.n - draw.positions())


def sawtooth(draw: Draw) -> Tensor:
    """Periodic, which misleads a kernel that samples at a fixed step."""
    return _ramp(draw, draw.positions() % draw.settings.choice([2, 32, 100, 256, 1024, 4096]))


def late(draw: Draw) -> Tensor:
    """The largest and the smallest values all stand at the end of the row."""
    x = draw.uniform(-1, 1)
    tail = x[..., -max(2, draw.n // draw.settings.choice([8, 64, 1024])) :]
    tail.add_(tail.sign(), alpha=4)
    return draw.cast(x)


def narrow(draw: Draw) -> Tensor:
    return draw.cast(draw.uniform(10.0, 10.2))


def adjacent(draw: Draw) -> Tensor:
    """Neighbouring bit patterns, which any narrower type takes for equal."""
    integer = INTEGER_OF_WIDTH[draw.dtype.itemsize]
    sign = draw.settings.choice([1, -1])
    start = sign * 1.5 if draw.is_float else sign * (draw.finite.max // 2)
    base = int(torch.tensor(start, dtype=draw.dtype).view(integer))
    span = min(max(4 * draw.n, 2), 2 ** (4 * draw.dtype.itemsize - 2))
    return draw.whole(0, span, integer).add_(base).view(draw.dtype)


def zeros(draw: Draw) -> Tensor:
    return draw.sprinkle(normal(draw), [0.0, -0.0] if draw.is_float else [0], [0.5, 0.99, 1])


def tiny(draw: Draw) -> Tensor:
    """Subnormal numbers of both signs."""
    integer = INTEGER_OF_WIDTH[draw.dtype.itemsize]
    x = draw.whole(0, 100, integer).view(draw.dtype)
    return torch.where(draw.uniform() < 0.5, x, -x)


def extremes(draw: Draw) -> Tensor:
    return draw.sprinkle(normal(draw), [draw.finite.min, draw.finite.max], [0.01, 0.5, 1])


def masked(draw: Draw) -> Tensor:
    """Mostly -inf, as logits are after a mask."""
    return draw.sprinkle(normal(draw), [draw.lowest], [0.9, 0.99, 0.9999])


def infinite(draw: Draw) -> Tensor:
    values = draw.settings.choice([[draw.highest], [draw.highest, draw.lowest]])
    return draw.sprinkle(normal(draw), values, [0.001, 0.3, 0.99])


def nan(draw: Draw) -> Tensor:
    """NaN of both signs. Among several rows, one is all NaN."""
    if not draw.is_float:
        return extremes(draw)
    x = draw.sprinkle(normal(draw), [_NAN, -_NAN], [0.001, 0.3, 0.99])
    rows = x.view(-1, draw.n)
    if len(rows) > 1:
        rows[draw.settings.randrange(len(rows))] = _NAN
    return x


def special(draw: Draw) -> Tensor:
    values: list[float] = [draw.finite.min, draw.finite.max, 0]
    if isinstance(draw.finite, torch.finfo):
        values += [_NAN, -_NAN, math.inf, -math.inf, -0.0, draw.finite.smallest_normal / 4]
    else:
        values += [-1, draw.finite.min + 1, draw.finite.max - 1]
    return draw.sprinkle(normal(draw), values, [0.02, 0.3, 0.9])


def bits(draw: Draw) -> Tensor:
    integer = INTEGER_OF_WIDTH[draw.dtype.itemsize]
    x = torch.empty(draw.shape, dtype=integer, device=draw.device)
    return x.random_(torch.iinfo(integer).min, None, generator=draw.generator).view(draw.dtype)


def rowwise(draw: Draw) -> Tensor:
    """Each row has its own mean, so that one call meets every share of negative values."""
    means = draw.uniform(-3, 3)[..., :1]
    return draw.cast(draw.reals().normal_(generator=draw.generator).add_(means))


def scales(draw: Draw) -> Tensor:
    return draw.cast(draw.uniform(-4, 2).exp2_())


def partmask(draw: Draw) -> Tensor:
    """-inf at the start of a row, at its end, or here and there. Each row keeps a finite element."""
    style, lot, at = draw.uniform()[..., :1], draw.uniform(), draw.positions()
    kept = (draw.uniform(0, 1.5)[..., :1] * draw.n).long().clamp_(max=draw.n - 1)
    is_masked = torch.where(style < 0.5, at < kept, torch.where(style < 0.75, at > kept, (lot < 0.5) & (at != kept)))
    return normal(draw).masked_fill_(is_masked, draw.lowest)


def rowmask(draw: Draw) -> Tensor:
    return partmask(draw).masked_fill_(_some_rows(draw), draw.lowest)


def zeroblocks(draw: Draw) -> Tensor:
    """Whole rows of zeros, and in the others some aligned blocks."""
    block = 2 ** draw.settings.randrange(draw.n.bit_length() // 2, draw.n.bit_length())
    is_zero = draw.uniform()[..., draw.positions() // block] < 0.4
    is_lone_row = math.prod(draw.shape) == draw.n and draw.settings.random() < 0.5
    return normal(draw).masked_fill_(is_zero if is_lone_row else is_zero | _some_rows(draw), 0)


def _some_rows(draw: Draw) -> Tensor:
    """The first ones, enough to fill a tile, and a few of the others."""
    lot = draw.uniform()[..., :1]
    leading = 2 ** max(lot.numel().bit_length() - 2, 0)
    return (lot < 0.1) | (torch.arange(lot.numel(), device=draw.device).view(lot.shape) < leading)


def span(width: int, draw: Draw) -> Tensor:
    """Whole numbers whose range just crosses `width` bits, or just fits. Every row holds both ends of the range."""
    reach = 2**width + draw.settings.choice([0, 0, 0, 1, -1])
    low = draw.settings.choice([0, 0, -1, -(2 ** (width - 1)), -(2 ** (width - 1)), -reach, 1000])
    low, high = int(max(low, draw.finite.min)), int(min(low + reach, draw.finite.max))
    x = draw.whole(min(low, high), high + 1, torch.int64)
    for place, end in zip(draw.settings.sample(range(draw.n), min(draw.n, 2)), (high, min(low, high)), strict=False):
        x[..., place] = end
    return x.to(draw.dtype)


DRAWS: dict[str, Callable[[Draw], Tensor]] = {
    pattern.__name__: pattern
    for pattern in (
        *(normal, uniform, negative, ties, equal, ones, integers, ascending, descending, sawtooth, late),
        *(narrow, adjacent, zeros, tiny, extremes, masked, infinite, nan, special, bits, rowwise),
        *(scales, partmask, rowmask, zeroblocks),
    )
} | {f"span{width}": partial(span, width) for width in (8, 16, 32)}
