"""How much work a case is, found without doing it: the sizes of the inputs do not show attention's scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from bakeoff.harness.core.case import Case, inputs_of
from bakeoff.harness.core.ops import ReferenceOp
from bakeoff.harness.reference.results import flattened

# A matrix product does about this many FLOPs in the time that a pass over memory takes for one element.
FLOPS_PER_ELEMENT = 64


class _LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.elements = max([self.elements, *(x.numel() for x in flattened(result) if isinstance(x, Tensor))])
        return result


def growth(op: ReferenceOp, case: Case) -> int | None:
    """The elements of the reference's largest tensor, or what its FLOPs are worth. None if it needs the data."""
    tensors = {x.name: torch.empty(x.shape, dtype=x.dtype.torch, device="meta") for x in inputs_of(case).values()}
    positional, keywords = op.bind(case, tensors)
    try:
        with torch.device("meta"), FlopCounterMode(display=False) as counter, _LargestTensor() as largest:
            op.function(*positional, **keywords)
    except Exception:
        return None
    return max(largest.elements, counter.get_total_flops() // FLOPS_PER_ELEMENT)
