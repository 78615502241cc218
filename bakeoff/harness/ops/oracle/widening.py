"""Runs a reference in float64, whatever dtypes it names itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from bakeoff.harness.common.internals import Operator
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.ops.oracle.operators import (
    Kind,
    is_composite,
    is_selection,
    kind_of,
    multiplies_matrices,
    name_of,
    written_by,
)
from bakeoff.harness.ops.oracle.precision import is_wide_float
from bakeoff.harness.ops.reference.operator_mode import OperatorMode

Reference = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]
Arguments = tuple[Sequence[Any], dict[str, Any]]
_COMPARISONS = ("lt", "le", "gt", "ge", "bucketize", "searchsorted")
_DTYPE_GETTER = torch.Tensor.dtype.__get__  # type: ignore[attr-defined]


def floats_in(values: Iterable[Any]) -> list[torch.Tensor]:
    """The float tensors among the values, and in their lists."""
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in flat if isinstance(item, torch.Tensor) and is_wide_float(item.dtype)]


def map_floats(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        changed = [map_floats(change, item) for item in value]
        return changed if isinstance(value, list) else tuple(changed)
    return change(value) if isinstance(value, torch.Tensor) and is_wide_float(value.dtype) else value


def map_operands(
    change: Callable[[torch.Tensor], torch.Tensor], operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]
) -> Arguments:
    """Changes the float tensors that the operator only reads."""
    written = written_by(operator)
    return (
        [value if position in written else map_floats(change, value) for position, value in enumerate(args)],
        {name: value if name in written else map_floats(change, value) for name, value in kwargs.items()},
    )


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(_wide(tensor.dtype))


def _wide(value: Any) -> Any:
    if isinstance(value, torch.dtype) and is_wide_float(value):
        return torch.complex128 if value.is_complex else torch.float64
    return value


def _single(value: Any) -> Any:
    return torch.float32 if _wide(value) is torch.float64 else value


class WideFunctions(TorchFunctionMode):
    """Handles what torch's functions do with dtypes before they call an operator.

    A reference may hold narrow tensors of its own, as a module holds weights. Some functions refuse to mix those with
    float64, such as a convolution with a bias, and some modules compare the dtypes themselves, such as an LSTM.
    """

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function == _DTYPE_GETTER:
            return _wide(function(*args))
        # The default eps depends on the dtype. This keeps float32's, which torch takes for 16 bits too.
        if function in (torch.rms_norm, F.rms_norm) and (args[3] if len(args) > 3 else kwargs.get("eps")) is None:
            args, kwargs = args[:3], kwargs | {"eps": torch.finfo(torch.float32).eps}
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            is_narrow = any(x.dtype != _wide(x.dtype) for x in floats_in([*args, *kwargs.values()]))
            if not is_narrow or is_out_of_memory(error) or _writes(function, kwargs):
                raise
        return function(*map_floats(widened, args), **{name: map_floats(widened, x) for name, x in kwargs.items()})


def _writes(function: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it is a function that would write to a widened copy in place of its target."""
    name = getattr(function, "__name__", "")
    return "out" in kwargs or name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def _is_cast_to_integers(operator: Operator, kwargs: dict[str, Any]) -> bool:
    target = kwargs.get("dtype") if name_of(operator) == "_to_copy" else None
    return target is not None and not (target.is_floating_point or target.is_complex)


class Widening(OperatorMode):
    """Makes every float a float64. A cast to an integer or a float8 is part of the function, and still rounds."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype  # what the float64 tensors stand for
        self.rounds = False  # whether any operator so far could have rounded
        self.selects = self.multiplies_matrices = False  # whether any did
        self.loses_nan: torch.Tensor | bool = (
            False  # whether any ranked a NaN, or cast one or an infinity to an integer
        )

    def run(self, run: Reference, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        wide = [widened(tensor) for tensor in inputs]
        functions = nullcontext() if self.dtype == torch.float64 else WideFunctions()
        with sdpa_kernel(SDPBackend.MATH), functions, self:
            return [result.detach() for result in run(wide)]

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if operator is torch.ops.aten.view.dtype:
            return self._reinterpret(*args)
        if is_composite(operator):
            with self:
                return operator.decompose(*args, **kwargs)
        if operator.is_view and name_of(operator) != "lift_fresh":
            return operator(*args, **kwargs)
        self.selects |= is_selection(operator)
        self.multiplies_matrices |= multiplies_matrices(operator)
        if _is_cast_to_integers(operator, kwargs) and kwargs["dtype"] != torch.bool:
            for x in floats_in(args[:1]):
                self.loses_nan = ~x.isfinite().all() | self.loses_nan
        elif is_selection(operator) or name_of(operator) in _COMPARISONS:
            for x in floats_in(args[:2]):
                self.loses_nan = x.isnan().any() | self.loses_nan
        return self.apply(operator, kind_of(operator, args, kwargs), args, kwargs)

    def apply(self, operator: Operator, kind: Kind, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        wide_args, wide_kwargs = map_operands(widened, operator, args, kwargs)
        try:
            result = operator(*map(_wide, wide_args), **{name: _wide(value) for name, value in wide_kwargs.items()})
        except (RuntimeError, ValueError):
            if written_by(operator):
                raise
            # Some operators, such as _scaled_mm, have no float64 kernel.
            narrow_args, narrow_kwargs = map_operands(torch.Tensor.float, operator, args, kwargs)
            result = operator(*map(_single, narrow_args), **{name: _single(v) for name, v in narrow_kwargs.items()})
        if kind not in (Kind.EXACT, Kind.FACTORY) and floats_in([result, *args]):
            self.rounds = True
        return result if written_by(operator) else map_floats(widened, result)

    def _reinterpret(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Code that reads a float's bits means those of the narrow float."""
        if tensor.dtype == torch.float64 != self.dtype and dtype.itemsize < 8:
            tensor = tensor.to(torch.float32 if dtype.itemsize == 4 else self.dtype)
        return widened(tensor.view(dtype))
