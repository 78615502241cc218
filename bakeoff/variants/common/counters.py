"""Counters that a kernel finds at zero and leaves at zero, which saves a launch that clears them."""

from contextvars import ContextVar

import torch
from torch import Tensor

from bakeoff.harness import cuda

# False where a call may leave no tensor alive but its outputs, as in the graph pools of torch.compile.
MAY_KEEP = ContextVar("may_keep", default=True)

_KEPT = 4096
_counters: dict[tuple[int, int], Tensor] = {}


def zeroed(x: Tensor, count: int) -> Tensor:
    """At least `count` 32-bit zeros for one launch, which must reset each one that it uses.

    Launches on one stream take turns, so they can share. A graph may be replayed on any stream, and gets its own.
    """
    if count > _KEPT or not x.is_cuda or not MAY_KEEP.get() or torch.cuda.is_current_stream_capturing():
        return x.new_zeros(count, dtype=torch.int32)
    key = x.get_device(), cuda.current_stream(x.get_device())
    if key not in _counters:
        _counters[key] = x.new_zeros(_KEPT, dtype=torch.int32)
    return _counters[key]
