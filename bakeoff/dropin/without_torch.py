"""Calls a built-in op that torch has no function for. Its reference stands in for torch's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bakeoff.dropin.choice import current_choices, table_for
from bakeoff.dropin.dispatcher import Dispatcher
from bakeoff.dropin.failures import warn_of
from bakeoff.dropin.launch import OUT_OF_MEMORY, is_watched
from bakeoff.dropin.planning import PLAIN
from bakeoff.harness.dispatch.tables import EAGER
from bakeoff.harness.ops import REGISTRY


def by_table(reference: Callable[..., Tensor], x: Tensor, *others: Any) -> Tensor:
    """The op has the name of its reference. No gradient passes through it, and autocast does not change it."""
    name, x = reference.__name__, x.detach() if x.requires_grad else x
    if not torch.compiler.is_compiling() and (call := _function_for(name, x, others)):
        try:
            return call(x, *others)
        except Exception as error:
            warn_of(f"its kernels for {name}", error)
            if not isinstance(error, OUT_OF_MEMORY):
                current_choices().functions[name, x.device] = None
    return reference(x, *others)


def _function_for(name: str, x: Tensor, others: tuple[Any, ...]) -> Callable[..., Tensor] | None:
    tensors = [x, *(other for other in others if isinstance(other, Tensor))]
    if any(type(one) not in PLAIN or one.is_neg() for one in tensors) or not x.numel() or is_watched():
        return None
    if torch.are_deterministic_algorithms_enabled():  # the table may pick a plugin's kernel
        return None
    choices, device, op = current_choices(), x.device, REGISTRY.ops[name]
    if (name, device) not in choices.functions:
        table = table_for(choices.tables(), name, EAGER, device) if op.is_built_in else None
        choices.functions[name, device] = Dispatcher(op, table).function(minds_autocast=False) if table else None
    return choices.functions[name, device]
