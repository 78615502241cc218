"""Every private name of torch and Triton that bakeoff uses. Any release may drop one, so each has a substitute.

A substitute is a slower public function where there is one. Otherwise it gives the cautious answer, or it raises
`MissingInTorch`, which costs the one feature and is never held against a variant.
"""

import linecache
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bakeoff.harness.common.errors import MissingInTorch

# Each name that was looked for, with whether this torch has it.
FOUND: dict[str, bool] = {}


def _lacking(name: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise MissingInTorch(f"bakeoff needs {name} for this, which torch {torch.__version__} lacks")

    return refuse


def _find(name: str, otherwise: Any = None) -> Any:
    """`name` is "module:attribute"."""
    try:
        found, FOUND[name] = pkgutil.resolve_name(name), True
    except (ImportError, AttributeError):
        found, FOUND[name] = _lacking(name) if otherwise is None else otherwise, False
    return found


def _reader(name: str, read: Callable[..., Any], otherwise: Any = None) -> Callable[..., Any]:
    """For a name whose value differs between objects or over time. `read` gives that value."""
    substitute = _find(name, otherwise)
    return read if FOUND[name] else substitute


def _yes() -> bool:
    return True


# Quicker ways to what public functions do. A small call's time is the host's time.


def _empty_strided(shape: Any, strides: Any, dtype: torch.dtype, device: str) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


empty_on_cpu = _find("torch._C:_dynamo.guards._empty_strided_cpu", partial(_empty_strided, device="cpu"))
empty_on_current_gpu = _find("torch._C:_dynamo.guards._empty_strided_cuda", partial(_empty_strided, device="cuda"))
current_gpu_index = _find("torch._C:_cuda_getDevice", torch.cuda.current_device)
stream_handle = _find("torch._C:_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream)
set_grad_enabled = _find("torch._C:_set_grad_enabled", torch.set_grad_enabled)
is_tracing = _find("torch._C:_is_tracing", getattr(torch.jit, "is_tracing", lambda: False))
has_storage = _find("torch._C:_has_storage", lambda x: x.layout == torch.strided)
is_under_autocast = _find(
    "torch._C:_is_any_autocast_enabled", lambda: torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
)

# What is watching torch's operators. If that is unknown, a drop-in leaves its calls to torch, and a plan takes its
# slower way, which suits either case.

is_under_function_mode = _find("torch._C:_is_torch_function_mode_enabled", _yes)
count_dispatch_modes = _find("torch._C:_len_torch_dispatch_stack", _yes)
is_under_functorch = _find("torch._C:_are_functorch_transforms_active", _yes)
is_under_forward_ad = _reader("torch.autograd.forward_ad:_current_level", lambda: forward_ad._current_level >= 0, _yes)
# torch 2.11 traces the public function as True under any compile. The releases that dropped the flag do not.
is_exporting = _reader(
    "torch.compiler:_is_exporting_flag", lambda: torch.compiler._is_exporting_flag, torch.compiler.is_exporting
)

# Launch plans.

dlpack_exchange_api = _reader("torch:Tensor.__dlpack_c_exchange_api__", lambda: Tensor.__dlpack_c_exchange_api__)


def torch_library() -> str:
    """The file of torch's Python bindings, which links to all its other libraries."""
    return str(torch._C.__file__)


# Timing. Without `spin_gpu`, other work keeps a stream busy.

spin_gpu = _find("torch.cuda:_sleep", False)
int8_matmul = _find("torch:_int_mm")
float8_matmul = _find("torch:_scaled_mm")
# What torch's public clocks call, by module. A variant may not replace it.
BEHIND_THE_CLOCKS = {"torch.cuda": ("_sleep",), "torch._C": ("_accelerator_synchronizeDevice", "_cuda_sleep")}

# Running a reference, and judging by it.


class _NoDispatchMode:
    __enter__ = __exit__ = _lacking("TorchDispatchMode")


TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode", _NoDispatchMode)
without_function_modes = _find("torch._C:DisableTorchFunction")
without_dispatch_modes = _find("torch.utils._python_dispatch:_disable_current_modes")
tree_flatten = _find("torch.utils._pytree:tree_flatten")
tree_unflatten = _find("torch.utils._pytree:tree_unflatten")
tree_leaves = _find("torch.utils._pytree:tree_leaves")
tree_map = _find("torch.utils._pytree:tree_map")
tree_map_only = _find("torch.utils._pytree:tree_map_only")
own_weights = _reader("torch.nn:Module.register_parameter", lambda module: module._parameters)
writes_to = _reader("torch:Tensor._version", lambda x: x._version)
parameters_of = _reader("torch:ops.aten.add.Tensor._schema", lambda operator: operator._schema.arguments)
decomposition_of = _reader(
    "torch._decomp:decomposition_table", lambda operator: torch._decomp.decomposition_table.get(operator)
)
_has_kernel = _find("torch._C:_dispatch_has_kernel")
_has_kernel_for = _find("torch._C:_dispatch_has_kernel_for_dispatch_key")
_HigherOrderOperator = _find("torch._ops:HigherOrderOperator", ())

_OpOverload, _OpOverloadPacket = _find("torch._ops:OpOverload", ()), _find("torch._ops:OpOverloadPacket", ())
_custom_overload = _reader("torch:library.CustomOpDef", lambda op: op._opoverload)

Operator = Any  # one overload of an operator, such as `torch.ops.aten.add.Tensor`


def has_composite_kernel(name: str) -> bool:
    return _has_kernel(name) and _has_kernel_for(name, "CompositeImplicitAutograd")


def is_higher_order(operator: object) -> bool:
    return isinstance(operator, _HigherOrderOperator)


def library_operator(function: Any) -> Operator | None:
    """The one overload that it stands for, if it is an operator of `torch.library`."""
    if isinstance(function, torch.library.CustomOpDef):
        return _custom_overload(function)
    if isinstance(function, _OpOverloadPacket) and len(overloads := function.overloads()) == 1:
        return getattr(function, overloads[0])
    return function if isinstance(function, _OpOverload) else None


def mark_as_constant(function: Any) -> None:
    """As `torch.compiler.assume_constant_result` does, which takes seconds to import the compiler."""
    function._dynamo_marked_constant = True


class DispatchMode(TorchDispatchMode):  # type: ignore[misc, valid-type]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """To keep the compiler out, torch would import it at the first operator, which takes seconds."""
        return False


# Compilers. One that is not found here counts against `--timeout`.

# The functions and the context managers that compile, by the module that holds them.
COMPILE_FUNCTIONS = {
    "triton.compiler": ("compile",),
    "triton.runtime.build": ("_build",),  # a kernel's launcher, with the C compiler
    "torch.utils.cpp_extension": ("load", "load_inline"),
}
COMPILE_CONTEXTS = {"torch._dynamo.callback": ("callback_handler.install_callbacks",)}
# Importing these takes seconds, and a variant's first call may be what does it.
SLOW_IMPORTS = ("torch._dynamo", "torch._inductor", "triton")
DYNAMO = "torch._dynamo"

# Pickling what a script has compiled. An object that is not recognised is left to cloudpickle.

_TRITON_KERNELS = ("JITFunction", "InterpretedFunction")
_TRITON_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def parts_of_compiled(function: Any) -> tuple[Any, Any] | None:
    """For a result of `torch.compile`: the decorator that made it, with its options, and the plain function."""
    plain = getattr(function, "_torchdynamo_orig_callable", None)
    held = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if plain is None or function.__code__.co_name != "compile_wrapper" or "self" not in held:
        return None
    return held["self"].cell_contents, plain


def parts_of_triton_kernel(kernel: Any) -> tuple[Any, ...] | None:
    """For a Triton kernel: its function, the globals that its annotations name, and its options."""
    kind = type(kernel)
    if not (kind.__name__ in _TRITON_KERNELS and kind.__module__.startswith("triton.") and hasattr(kernel, "fn")):
        return None
    function, given = kernel.fn, getattr(kernel, "kwargs", vars(kernel))
    # Triton also looks up the names in annotations, which the function's code does not hold.
    lines = linecache.getlines(function.__code__.co_filename)[function.__code__.co_firstlineno - 1 :]
    words = set(re.findall(r"(\w+)\.constexpr", "".join(lines)))
    modules = {name: function.__globals__[name] for name in sorted(words & function.__globals__.keys())}
    return function, modules, {name: given[name] for name in _TRITON_OPTIONS if name in given}
