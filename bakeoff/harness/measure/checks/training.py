"""Runs a backward pass as a model in training does: after the next layer's forward pass, and with frozen inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from bakeoff.harness.common import WrongResult
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.failures import classify
from bakeoff.harness.measure.checks.judge import Returned, require_unchanged
from bakeoff.harness.ops import Concessions
from bakeoff.harness.ops.arguments import Arguments, Call


def require_use_in_training(
    function: Callable[..., Any], concessions: Concessions, inputs: Arguments, second: Arguments, device: Device
) -> None:
    """A plain backward pass on `inputs` has given the right answer. `second` holds the same case with other data."""
    if inputs.is_huge:
        return

    def called(call: Call) -> Returned:
        returned = Returned(call(), call, device)
        device.reset_settings()
        require_unchanged(inputs, concessions)
        return returned

    plain = inputs.call(function, concessions, backward=True)

    def both_layers() -> None:
        assert plain.forward
        plain.forward()
        positional, keywords = second.bound(second.private(differentiable=True))
        with torch.enable_grad():
            function(*positional, **keywords)

    with _on_occasion("when another forward pass came before the backward pass", device):
        (whole := called(replace(plain, forward=both_layers))).verify(inputs)
    if len(inputs.leaves) < 2 or inputs.is_random:
        return
    # The first is the activation as a rule, and the others are weights.
    gradients = list(zip(inputs.leaves, whole.snapshot[-len(inputs.leaves) :], strict=True))
    for frozen in map(dict, (gradients[1:], gradients[:1])):
        with _on_occasion(f"when no gradient was needed for {' or '.join(frozen)}", device):
            partly = called(inputs.call(function, concessions, backward=True, frozen=frozen))
            # If it broke a tie in another way this time, the borrowed gradients do not fit.
            pairs = zip(partly.snapshot, whole.snapshot, strict=True)
            if all(new.is_floating_point() or torch.equal(new, old) for new, old in pairs):
                partly.verify(inputs)


@contextmanager
def _on_occasion(occasion: str, device: Device) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise WrongResult(classify(error, device).but(occasion=occasion)) from None
