"""Draws a workload's inputs as its format does, and then at other scales, signs and offsets."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.check.kernelbench.inputs import GIVEN, changed
from bakeoff.harness.check.trace_json.definition import Definition, TensorForm
from bakeoff.harness.check.trace_json.workloads import CUSTOM, SAFETENSORS, SCALAR, Workload
from bakeoff.harness.common import DType, InvalidArgument
from bakeoff.harness.common.packed import FLOAT4, pack_float4
from bakeoff.harness.ops.inputs.values import draw_values

Shape = Sequence[int]
_MOST_INTEGER = 1024
_WEIGHT = r"weight\d*|.*_(weights?|projs?|weight_matrix)\d*"

# SOL-ExecBench tells from an input's name which values are valid for it.
_VALID_VALUES: dict[str, Callable[[Shape], Tensor]] = {
    r"(x|text|aspect_ratio|drop|attention)_mask": lambda shape: torch.randint(2, shape),
    r"cos|cos_cached|rope_cos": lambda shape: torch.randn(shape).cos(),
    r"sin|sin_cached|rope_sin": lambda shape: torch.randn(shape).sin(),
    r"(.*_)?(rstd|std|variance|var)\d*": lambda shape: torch.randn(shape).abs() + 0.1,
    r"A_cumsum": lambda shape: (-0.1 * torch.rand(shape)).cumsum(-1),
    r"A_log": lambda shape: -1 - 4 * torch.rand(shape),
    r"A": lambda shape: -0.001 - 0.999 * torch.rand(shape),
    r"g": lambda shape: -5 * torch.rand(shape),
    r"(attn|attention|routing)_weights": lambda shape: torch.randn(shape).softmax(-1),
}


def draw_inputs(
    definition: Definition, workload: Workload, sizes: Mapping[str, int], how: str, custom: Any, device: torch.device
) -> dict[str, Any]:
    """Draw from torch's global generators. `custom` is the definition's function for custom inputs.

    Only random inputs are changed `how`. The others may have to keep to rules that nothing states.
    """
    has_custom = CUSTOM in workload.kinds.values()
    made = custom(definition.all_axes(sizes) | workload.scalars, device) if has_custom else {}
    inputs = {}
    for name, form in definition.inputs.items():
        kind = workload.kinds[name]
        if kind == SCALAR:
            inputs[name] = workload.scalars[name]
        elif kind == CUSTOM:
            if name not in made:
                raise InvalidArgument(f"{definition.path}: {definition.custom_inputs} does not make the input {name}")
            inputs[name] = made[name].to(device) if isinstance(made[name], Tensor) else made[name]
        elif kind == SAFETENSORS:
            generator = torch.Generator(device)
            inputs[name] = draw_values(str(workload.files[name]), form.shape(sizes), form.dtype.torch, generator)
        else:
            with device:
                drawn = _random(name, form, form.shape(sizes), how, definition, workload)
            # As under SOL-ExecBench, the declared shape then counts values, and the tensor has half as many bytes.
            drawn = pack_float4(drawn) if form.dtype == FLOAT4 else drawn.to(form.dtype.torch)
            inputs[name] = drawn.item() if form.axes is None else drawn
    return inputs


def _random(name: str, form: TensorForm, shape: Shape, how: str, definition: Definition, workload: Workload) -> Tensor:
    if not form.dtype.is_floating_point:
        most = min(_MOST_INTEGER, 2 ** (8 * form.dtype.itemsize - 1))
        return torch.randint(2, shape) if form.dtype == DType.BOOL else torch.randint(-most, most, shape)
    if form.dtype == FLOAT4:
        return changed(torch.randn(shape), how)
    if form.dtype.itemsize == 1:
        return changed(torch.randn(shape), how).clamp(-2, 2)
    if definition.op_type == "sampling" and name == "probs":
        return torch.randn(shape).softmax(-1)
    if workload.is_flashinfers or form.axes is None:
        return changed(torch.randn(shape), how)
    if (valid := _with_valid_values(name, form, shape)) is not None:
        return valid
    # A norm's ones and zeros hide a kernel that ignores them, so they stay only in the format's own inputs.
    if how == GIVEN and (part := re.fullmatch(r".*norm\d*_(weight|bias)", name)):
        return torch.full(shape, float(part[1] == "weight"))
    is_matrix = len(shape) > 1 and re.fullmatch(_WEIGHT, name)
    return changed(torch.randn(shape), how) / math.sqrt(max(shape[-1], 1) if is_matrix else 1)


def _with_valid_values(name: str, form: TensorForm, shape: Shape) -> Tensor | None:
    said = form.description.lower()
    is_causal = name in ("attention_mask", "causal_mask") or ("attention mask" in said and "causal" in said)
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(form.dtype.torch).min, dtype=form.dtype.torch).triu(1)
    if name.endswith("_mask") and re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", said):
        return torch.randint(2, shape)
    if draw := next((draw for names, draw in _VALID_VALUES.items() if re.fullmatch(names, name)), None):
        return draw(shape)
    return torch.randn(shape).softmax(-1) if "softmax" in said and "output" in said else None
