"""Runs the kernel that a table picks, unless the tensor or torch's state calls for torch's own op."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _get_deterministic_algorithms,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from bakeoff.dropin.cpu_threads import run_on_cpu
from bakeoff.dropin.failures import FAILED, give_up_on
from bakeoff.dropin.planning import Choice
from bakeoff.harness.core import Variant
from bakeoff.harness.plans import Planned

# Whether this thread's calls of torch are routed. Unset, it follows the process.
IS_ROUTED: ContextVar[bool] = ContextVar("is_routed")

# torch may need less memory, and has its own error message for a bad index.
NO_FAULT_OF_THE_KERNEL = (torch.OutOfMemoryError, MemoryError, IndexError)


def is_watched() -> bool:
    """Whether a tracer or a mode is intercepting torch's ops, and so would not see a kernel of ours."""
    return _len_torch_dispatch_stack() > 0 or _are_functorch_transforms_active() or _is_tracing()


def launch(choice: Choice, x: Tensor, index: Tensor | None = None) -> Any:
    """The kernel's outputs, contiguous and without autograd history, or None if torch is to answer."""
    if _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing():  # `is_watched`, inlined
        return None
    if forward_ad._current_level >= 0 or (choice.may_vary and _get_deterministic_algorithms()):
        return None
    if x.is_neg() or (index is not None and index.is_neg()):
        return None
    try:
        if (run := choice.runs.get(choice.circumstance())) is None:
            run = choice.runs[choice.circumstance()] = _prepared(choice, x, index)
        return run(x) if index is None else run(x, index)
    except NO_FAULT_OF_THE_KERNEL:
        return None
    except Exception as error:
        give_up_on(choice.variant(), error)
        choice.runs[choice.circumstance()] = _by_torch
        return None


def launch_kth(choice: Choice, x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The k-th elements, taken as the last ones of a top-k, with their dim kept."""
    outputs, k = launch(choice, x), choice.arguments[0]
    if outputs is None or k == 1:
        return outputs
    return outputs[0].narrow_copy(choice.dim, k - 1, 1), outputs[1].narrow_copy(choice.dim, k - 1, 1)


def _by_torch(*tensors: Tensor) -> None:
    return None


def _prepared(choice: Choice, x: Tensor, index: Tensor | None) -> Callable[..., Any]:
    """A function of the call's tensors."""
    variant = choice.variant()
    if variant is None or variant in FAILED:
        return _by_torch
    if index is None or _takes_as_it_is(variant, index):
        return _call_of(variant, choice.arguments if index is None else choice.arguments[:-1], x, index)
    run = _call_of(variant, choice.arguments[:-1], x, _copy_of(index))
    return lambda x, index: run(x, _copy_of(index))


def _copy_of(index: Tensor) -> Tensor:
    return index.to(torch.int64, copy=True, memory_format=torch.contiguous_format)


def _call_of(variant: Variant, arguments: tuple[Any, ...], x: Tensor, index: Tensor | None) -> Callable[..., Any]:
    if isinstance(variant.function, Planned):
        plan = variant.function.plan(x, *arguments, *[index] * (index is not None), **variant.params)
        if not plan.returns_arguments:
            return plan.run

    def run(x: Tensor, *index: Tensor) -> Any:
        x, token = x.detach() if x.requires_grad else x, IS_ROUTED.set(False)  # it may call torch's version itself
        try:
            call = x, *arguments, *index
            outputs = run_on_cpu(variant.call, *call) if x.is_cpu else variant.call(*call)
        finally:
            IS_ROUTED.reset(token)
        if isinstance(outputs, Tensor):
            return _like_torchs(outputs)
        return outputs and tuple(map(_like_torchs, outputs))

    return run


def _takes_as_it_is(variant: Variant, index: Tensor) -> bool:
    takes_dtype = index.dtype == torch.int64 or "index_dtype" in variant.accepts
    return takes_dtype and (index.is_contiguous() or "index_layout" in variant.accepts)


def _like_torchs(output: Tensor) -> Tensor:
    """The output as torch would return it: contiguous, and not a view as far as autograd knows."""
    output = output.contiguous()
    return output if output._base is None else output.detach()
