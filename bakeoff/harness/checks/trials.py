"""Runs a fuzzer's trial on one variant after another."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.checks.audit import audit, second_inputs
from bakeoff.harness.checks.guards import GUARD_BYTES, POISONS, Guards, poisoned_free_memory
from bakeoff.harness.checks.judge import Returned, require_same_bits, require_unchanged
from bakeoff.harness.core import REGISTRY, Variant, WrongResult, off_the_clock
from bakeoff.harness.core.bits import bits
from bakeoff.harness.core.trial import Trial
from bakeoff.harness.inputs import Inputs
from bakeoff.harness.machine import Device

_MOST_POISONED_BYTES = 2**26


class TrialRun:
    """Holds the trial's inputs, which all variants share. `calls` counts the last variant's checked calls."""

    def __init__(self, trial: Trial, device: Device) -> None:
        self.trial, self.device, self.op = trial, device, REGISTRY.ops[trial.case.op]
        self.inputs = Inputs(self.op, trial.case, device.torch, margin=GUARD_BYTES).protect()
        self.calls = 0

    def run(self, variant: Variant) -> None:
        """Raises what went wrong."""
        self.calls = 0
        for case in filter(variant.supports, self.trial.before):
            with off_the_clock():
                earlier = Inputs(self.op, case, self.device.torch, margin=GUARD_BYTES)
            self._function(variant)(*earlier.arguments)
            self.device.synchronize()

        call = partial(self._function(variant), *self.inputs.arguments)
        first = self._checked(call)
        for _ in range(self.trial.calls - 1):
            require_same_bits(self.inputs, first.snapshot, self._checked(call))
        if self.trial.swap:
            audit(call, self.inputs, self._second, self.device)
            if not first.same_bits_as(first.live):
                raise WrongResult("an earlier result was overwritten: a later call wrote to the same outputs")

    def _function(self, variant: Variant) -> Callable[..., Any]:
        return variant.call

    def _checked(self, call: Callable[[], Any]) -> Returned:
        self.calls += 1
        self.device.synchronize()
        returned = self._called(call)
        require_unchanged(self.inputs)
        returned.verify(self.inputs.check)
        return returned

    def _called(self, call: Callable[[], Any]) -> Returned:
        poison = POISONS[(self.trial.case.seed + self.calls - 1) % len(POISONS)]
        guards = Guards(poison)
        try:
            with poisoned_free_memory(self.device, poison, self._likely_sizes), guards:
                result = call()
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
            result = call()  # it resizes what it allocates, which guard bands do not allow
        returned = Returned(result, self.inputs, self.device)
        guards.require_intact()
        return returned

    @cached_property
    def _second(self) -> Inputs:
        with off_the_clock():
            return second_inputs(self.inputs, margin=GUARD_BYTES)

    @cached_property
    def _likely_sizes(self) -> list[int]:
        case = self.trial.case
        outputs = [torch.Size(shape).numel() * dtype.itemsize for _, shape, dtype in self.op.outputs(case)]
        return [min(size, _MOST_POISONED_BYTES) for size in (*outputs, case.input_bytes, 512)]


class SanitizedTrialRun(TrialRun):
    """Builds and checks on the CPU, so that every kernel which the sanitizer sees is the variant's."""

    def __init__(self, trial: Trial, device: Device) -> None:
        super().__init__(trial, Device("cpu"))
        self._gpu = device

    def _function(self, variant: Variant) -> Callable[..., Any]:
        def on_the_gpu(*arguments: Any) -> Any:
            moved = [self._moved(a) if isinstance(a, Tensor) else a for a in arguments]
            result = variant.call(*moved)
            self._gpu.synchronize()
            return result.cpu() if isinstance(result, Tensor) else tuple(output.cpu() for output in result)

        return on_the_gpu

    def _called(self, call: Callable[[], Any]) -> Returned:
        """With no guard band or poison, which would hide from the sanitizer what it looks for."""
        return Returned(call(), self.inputs, self.device)

    def _moved(self, x: Tensor) -> Tensor:
        """With the same strides and alignment, in an allocation that ends with its last element."""
        lead = x.data_ptr() % 16 // x.itemsize
        reach = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True)) + 1
        if not x.numel():
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=self._gpu.torch)
        flat = bits(x).as_strided([lead + reach], [1], int(x.storage_offset()) - lead)
        return flat.to(self._gpu.torch).view(x.dtype).as_strided(x.shape, x.stride(), lead)
