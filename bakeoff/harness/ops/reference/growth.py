"""How much work a case is, found without doing it: the sizes of the inputs do not show attention's scores."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common.internals import tree_leaves
from bakeoff.harness.ops import Case, Op, inputs_of
from bakeoff.harness.ops.reference.flops import torch_formulas
from bakeoff.harness.ops.reference.operator_mode import OperatorMode

# A matrix product does about this many FLOPs in the time that a pass over memory takes for one element.
FLOPS_PER_ELEMENT = 64


class Extent(OperatorMode):
    """Records the elements of the largest tensor, and the FLOPs, of the operators that run under it."""

    largest = flops = 0

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        self.largest = max([self.largest, *(x.numel() for x in tree_leaves(result) if isinstance(x, Tensor))])
        if formula := torch_formulas().get(operator.overloadpacket):
            self.flops += formula(*args, **kwargs, out_val=result)
        return result

    @property
    def in_elements(self) -> tuple[int, int]:
        return self.largest, self.flops // FLOPS_PER_ELEMENT


def growth(op: Op, case: Case) -> int | None:
    """The elements of the reference's largest tensor, or what its FLOPs are worth. None if it needs the data."""
    declared = [math.prod(shape) for _, shape, _ in op.outputs(case)] if op.outputs else []
    if op.function is None:
        return max(case.elements, *declared, 1)
    tensors = {x.name: torch.empty(x.shape, dtype=x.dtype.torch, device="meta") for x in inputs_of(case).values()}
    positional, keywords = op.bind(case, tensors)
    try:
        with torch.device("meta"), Extent() as extent:
            op.function(*positional, **keywords)
    except Exception:
        return max(declared, default=None)
    return max(extent.in_elements)
