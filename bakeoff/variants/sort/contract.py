"""What a right sort is. It is stable, so one input has one answer."""

from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff import Arg, Case, Output, WrongResult, op
from bakeoff.variants.common.certificate import (
    first_position,
    gathered_keys,
    neighbours,
    order_keys,
    require_order,
)
from bakeoff.variants.common.dtypes import NARROW_INTEGERS


def outputs(case: Case) -> list[Output]:
    return [Output("values", case.shape, case.dtype.torch), Output("indices", case.shape, torch.int64)]


def oracle(case: Case, x: Tensor, dim: int, descending: bool) -> Callable[..., None]:
    keys = order_keys(x)

    def check(values: Tensor, indices: Tensor) -> None:
        if not indices.numel():
            return
        ordered = gathered_keys(keys, dim, values, indices)
        require_order(ordered, dim, descending, values.dtype)
        earlier, later = neighbours(indices, dim)
        unstable = torch.eq(*neighbours(ordered, dim)) & (earlier > later)
        if unstable.any():
            where = first_position(unstable)
            raise WrongResult(
                f"the sort is not stable: indices{list(where)} is {int(earlier[where])}, "
                f"and the next, for an equal value, is {int(later[where])}"
            )

    return check


op(
    "sort",
    args=[Arg.flag("descending", default=False)],
    outputs=outputs,
    oracle=oracle,
    dtypes_on_request=NARROW_INTEGERS,
)
