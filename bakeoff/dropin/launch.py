"""Runs the kernel that a table picks, unless the tensor or torch's state calls for torch's own op."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bakeoff.dropin.cpu_threads import run_on_cpu
from bakeoff.dropin.failures import FAILED, give_up_on
from bakeoff.dropin.planning import Plan, is_capturing
from bakeoff.harness.rules.facts import ALIGNMENT


def launch(found: Plan, x: Tensor, *arguments: Any) -> Any:
    """The kernel's outputs, contiguous and without autograd history, or None if torch is to answer."""
    if _is_watched():
        return None
    try:
        address = x.data_ptr()
    except RuntimeError:  # it has strides, but no storage
        return None
    found = found.unaligned if found.unaligned and address % ALIGNMENT else found
    kernel = found.graph if found.graph is not found.eager and is_capturing() else found.eager
    if kernel is None or kernel in FAILED or not address or x.is_neg():
        return None
    x = x.detach() if x.requires_grad else x
    try:
        outputs = run_on_cpu(kernel, x, *arguments) if x.is_cpu else kernel(x, *arguments)
    except (torch.OutOfMemoryError, MemoryError, IndexError):  # torch may need less, and words a bad index its own way
        return None
    except Exception as error:
        give_up_on(kernel, error)
        return None
    if outputs is None:
        return None
    return (
        _like_torchs(outputs) if isinstance(outputs, Tensor) else (_like_torchs(outputs[0]), _like_torchs(outputs[1]))
    )


def _like_torchs(output: Tensor) -> Tensor:
    """Contiguous, and not a view as far as autograd knows."""
    output = output.contiguous()
    return output if output._base is None else output.detach()


def _is_watched() -> bool:
    """Whether something is following torch's ops, to which a kernel of ours would be invisible."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
    )
