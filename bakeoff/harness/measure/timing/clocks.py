"""Keeps the clocks, and the code that reads them, out of a variant's reach."""

import inspect
import operator
import sys
from collections.abc import Iterator
from typing import Any

import torch

from bakeoff.harness import measure
from bakeoff.harness.common import Kind, WrongResult
from bakeoff.harness.common.internals import BEHIND_THE_CLOCKS
from bakeoff.harness.common.machine import Device

_PACKAGES = (measure.__name__, Device.__module__)
_LIBRARIES = {
    "time": ("perf_counter", "perf_counter_ns", "monotonic"),
    "statistics": ("median",),
    "torch": ("Event", "equal"),
    "torch.accelerator": ("synchronize", "current_stream"),
    "torch.cuda": ("Event", "CUDAGraph", "synchronize"),
}
# Each owner, with its functions and classes as they were before any plugin ran.
_originals: list[tuple[Any, dict[str, Any]]] = []


def remember_clocks() -> None:
    _originals[:] = _watched()


def restore_clocks() -> list[str]:
    """Put back any clock that a variant has replaced, and return the names of those."""
    replaced = []
    for owner, originals in _originals:
        present = vars(owner)
        if all(map(operator.is_, map(present.get, originals), originals.values())):  # the usual case, made quick
            continue
        for name, original in originals.items():
            if present.get(name) is not original:
                setattr(owner, name, original)
                replaced.append(f"{owner.__name__}.{name}")
    return replaced


def require_own_clocks() -> None:
    if replaced := restore_clocks():
        raise WrongResult(f"the variant replaced a part of the timer: {', '.join(replaced)}", Kind.CLOCK_REPLACED)


def _watched() -> Iterator[tuple[Any, dict[str, Any]]]:
    for name, attributes in (*_LIBRARIES.items(), *BEHIND_THE_CLOCKS.items()):
        module = sys.modules[name]
        yield module, {key: vars(module)[key] for key in attributes if key in vars(module)}
    modules = [module for name, module in sys.modules.items() if name.startswith(_PACKAGES)]
    classes = [c for m in modules for c in vars(m).values() if inspect.isclass(c) and c.__module__ == m.__name__]
    for owner in (*modules, *classes, torch.cuda.Event, torch.cuda.CUDAGraph):
        yield owner, {key: value for key, value in vars(owner).items() if callable(value) or inspect.ismodule(value)}
