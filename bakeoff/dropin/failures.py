"""A kernel that cannot be built, loaded or launched leaves its calls to torch, with one warning for each cause."""

import importlib
from functools import cache

from bakeoff.harness.common import warn
from bakeoff.harness.ops import Variant
from bakeoff.harness.ops.variants import BUILT_IN

# The variants that failed before they had answered a call, and those that have answered one.
FAILED: set[Variant] = set()
WORKING: set[Variant] = set()
_warned_of: set[type[Exception]] = set()


class KernelUnavailable(UserWarning):
    """A drop-in could not use a kernel, and handed the call to torch."""


def give_up_on(variant: Variant | None, error: Exception) -> None:
    """A variant that has answered other calls keeps them, since torch would give them other bits."""
    if variant is not None:
        FAILED.update({variant} - WORKING)
        warn_of(f"the kernel {variant.name}", error)


@cache
def kernels_load() -> bool:
    try:
        importlib.import_module(BUILT_IN)
    except Exception as error:
        warn_of("its kernels", error)
        return False
    return True


def warn_of(what: str, error: Exception) -> None:
    if type(error) not in _warned_of:
        _warned_of.add(type(error))
        cause = str(error).strip().partition("\n")[0]
        message = f"bakeoff cannot use {what}, so torch answers instead: {type(error).__name__}: {cause}"
        warn(KernelUnavailable(message))
