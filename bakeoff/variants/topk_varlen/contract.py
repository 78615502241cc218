"""What a right top-k of rows with lengths is. Any order is right, and any choice among ties."""

from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff import Case, Input, WrongResult, reference
from bakeoff.variants.common.certificate import first_position, order_keys, value_of
from bakeoff.variants.topk_varlen.baseline import topk_varlen

NAME = "topk_varlen"
DTYPES = ("float32", "bfloat16", "float16", "float64")


def oracle(case: Case, x: Tensor, lengths: Tensor, k: int) -> Callable[..., None]:
    keys, n = order_keys(x), x.shape[1]
    lengths = lengths.clamp(0, n).unsqueeze(1)
    is_padding = torch.arange(k, device=x.device) >= lengths
    is_valid = torch.arange(n, device=x.device) < lengths

    def check(indices: Tensor) -> None:
        misplaced = torch.where(is_padding, indices != -1, (indices < 0) | (indices >= lengths))
        if misplaced.any():
            row, place = first_position(misplaced)
            what = "the padding is not -1" if is_padding[row, place] else "an index is out of range"
            found = f"indices[{row}, {place}] is {int(indices[row, place])}"
            raise WrongResult(f"{what}: {found}, and the row's length is {int(lengths[row])}")
        chosen = is_valid.new_zeros(len(x), n + 1).scatter_(1, indices.long().masked_fill(is_padding, n), True)[:, :n]
        if (repeats := chosen.sum(1) != lengths[:, 0].clamp(max=k)).any():
            raise WrongResult(f"an index is repeated in row {first_position(repeats)[0]}")
        last = keys.masked_fill(~chosen, torch.iinfo(keys.dtype).max).amin(1, keepdim=True)
        if (left_out := is_valid & ~chosen & (keys > last)).any():
            row, index = first_position(left_out)
            raise WrongResult(
                f"a winner was left out: x[{row}, {index}] is {x[row, index].item()}, "
                f"and ranks ahead of the chosen {value_of(last[row, 0], x.dtype)}"
            )

    return check


_INPUTS = {"x": Input("rows n", values="all"), "lengths": Input("rows", dtype=["int32", "int64"], below="n+1")}
_SIZES = {"n": range(1, 2**31 - 1), "k": range(1, 2**31)}
reference(inputs=_INPUTS, sizes=_SIZES, dtypes=DTYPES, oracle=oracle, flops=0, name=NAME)(topk_varlen)
