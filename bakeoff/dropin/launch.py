"""Runs the kernel that a table picks, unless the tensor or torch's state calls for torch's own op."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from bakeoff.dropin.cpu_threads import run_on_cpu
from bakeoff.dropin.failures import FAILED, WORKING, give_up_on, warn_of
from bakeoff.dropin.planning import Choice, is_capturing
from bakeoff.dropin.stand_ins import is_being_built, may_stand_in, stand_in
from bakeoff.harness.common.build_cache import NotCached, without_building
from bakeoff.harness.common.internals import count_dispatch_modes, is_tracing, is_under_forward_ad, is_under_functorch
from bakeoff.harness.launch.plans import Planned
from bakeoff.harness.ops import Variant

# True while this thread's calls of torch are routed. Unset, it follows the process.
IS_ROUTED: ContextVar[object] = ContextVar("is_routed")

OUT_OF_MEMORY = (torch.OutOfMemoryError, MemoryError)


def is_watched() -> bool:
    """Whether a tracer or a mode is intercepting torch's ops, and so would not see a kernel of ours."""
    return bool(count_dispatch_modes() or is_under_functorch() or is_tracing())


def launch(choice: Choice, x: Tensor, index: Tensor | None = None) -> Any:
    """The kernel's outputs, contiguous and without autograd history, or None if torch is to answer."""
    if count_dispatch_modes() or is_under_functorch() or is_tracing():  # `is_watched`, inlined
        return None
    if is_under_forward_ad() or (choice.may_vary and torch.are_deterministic_algorithms_enabled()):
        return None
    if x.is_neg() or (index is not None and index.is_neg()):
        return None
    try:
        if (run := choice.runs.get(choice.circumstance())) is None:
            return _launch_unprepared(choice, x, index)
        return run(x) if index is None else run(x, index)
    except IndexError:  # torch has its own message for a bad index
        return None
    except OUT_OF_MEMORY as error:  # torch may need less
        warn_of(f"the kernel {choice.name}", error)
        return None
    except Exception as error:
        give_up_on(choice.variant(), error)
        choice.runs[choice.circumstance()] = _by_torch
        return None


def _launch_unprepared(choice: Choice, x: Tensor, index: Tensor | None) -> Any:
    """A small call repays its plan only if it comes again. So torch gets the first, where its bits are the same."""
    variant, is_new, choice.is_new = choice.variant(), choice.is_new, False
    if variant is None or variant in FAILED:
        return None
    # On a GPU, torch's sort may rank a negative NaN lowest.
    torch_is_as_good = variant.op == "index_select" or (variant.op == "sort" and x.is_cpu)
    if is_new and choice.is_small and torch_is_as_good and not (x.is_cuda and is_capturing(x.get_device())):
        return _by_a_stand_in(variant, choice, x)
    try:
        with without_building() if may_stand_in(variant, x) else nullcontext():
            run = _prepared(variant, choice, x, index)
    except NotCached as missing:
        arguments = choice.arguments if index is None else (*choice.arguments[:-1], index)
        if is_being_built(missing.path, variant, x, *arguments):
            return _by_a_stand_in(variant, choice, x)
        run = _prepared(variant, choice, x, index)
    choice.runs[choice.circumstance()] = run
    outputs = run(x) if index is None else run(x, index)
    WORKING.add(variant)
    return outputs


def _by_a_stand_in(variant: Variant, choice: Choice, x: Tensor) -> Any:
    token = IS_ROUTED.set(False)
    try:
        return stand_in(variant.op, x, choice.arguments)
    finally:
        IS_ROUTED.reset(token)


def _by_torch(*tensors: Tensor) -> None:
    return None


def _prepared(variant: Variant, choice: Choice, x: Tensor, index: Tensor | None) -> Callable[..., Any]:
    """A function of the call's tensors."""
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
    return output.contiguous().detach()
