"""The base of every mode that watches or changes the aten operators of a reference."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import torch

from bakeoff.harness.common import Unsupported
from bakeoff.harness.common.internals import DYNAMO, DispatchMode, is_higher_order


class OperatorMode(DispatchMode):
    """Under it, a function that was given to `torch.compile` runs eagerly. Else the mode itself would be compiled."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[ExitStack] = []  # a mode may enter itself again

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Returns the operator's result. The mode is off meanwhile."""
        raise NotImplementedError

    def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if not is_higher_order(operator):
            return self.on_operator(operator, args, kwargs or {})
        if operator.name() != "flex_attention":  # the eager forms of the others refuse to run under a mode
            raise Unsupported(f"the reference uses {operator.name()}, which cannot be traced; use plain PyTorch")
        with self:
            return operator.dispatch(torch.DispatchKey.CompositeExplicitAutograd, *args, **(kwargs or {}))

    def __enter__(self) -> Self:
        self._entries.append(ExitStack())
        if DYNAMO in sys.modules:
            self._entries[-1].enter_context(torch.compiler.set_stance("force_eager"))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        with self._entries.pop():
            super().__exit__(*error)
