"""Sends an unchanged program's calls to the drop-ins."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bakeoff.dropin import attempts
from bakeoff.dropin.choice import TableLike, tables_in_front

_NAMES = ("topk", "sort", "argsort", "msort", "kthvalue", "sum", "index_select")
# torch's functions and methods, each with the function that tries a kernel on its call.
ATTEMPTS: dict[Callable[..., Any], Callable[..., Any]] = {
    getattr(home, name): getattr(attempts, name) for name in _NAMES for home in (torch, Tensor)
}
_KEYWORDS = {attempt: set(inspect.signature(attempt).parameters) for attempt in ATTEMPTS.values()}


class _Routing(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        attempt, kwargs = ATTEMPTS.get(func), kwargs or {}
        # torch takes a few spellings that no kernel does, such as `out=`, `x=` and a dim given as several arguments.
        if attempt is None or len(args) > attempt.__code__.co_argcount or not _KEYWORDS[attempt].issuperset(kwargs):
            return func(*args, **kwargs)
        found = attempt(*args, **kwargs)
        return func(*args, **kwargs) if found is None else found


@contextmanager
def routed(*tables: TableLike) -> Iterator[None]:
    """Inside, this thread's calls of torch's topk, sort, argsort, msort, kthvalue, sum and index_select, as functions
    or as methods, go to the drop-ins. For this thread, `tables` come before those in use."""
    with tables_in_front(tables) if tables else nullcontext(), _Routing():  # other tables must choose afresh
        yield
