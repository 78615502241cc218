"""What a right top-k is. Any choice among ties is right."""

from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff import Arg, Case, Output, WrongResult, op
from bakeoff.variants.common.certificate import (
    at,
    first_position,
    gathered_keys,
    order_keys,
    require_order,
    value_of,
)
from bakeoff.variants.common.dtypes import NARROW_INTEGERS


def outputs(case: Case) -> list[Output]:
    shape = case.resized(case.k)
    return [Output("values", shape, case.dtype.torch), Output("indices", shape, torch.int64)]


def oracle(case: Case, x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> Callable[..., None]:
    keys = order_keys(x)

    def check(values: Tensor, indices: Tensor) -> None:
        if not indices.numel():
            return
        chosen = gathered_keys(keys, dim, values, indices)
        last = chosen.amin(dim, keepdim=True) if largest else chosen.amax(dim, keepdim=True)
        left_out = (keys > last if largest else keys < last).scatter_(dim, indices, False)
        if left_out.any():
            where = first_position(left_out)
            raise WrongResult(
                f"a winner was left out: x{list(where)} is {value_of(keys[where], values.dtype)}, "
                f"and ranks ahead of the chosen {value_of(last[at(where, dim, 0)], values.dtype)}"
            )
        if sorted:
            require_order(chosen, dim, largest, values.dtype)

    return check


op(
    "topk",
    args=[
        Arg.count("k", at_most_n=True),
        Arg.flag("largest", default=True),
        Arg.flag("sorted", default=True),
    ],
    call=["k", "dim", "largest", "sorted"],
    outputs=outputs,
    oracle=oracle,
    dtypes_on_request=NARROW_INTEGERS,
)
