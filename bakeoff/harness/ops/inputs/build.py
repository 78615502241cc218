"""The arguments of an op on one tensor, whose author wrote its outputs and its oracle."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor

from bakeoff.harness.common import Kind, WrongResult
from bakeoff.harness.ops import Accuracy, Case, Op, Output, inputs_of
from bakeoff.harness.ops.inputs.arguments import Arguments, Call, Work
from bakeoff.harness.ops.inputs.placing import placed
from bakeoff.harness.ops.inputs.values import draw_values
from bakeoff.harness.ops.op import Check
from bakeoff.harness.ops.tensor_files import is_file


class Inputs(Arguments):
    """`margin` bytes on both sides of the input, like the gaps of a view, hold values that would change the result."""

    op: Op

    def __init__(self, op: Op, case: Case, device: torch.device, *, margin: int = 0) -> None:
        generator = torch.Generator(device).manual_seed(case.seed % 2**63)
        draw = partial(draw_values, case.values, dtype=case.dtype.torch, generator=generator)
        x = placed(inputs_of(case)["x"], draw, device, margin=margin, dim=-1 if is_file(case.values) else case.dim)
        self.arguments = op.arguments(op.signature.with_defaults(case), x, generator)
        named = {f"argument {at + 1}" if at else "x": argument for at, argument in enumerate(self.arguments)}
        super().__init__(op, case, device, {name: x for name, x in named.items() if isinstance(x, Tensor)})

    @cached_property
    def check(self) -> Check:
        return self.op.oracle(self.op.signature.with_defaults(self.case), *self.arguments)

    def protect(self) -> Self:
        _ = self.check  # before a variant can touch the arguments
        return super().protect()

    def call(self, function: Callable[..., Any], precision: str | None = None, *, backward: bool | None = None) -> Call:
        return Call(partial(function, *self.arguments), self._collect, precision)

    def expected(self) -> Sequence[Output]:
        return self.op.outputs(self.case)

    def judge(self, outputs: Sequence[Tensor], precision: str | None = None) -> Accuracy:
        self.check(*outputs)
        return Accuracy()

    def work(self) -> Work:
        return Work(self.op.bytes_read(self.case), self.op.bytes_written(self.case))

    def _collect(self, result: Any) -> Sequence[Any]:
        expected, is_sequence = self.expected(), isinstance(result, tuple | list)
        outputs = items(result) if is_sequence else [result]
        if len(outputs) != len(expected) or (len(expected) == 1) == is_sequence:
            names = ", ".join(output.name for output in expected)
            raise WrongResult(f"the return value has the wrong form: it must be {names}", Kind.FORM)
        return outputs


def items(sequence: Any) -> list[Any]:
    """The items of a tuple or a list.

    A subclass's own __iter__ is bypassed, since it could do the variant's work late.
    """
    base: Any = tuple if isinstance(sequence, tuple) else list
    return list(base.__iter__(sequence))
