"""Judges what one call returned."""

import threading
import time
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.core import WrongResult, off_the_clock
from bakeoff.harness.core.bits import bits
from bakeoff.harness.core.case import shape_text
from bakeoff.harness.core.ops import Check
from bakeoff.harness.inputs import Inputs
from bakeoff.harness.machine import Device

# While other threads are alive, a wrong output is watched this long, to tell unfinished work from a bad answer.
_WATCH_SECONDS = 0.2
_POLL_SECONDS = 0.002

Outputs = tuple[Tensor, ...]


class Returned:
    """A call's outputs, with a copy queued straight after it: what a caller who reads them at once gets."""

    def __init__(self, result: Any, inputs: Inputs, device: Device) -> None:
        self.device = device
        self.live = _outputs(result, inputs)
        self.snapshot = tuple(output.clone() for output in self.live)
        device.synchronize()

    def verify(self, check: Check) -> None:
        with off_the_clock():
            problem = self.problem(check)
            if problem and self._still_changing():
                raise WrongResult(
                    "work was left on another stream or thread: the outputs changed after the call returned"
                )
            if problem:
                raise WrongResult(problem)

    def problem(self, check: Check) -> str | None:
        try:
            check(*self.snapshot)
        except AssertionError as error:
            return " ".join(str(error).split()) or "the op's check failed"
        return None

    def same_bits_as(self, other: Outputs) -> bool:
        return all(torch.equal(bits(a), bits(b)) for a, b in zip(self.snapshot, other, strict=True))

    def _still_changing(self) -> bool:
        deadline = time.monotonic() + _WATCH_SECONDS
        while self.same_bits_as(self.live):
            if threading.active_count() == 1 or time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True


def require_unchanged(inputs: Inputs, expected: Inputs | None = None) -> None:
    with off_the_clock():
        if inputs.changed(expected):
            raise WrongResult(
                "the call changed its input: no op may write to its arguments, or to the memory around them"
            )


def require_same_bits(inputs: Inputs, first: Outputs, later: Returned) -> None:
    if inputs.op.deterministic and not later.same_bits_as(first):
        raise WrongResult("the result is not reproducible: two calls on one input returned different bits")


def _outputs(result: Any, inputs: Inputs) -> Outputs:
    """The result as plain tensors of the op's shapes and dtypes, with no code of the variant's left to run."""
    expected = inputs.op.outputs(inputs.case)
    if was_sequence := isinstance(result, tuple | list):
        base: Any = tuple if isinstance(result, tuple) else list
        result = tuple(base.__iter__(result))  # a subclass's own __iter__ could do the work late
    else:
        result = (result,)
    if len(result) != len(expected) or (len(expected) == 1) == was_sequence:
        names = ", ".join(output.name for output in expected)
        raise WrongResult(f"the return value has the wrong form: it must be {names}")

    for output, (name, shape, dtype) in zip(result, expected, strict=True):
        if not isinstance(output, Tensor):
            raise WrongResult(f"an output is not a tensor: {name} is a {type(output).__name__}")
        if type(output) is not Tensor:
            raise WrongResult(
                f"an output is not a plain tensor: {name} is a {type(output).__name__}, "
                "and a lazy tensor subclass can put off its work until after the timer"
            )
        if output.device != inputs.device:
            raise WrongResult(f"an output is on the wrong device: {name} is on {output.device}")
        if output.dtype != dtype:
            raise WrongResult(f"an output has the wrong dtype: {name} is {output.dtype}, not {dtype}")
        if output.shape != shape:
            found, wanted = shape_text(output.shape) or "()", shape_text(shape) or "()"
            raise WrongResult(f"an output has the wrong shape: {name} is {found}, not {wanted}")
    return result
