"""Builds the tensors of a case."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common import BadDeclaration, DType
from bakeoff.harness.ops import (
    GRAD,
    Case,
    Op,
    Operand,
    expression,
    inputs_of,
    is_file,
    products,
    setting_of,
    shape_text,
    values_of,
)
from bakeoff.harness.ops.inputs.placing import placed
from bakeoff.harness.ops.inputs.values import converted, draw_indices, draw_values, with_padding
from bakeoff.harness.ops.values import PADDED, POISONED, Pattern


def build_inputs(op: Op, case: Case, device: torch.device, *, margin: int = 0) -> dict[str, Any]:
    """The inputs by name. If the op builds its own call, these are all its arguments in order, tensors or not.

    `margin` bytes on both sides of a tensor, like the gaps of a view, hold values that would change the result.
    """
    signature, operands, numbers = op.signature, inputs_of(case), products(values_of(case))
    tensors: dict[str, Tensor] = {}
    # Each tensor has a random stream of its own. An op that builds its call goes on with the stream of its input.
    shared = torch.Generator(device).manual_seed(case.seed % 2**63) if op.arguments else None
    for spec in sorted(signature.inputs, key=lambda spec: spec.made):
        operand, generator = operands[spec.name], shared or _generator(case, spec.name, device)
        word = operand.values
        # Poison and padding are added to the default values.
        default = signature.patterns_of(spec.name, case.dtype)[0]
        if word == Case.values and not spec.is_strict:
            word = default
        padding = int(expression(spec.padding or "-1").evaluate(numbers))
        if is_padded := word.startswith(PADDED):
            padding = int(Pattern.parse(word).offset) or padding
        if is_padded or word == POISONED:
            word = default if not default.startswith((PADDED, POISONED)) else "random" if spec.below else Case.values
        below = spec.below and int(expression(spec.below).evaluate(numbers))
        draw: Callable[[Sequence[int]], Tensor]
        if spec.made and not is_file(word):
            draw = _made(op.makers[spec.name], operand, case, tensors, generator).reshape
        elif below and not is_file(word):
            draw = partial(draw_indices, word, below, dtype=operand.dtype.torch, generator=generator)
        else:
            draw = partial(draw_values, word, dtype=operand.dtype.torch, generator=generator)
        if is_padded:
            draw = partial(_padded, draw, padding, generator)
        dim = case.dim if signature.has_the_dim(spec) and not (spec.made or is_file(word)) else -1
        x = tensors[spec.name] = placed(operand, draw, device, margin=margin, dim=dim, written=spec.inplace)
        if below and is_file(word) and not ((x >= 0) & (x.long() < below) | (x == padding) & bool(spec.padding)).all():
            raise BadDeclaration(f"{spec.name} must hold indices from 0 to {below - 1}, and {word} has others")
    if op.arguments is None:
        return {name: tensors[name] for name in operands}
    built = op.arguments(signature.with_defaults(case), x, generator)
    return {f"argument {at + 1}" if at else spec.name: argument for at, argument in enumerate(built)}


def build_cotangent(case: Case, output: Tensor, number: int, *, margin: int = 0) -> Tensor:
    """The gradient that arrives at one output."""
    layout = setting_of(case, "layout", GRAD) if output.dim() else Case.layout
    word = setting_of(case, "values", GRAD) or Case.values
    operand = Operand(GRAD, tuple(output.shape), DType.parse(output.dtype), layout, word)
    generator = _generator(case, f"{GRAD} {number}", output.device)
    return placed(
        operand, partial(draw_values, word, dtype=output.dtype, generator=generator), output.device, margin=margin
    )


def _padded(
    draw: Callable[[Sequence[int]], Tensor], padding: int, generator: torch.Generator, shape: Sequence[int]
) -> Tensor:
    indices = draw(shape)
    if not torch.iinfo(indices.dtype).min <= padding <= torch.iinfo(indices.dtype).max:
        raise BadDeclaration(f"{indices.dtype} cannot hold the padding index {padding}")
    return with_padding(indices, padding, generator)


def _generator(case: Case, tensor: str, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(random.Random(f"{case.seed} {tensor}").getrandbits(63))


def _made(
    make: Callable[..., Any], operand: Operand, case: Case, tensors: Mapping[str, Tensor], generator: torch.Generator
) -> Tensor:
    """`make` runs with the case's device as torch's default, and with torch's global generators seeded."""
    device, dtype = generator.device, operand.dtype.torch
    offered = {"case": case, "generator": generator, "shape": operand.shape, "dtype": dtype, "device": device}
    offered |= {name: value for name, value in values_of(case).items() if name not in ("shape", "dtype")} | dict(
        tensors
    )
    parameters = inspect.signature(make).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    torch.manual_seed(generator.initial_seed() ^ 1)
    try:
        with device:
            made = make(**{name: value for name, value in offered.items() if takes_all or name in parameters})
            made = converted(torch.as_tensor(made).to(device), dtype)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise BadDeclaration(f"the `make` of {operand.name} raised {error!r} on {case}") from None
    if made.shape != operand.shape:
        found, wanted = shape_text(made.shape), shape_text(operand.shape)
        raise BadDeclaration(f"the `make` of {operand.name} returned a tensor of {found}, not {wanted}, on {case}")
    return made
