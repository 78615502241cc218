"""What a right index_select is: the very bits of the chosen slices."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bakeoff import Arg, Case, DType, Output, WrongResult, op
from bakeoff.variants.common.certificate import at, first_position
from bakeoff.variants.common.dtypes import STANDARD, bits


def arguments(case: Case, x: Tensor, generator: torch.Generator) -> tuple[Any, ...]:
    """Indices are drawn with replacement. The two ends of the dim, where offsets break, are always among them."""
    index = torch.randint(max(case.n, 1), [case.indices], generator=generator, device=x.device)
    index[1:2], index[:1] = 0, case.n - 1
    return x, case.dim, _in_its_form(index.sort().values if case.order == "sorted" else index, case)


def _in_its_form(index: Tensor, case: Case) -> Tensor:
    """The memory around a view holds other valid indices, so a kernel that reads there is wrong and does not crash."""
    dtype = getattr(torch, case.index_dtype)
    if case.index_layout == "contiguous" and dtype == torch.int64:
        return index
    index = index.clamp(max=torch.iinfo(dtype).max)
    memory = (index.repeat_interleave(2) + 1).remainder(max(min(case.n, torch.iinfo(dtype).max), 1)).to(dtype)
    step = {"stepped": 2, "expanded": 0}.get(case.index_layout, 1)
    view = memory.as_strided(index.shape, [step], int(case.index_layout == "offset" and len(index) > 0))
    view[: len(index) if step else 1] = index[: len(index) if step else 1]
    return view


def reads(case: Case) -> int:
    count = 1 if case.index_layout == "expanded" else case.indices
    return case.input_bytes * min(count, case.n) // case.n + count * getattr(torch, case.index_dtype).itemsize


def oracle(case: Case, x: Tensor, dim: int, index: Tensor) -> Callable[..., None]:
    # Through flat positions, which shares no code with torch's gathers.
    outer, inner = math.prod(case.shape[:dim]), math.prod(case.shape[dim + 1 :])
    slices = torch.arange(outer, device=x.device).view(-1, 1) * case.n + index
    positions = slices.unsqueeze(-1) * inner + torch.arange(inner, device=x.device)
    expected = bits(x).take(positions).view(case.resized(case.indices))
    index = index.clone()

    def check(selected: Tensor) -> None:
        wrong = bits(selected) != expected
        if wrong.any():
            where = first_position(wrong)
            source = at(where, dim, int(index[where[dim]]))
            raise WrongResult(
                f"an element is not the one selected: result{list(where)} is {selected[where].item()}, "
                f"and x{list(source)} is {expected[where].view(selected.dtype).item()}"
            )

    return check


op(
    "index_select",
    args=[
        Arg.count("indices", needs_elements=True),
        Arg.choice("order", "scattered", "sorted"),
        Arg.choice("index_dtype", "int64", "int32", on_request=True),
        Arg.choice("index_layout", "contiguous", "stepped", "offset", "expanded", on_request=True),
    ],
    call={"dim": "dim", "index": "indices"},
    arguments=arguments,
    outputs=lambda case: [Output("the selection", case.resized(case.indices), case.dtype.torch)],
    oracle=oracle,
    reads=reads,
    dtypes_on_request=[dtype for dtype in DType if dtype not in STANDARD],
)
