"""Runs a plugin's CPU kernels within what numba's threading layer allows. Ours do not use that layer.

Its workqueue layer aborts the process if two threads enter at once. GNU OpenMP does not survive a fork: numba kills a
child that uses it, and torch, which shares that thread pool, would hang there.
"""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_one_at_a_time = threading.Lock()
_is_thread_safe = _has_run = _lost_its_threads = False


def run_on_cpu(kernel: Callable[..., Any], x: Tensor, *arguments: Any) -> Any:
    """The kernel's result, or None if it is not safe to run here and torch is to answer."""
    global _is_thread_safe, _has_run
    if _lost_its_threads:
        return None
    if _is_thread_safe:
        return kernel(x, *arguments)
    with _one_at_a_time:
        _has_run = True
        outputs = kernel(x, *arguments)
        _is_thread_safe = _threading_layer() in ("omp", "tbb")
    return outputs


def _threading_layer() -> str | None:
    try:
        return sys.modules["numba"].threading_layer()
    except (KeyError, ValueError):  # no parallel kernel has run yet
        return None


def _after_a_fork() -> None:
    global _one_at_a_time, _lost_its_threads
    _one_at_a_time = threading.Lock()  # a thread of the parent may have held it
    _lost_its_threads = _threading_layer() == "omp"
    if _lost_its_threads and _has_run:
        torch.set_num_threads(1)


os.register_at_fork(after_in_child=_after_a_fork)
