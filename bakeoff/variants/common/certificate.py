"""Pieces of the contracts of top-k and sort. They gather, compare and count, and never sort."""

from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff import WrongResult
from bakeoff.variants.common.dtypes import bits as as_integers


def order_keys(x: Tensor) -> Tensor:
    """Signed integers in the order of the values: any NaN above +inf, and -0.0 equal to +0.0."""
    if not x.is_floating_point():
        return x.clone()
    bits = as_integers(x)
    top = torch.iinfo(bits.dtype).max
    keys = bits & top
    keys.mul_(bits.sign())
    return keys.masked_fill_(x.isnan(), top)


def first_position(mask: Tensor) -> tuple[int, ...]:
    flat = int(mask.reshape(-1).view(torch.uint8).argmax())
    position = []
    for size in reversed(mask.shape):
        flat, index = divmod(flat, size)
        position.append(index)
    return tuple(reversed(position))


def at(position: tuple[int, ...], dim: int, index: int) -> tuple[int, ...]:
    """`position`, with `index` in place of its entry for `dim`."""
    return (*position[:dim], index, *position[dim + 1 :])


def gathered_keys(keys: Tensor, dim: int, values: Tensor, indices: Tensor) -> Tensor:
    """The keys at `indices`, once these are in range, distinct in each row, and agree with `values`."""
    n, k = keys.shape[dim], indices.shape[dim]
    low, high = torch.stack(indices.aminmax()).tolist()
    if low < 0 or high >= n:
        where = first_position((indices < 0) | (indices >= n))
        raise WrongResult(f"an index is out of range: indices{list(where)} is {int(indices[where])}, and n is {n}")

    # Each output position writes its number at the element that it names. If two name one element, one is overwritten.
    places = torch.arange(k, device=keys.device, dtype=torch.int32 if k < 2**31 else torch.int64)
    places = places.view([k if axis == dim else 1 for axis in range(keys.ndim)]).expand_as(indices)
    signed = places.new_empty(keys.shape).scatter_(dim, indices, places)
    repeated = signed.gather(dim, indices) != places
    chosen = keys.gather(dim, indices)
    mismatched = chosen != order_keys(values)
    if not (repeated | mismatched).any():
        return chosen
    if repeated.any():
        where = first_position(repeated)
        raise WrongResult(
            f"an index is repeated: indices{list(where)} is {int(indices[where])}, as is another of its row"
        )
    where = first_position(mismatched)
    raise WrongResult(
        f"a value is not the input at its index: values{list(where)} is {values[where].item()}, "
        f"and x{list(at(where, dim, int(indices[where])))} is {value_of(chosen[where], values.dtype)}"
    )


def require_order(chosen: Tensor, dim: int, larger_first: bool, dtype: torch.dtype) -> None:
    earlier, later = neighbours(chosen, dim)
    swapped = earlier < later if larger_first else earlier > later
    if swapped.any():
        where = first_position(swapped)
        raise WrongResult(
            f"the values are out of order: values{list(where)} is {value_of(earlier[where], dtype)}, "
            f"and the next is {value_of(later[where], dtype)}"
        )


def neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    length = x.shape[dim] - 1
    return x.narrow(dim, 0, length), x.narrow(dim, 1, length)


def value_of(key: Tensor, dtype: torch.dtype) -> float:
    """The number behind one key, for a message."""
    if not dtype.is_floating_point:
        return key.item()
    return key.abs().view(dtype).item() * (-1 if key < 0 else 1)


def within(what: str, exact: Tensor, tolerance: Tensor | None, dtype: torch.dtype) -> Callable[[Tensor], None]:
    """A check of a result that was rounded to `dtype`. An infinite tolerance leaves an element unjudged."""
    low = high = exact
    is_nan, is_judged = exact.isnan(), torch.ones_like(exact, dtype=torch.bool)
    if tolerance is not None:
        # Rounding keeps the order, so rounding the interval's ends allows for the output's rounding.
        low, high, is_judged = (exact - tolerance).to(dtype), (exact + tolerance).to(dtype), tolerance.isfinite()

    def check(result: Tensor) -> None:
        wrong = is_judged & ~torch.where(is_nan, result.isnan(), (low <= result) & (result <= high))
        if wrong.any():
            where = first_position(wrong)
            ends = " to ".join(dict.fromkeys(str(end[where].item()) for end in (low, high)))
            raise WrongResult(f"{what} is off: result{list(where)} is {result[where].item()}, and must be {ends}")

    return check
