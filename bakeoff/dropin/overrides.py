"""Puts a Python function in front of one of torch's operators, which costs the other operators nothing.

It is registered for the dispatch key BackendSelect. Every call passes that key last, after autograd, autocast and any
mode, and these operators have no kernel of their own there, so none is replaced. Unlike replacing `torch.topk` by name,
it leaves TorchScript, `torch.compile` and tensor subclasses the functions that they know, and sees torch's own calls.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

_KEY = "BackendSelect"
_ONLY_THE_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.BackendSelect)


class Override:
    """`attempt` takes the operator's arguments, and returns its result, or None to leave the call to torch."""

    def __init__(self, operator: Any, attempt: Callable[..., Any]) -> None:
        self._operator, self._lock = operator, threading.Lock()
        self._library: torch.library.Library | None = None
        redispatch = operator._handle.redispatch_boxed  # which releases the GIL, unlike a kernel's call_boxed

        def kernel(keys: Any, *arguments: Any, **named: Any) -> Any:
            result = attempt(*arguments, **named)
            return redispatch(keys - _ONLY_THE_KEY, *arguments, **named) if result is None else result

        self._kernel = kernel

    def install(self) -> None:
        with self._lock:
            if self._library is None:
                library = torch.library.Library("aten", "IMPL")
                library.impl(self._operator, self._kernel, _KEY, with_keyset=True)
                self._library = library

    @property
    def is_installed(self) -> bool:
        return self._library is not None

    def remove(self) -> None:
        """Remove the override, unless there are other threads.

        A call fails if torch is dispatching it while a kernel is removed.
        """
        with self._lock:
            if self._library is not None and threading.active_count() == 1:
                # This may be called from inside the kernel, which torch would free as it is removed.
                self._removed = torch.library.get_kernel(self._operator, _KEY)
                self._library._destroy()
                self._library = None
