"""What a right index_select is: the very bits of the chosen slices."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.core import Arg, Case, Output, WrongResult, op
from bakeoff.harness.core.bits import INTEGER_OF_WIDTH
from bakeoff.variants.common.certificate import at, first_position


def arguments(case: Case, x: Tensor, generator: torch.Generator) -> tuple[Any, ...]:
    """Indices are drawn with replacement. The two ends of the dim, where offsets break, are always among them."""
    index = torch.randint(max(case.n, 1), [case.indices], generator=generator, device=x.device)
    index[1:2], index[:1] = 0, case.n - 1
    return x, case.dim, index.sort().values if case.order == "sorted" else index


def reads(case: Case) -> int:
    return case.input_bytes * min(case.indices, case.n) // case.n + 8 * case.indices


def oracle(case: Case, x: Tensor, dim: int, index: Tensor) -> Callable[..., None]:
    # Through flat positions, which shares no code with torch's gathers.
    outer, inner = math.prod(case.shape[:dim]), math.prod(case.shape[dim + 1 :])
    slices = torch.arange(outer, device=x.device).view(-1, 1) * case.n + index
    positions = slices.unsqueeze(-1) * inner + torch.arange(inner, device=x.device)
    integer = INTEGER_OF_WIDTH[x.itemsize]
    expected = x.view(integer).take(positions).view(case.resized(case.indices))
    index = index.clone()

    def check(selected: Tensor) -> None:
        wrong = selected.view(integer) != expected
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
    args=[Arg.count("indices", needs_elements=True), Arg.choice("order", "scattered", "sorted")],
    call={"dim": "dim", "index": "indices"},
    arguments=arguments,
    outputs=lambda case: [Output("the selection", case.resized(case.indices), case.dtype.torch)],
    oracle=oracle,
    reads=reads,
)
