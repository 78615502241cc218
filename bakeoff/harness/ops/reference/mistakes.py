"""Tells a mistake in a declaration from a case that the reference merely cannot run on this device."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bakeoff.harness.common import BadDeclaration, Unsupported
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.ops import Case

_MISSING_KERNEL = re.compile(r"not implemented for|[Pp]romotion for \w+ [Tt]ypes is not supported")


@contextmanager
def first_run(
    case: Case, device: torch.device, on_dense_inputs: Callable[[], Any], on_case: Callable[[Case], Any]
) -> Iterator[None]:
    """Surrounds the reference's first run on a case. The two functions repeat that run with other inputs."""
    try:
        yield
    except (BadDeclaration, Unsupported):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if _MISSING_KERNEL.search(cause):
            raise Unsupported(f"the reference does not run in {case.dtype} on {device.type}: {cause}") from None
        if case.layout != Case.layout and _succeeds(on_dense_inputs):
            raise Unsupported(f"the reference does not take this layout: {cause}") from None
        if case.values != Case.values and _succeeds(lambda: on_case(case.replace(values=Case.values))):
            raise Unsupported(f"the reference does not take these values: {cause}") from None
        raise BadDeclaration(
            f"the reference of {case.op} fails on a case that its declaration allows, {case}: {cause}. "
            "Correct the axes, or narrow the cases with where, sizes, dtypes or an Input's values"
        ) from None


def _succeeds(call: Callable[[], Any]) -> bool:
    try:
        call()
    except Exception:
        return False
    return True
