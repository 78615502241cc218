"""What a right k-th value is. Any choice among ties is right.

NaN ranks above +inf. With `nan_wins`, as in a median, a row that holds a NaN gives one. Otherwise, with `skips_nan`,
half of the NaNs rank below -inf and the result is a number if there is any. For the middle k, that is `nanmedian`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff import Arg, Case, Output, WrongResult, op
from bakeoff.variants.common.certificate import first_position, gathered_keys, order_keys


def outputs(case: Case) -> list[Output]:
    return [Output("values", case.resized(1), case.dtype.torch), Output("indices", case.resized(1), torch.int64)]


def ranks(x: Tensor, k: int, dim: int, nan_wins: bool, skips_nan: bool) -> Tensor:
    """The place of each row's result in ascending order, from 1."""
    n, nans = x.shape[dim], x.isnan().sum(dim, keepdim=True)
    if nan_wins:
        return torch.where(nans > 0, n + 1 - nans, k)
    return (k - (nans + n % 2) // 2).minimum(n - nans).clamp(min=1) if skips_nan else torch.full_like(nans, k)


def oracle(case: Case, x: Tensor, k: int, dim: int, nan_wins: bool, skips_nan: bool) -> Callable[..., None]:
    keys, wanted = order_keys(x), ranks(x, k, dim, nan_wins, skips_nan)

    def check(values: Tensor, indices: Tensor) -> None:
        if not indices.numel():
            return
        chosen = gathered_keys(keys, dim, values, indices)
        first, last = (keys < chosen).sum(dim, keepdim=True) + 1, (keys <= chosen).sum(dim, keepdim=True)
        if (wrong := (wanted < first) | (wanted > last)).any():
            where = first_position(wrong)
            places = " to ".join(dict.fromkeys(str(int(end[where])) for end in (first, last)))
            raise WrongResult(
                f"a value has another rank: values{list(where)} is {values[where].item()}, "
                f"which has place {places} in its row, and not {int(wanted[where])}"
            )

    return check


op(
    "kthvalue",
    args=[
        Arg.count("k", at_most_n=True, at_least=1),
        Arg.flag("nan_wins", default=False),
        Arg.flag("skips_nan", default=False),
    ],
    call=["k", "dim", "nan_wins", "skips_nan"],
    outputs=outputs,
    oracle=oracle,
)
