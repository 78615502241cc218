"""Builds the tensors of an op from a reference, each from a random stream of its own."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common import BadDeclaration, DType
from bakeoff.harness.ops import GRAD, Case, Operand, inputs_of, shape_text
from bakeoff.harness.ops.case import setting_of
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.inputs.placing import placed
from bakeoff.harness.ops.inputs.values import draw_indices, draw_values
from bakeoff.harness.ops.op import ReferenceOp
from bakeoff.harness.ops.tensor_files import is_file


def build_tensors(op: ReferenceOp, case: Case, device: torch.device, *, margin: int = 0) -> dict[str, Tensor]:
    operands = inputs_of(case)
    tensors: dict[str, Tensor] = {}
    for spec in sorted(op.signature.inputs, key=lambda spec: spec.made):
        operand, generator = operands[spec.name], _generator(case, spec.name, device)
        word = setting_of(case, "values", spec.name) or op.signature.patterns_of(spec.name, case.dtype)[0]
        below = spec.below and int(expression(spec.below).evaluate(dict(case.args)))
        draw: Callable[[Sequence[int]], Tensor]
        if spec.made and not is_file(word):
            draw = _made(op.makers[spec.name], operand, case, tensors, generator).reshape
        elif below and not is_file(word):
            draw = partial(draw_indices, word, below, dtype=operand.dtype.torch, generator=generator)
        else:
            draw = partial(draw_values, word, dtype=operand.dtype.torch, generator=generator)
        x = tensors[spec.name] = placed(operand, draw, device, margin=margin, written=spec.inplace)
        if below and is_file(word) and x.numel() and not 0 <= int(x.min()) <= int(x.max()) < below:
            raise BadDeclaration(f"{spec.name} must hold indices from 0 to {below - 1}, and {word} has others")
    return {name: tensors[name] for name in operands}


def build_cotangent(case: Case, output: Tensor, number: int, *, margin: int = 0) -> Tensor:
    """The gradient that arrives at one output."""
    layout = setting_of(case, "layout", GRAD) if output.dim() else Case.layout
    word = setting_of(case, "values", GRAD) or Case.values
    operand = Operand(GRAD, tuple(output.shape), DType.parse(output.dtype), layout, word)
    generator = _generator(case, f"{GRAD} {number}", output.device)
    return placed(
        operand, partial(draw_values, word, dtype=output.dtype, generator=generator), output.device, margin=margin
    )


def _generator(case: Case, tensor: str, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(random.Random(f"{case.seed} {tensor}").getrandbits(63))


def _made(
    make: Callable[..., Any], operand: Operand, case: Case, tensors: Mapping[str, Tensor], generator: torch.Generator
) -> Tensor:
    """`make` runs with the case's device as torch's default, and with torch's global generators seeded."""
    device, dtype = generator.device, operand.dtype.torch
    offered = {"case": case, "generator": generator, "shape": operand.shape, "dtype": dtype, "device": device}
    offered |= {**dict(case.args), **tensors}
    parameters = inspect.signature(make).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    torch.manual_seed(generator.initial_seed() ^ 1)
    try:
        with device:
            made = make(**{name: value for name, value in offered.items() if takes_all or name in parameters})
            made = torch.as_tensor(made).to(device, dtype)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise BadDeclaration(f"the `make` of {operand.name} raised {error!r} on {case}") from None
    if made.shape != operand.shape:
        found, wanted = shape_text(made.shape) or "()", shape_text(operand.shape) or "()"
        raise BadDeclaration(f"the `make` of {operand.name} returned a tensor of {found}, not {wanted}, on {case}")
    return made
