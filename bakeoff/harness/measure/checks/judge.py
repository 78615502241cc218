"""Judges what one call returned."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common import Failure, Kind, WrongResult, off_the_clock
from bakeoff.harness.common.bits import bits
from bakeoff.harness.common.machine import Device
from bakeoff.harness.ops import REGISTRY, Accuracy, Concessions, Output, Variant
from bakeoff.harness.ops.arguments import Arguments, Call

# While other threads are alive, a wrong output is watched this long, to tell unfinished work from a bad answer.
_WATCH_SECONDS = 0.2
_POLL_SECONDS = 0.002
OVERWRITTEN = Failure(Kind.OUTPUT_REUSED, "an earlier result was overwritten", "a later call wrote to the same outputs")
_UNFINISHED = Failure(
    Kind.UNFINISHED, "work was left on another stream or thread", "the outputs changed after the call returned"
)

Outputs = tuple[Tensor, ...]


class Returned:
    """A call's outputs, with a copy queued straight after it: what a caller who reads them at once gets."""

    def __init__(self, result: Any, call: Call, device: Device) -> None:
        self.device, self.concessions = device, call.concessions
        self.live = plain_tensors(call.collect(result))
        self.snapshot = tuple(output.detach().clone() for output in self.live)
        self.accuracy = Accuracy()
        device.synchronize()

    def verify(self, inputs: Arguments) -> None:
        with off_the_clock():
            if problem := self.problem(inputs):
                raise WrongResult(_UNFINISHED if self._still_changing() else problem)

    def problem(self, inputs: Arguments) -> Failure | None:
        try:
            require_forms(self.snapshot, inputs.expected, inputs.device)
            self.accuracy = inputs.judge(self.snapshot, self.concessions)
        except AssertionError as error:
            return (error if isinstance(error, WrongResult) else WrongResult(error)).failure
        return None

    def was_overwritten(self, inputs: Arguments) -> bool:
        """Whether an output has changed since. In-place tensors and views of the inputs may."""
        pairs = zip(self.snapshot, self.live, strict=True)
        return not all(inputs.shares_memory_with(now) or torch.equal(bits(then), bits(now)) for then, now in pairs)

    def same_bits_as(self, other: Outputs) -> bool:
        return all(torch.equal(bits(a), bits(b)) for a, b in zip(self.snapshot, other, strict=True))

    def _still_changing(self) -> bool:
        if self.concessions.overwrites:  # its outputs may lie in an input, which has been restored since
            return False
        deadline = time.monotonic() + _WATCH_SECONDS
        while self.same_bits_as(self.live):
            if threading.active_count() == 1 or time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True


def takes_backward(variant: Variant, inputs: Arguments) -> bool:
    return bool(inputs.leaves) and REGISTRY.takes(variant, inputs.case.replace(backward=True))


def checks_gradients(variant: Variant, inputs: Arguments) -> bool:
    """Whether a case of the forward pass needs a second call, since the variant claims the backward pass too."""
    return bool(inputs.leaves) and not inputs.case.backward and takes_backward(variant, inputs)


def require_unchanged(inputs: Arguments, concessions: Concessions) -> None:
    """What the variant may overwrite is then restored, for the next one."""
    with off_the_clock():
        if change := inputs.changed(scratch := inputs.scratch(concessions)):
            raise WrongResult(f"the call changed its input: {change}", Kind.INPUT_CHANGED)
        inputs.restore_some(scratch)


def require_own_memory(inputs: Arguments, earlier: Sequence[Tensor], later: Sequence[Any]) -> None:
    """The outputs of two calls, both still held, cannot lie at one address unless they are views of the inputs."""
    held = {output.data_ptr() for output in earlier if output.numel() and not inputs.shares_memory_with(output)}
    if any(isinstance(output, Tensor) and output.data_ptr() in held for output in later):
        raise WrongResult(OVERWRITTEN)


def require_same_bits(inputs: Arguments, first: Outputs, later: Returned) -> None:
    if inputs.op.deterministic and not later.same_bits_as(first):
        raise WrongResult(
            "the result is not reproducible: two calls on one input returned different bits", Kind.NOT_REPRODUCIBLE
        )


def plain_tensors(results: Sequence[Any]) -> Outputs:
    """The outputs as plain tensors, so that using them runs no more code of the variant's."""
    for at, output in enumerate(results):
        if not isinstance(output, Tensor):
            raise WrongResult(f"an output is not a tensor: output {at} is a {type(output).__name__}", Kind.FORM)
        if type(output) is not Tensor:
            raise WrongResult(
                f"an output is not a plain tensor: output {at} is a {type(output).__name__}, "
                "and a lazy tensor subclass can put off its work until after the timer",
                Kind.FORM,
            )
    return tuple(results)


def require_forms(outputs: Sequence[Tensor], expected: Sequence[Output], device: torch.device) -> None:
    for output, (name, _, dtype) in zip(outputs, expected, strict=False):
        if output.device != device:
            raise WrongResult(
                f"an output is on the wrong device: {name} is on {output.device}", Kind.DEVICE, tensor=name
            )
        if output.dtype != dtype:
            raise WrongResult(
                f"an output has the wrong dtype: {name} is {output.dtype}, not {dtype}", Kind.DTYPE, tensor=name
            )
