"""Sends an unchanged program's calls of the four ops to the drop-ins."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bakeoff.dropin import ops
from bakeoff.dropin.choice import TableLike, tables_in_front

# torch's functions and methods, each with its drop-in.
DROP_INS: dict[Callable[..., Any], Callable[..., Any]] = {
    getattr(home, drop_in.__name__): drop_in
    for drop_in in (ops.topk, ops.sort, ops.sum, ops.index_select)
    for home in (torch, Tensor)
}
_KEYWORDS = {drop_in: set(inspect.signature(drop_in).parameters) for drop_in in DROP_INS.values()}


class _Routing(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        drop_in, kwargs = DROP_INS.get(func), kwargs or {}
        # torch takes a few spellings that the drop-ins do not, such as `x=` and a dim given as several arguments.
        if drop_in is None or len(args) > drop_in.__code__.co_argcount or not _KEYWORDS[drop_in].issuperset(kwargs):
            return func(*args, **kwargs)
        return drop_in(*args, **kwargs)


@contextmanager
def routed(*tables: TableLike) -> Iterator[None]:
    """Inside, this thread's calls of torch's topk, sort, sum and index_select, as functions or as methods, go to the
    drop-ins. `tables` come before those in use."""
    with tables_in_front(tables) if tables else nullcontext(), _Routing():  # changing tables forgets every choice
        yield
