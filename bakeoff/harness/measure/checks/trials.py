"""Runs a fuzzer's trial on one variant after another."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common import BadDeclaration, Unsupported, WrongResult, off_the_clock
from bakeoff.harness.common.bits import bits
from bakeoff.harness.common.errors import NotMeant
from bakeoff.harness.common.internals import tree_map_only
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.audit import audit
from bakeoff.harness.measure.checks.distribution import require_distribution
from bakeoff.harness.measure.checks.guards import GUARD_BYTES, POISONS, Guards, poisoned_free_memory
from bakeoff.harness.measure.checks.judge import (
    OVERWRITTEN,
    Returned,
    checks_gradients,
    require_same_bits,
    require_unchanged,
    takes_backward,
)
from bakeoff.harness.measure.checks.registration import require_registration
from bakeoff.harness.measure.checks.training import require_use_in_training
from bakeoff.harness.ops import REGISTRY, Accuracy, Case, Trial, Variant
from bakeoff.harness.ops.arguments import Arguments, Call
from bakeoff.harness.ops.layouts import span

_MOST_POISONED_BYTES = 2**26


class TrialRun:
    """Holds the trial's inputs, which all variants share. `calls` counts the last variant's checked calls."""

    def __init__(self, trial: Trial, device: Device, is_a_guess: bool = False) -> None:
        self.trial, self.device, self.op, self._is_a_guess = trial, device, REGISTRY.ops[trial.case.op], is_a_guess
        self.inputs = self._arguments(trial.case).protect()
        self.calls = 0

    def run(self, variant: Variant) -> Accuracy:
        """Run the trial on one variant. A failure is raised."""
        self.calls, function = 0, self._function(variant)
        for case in filter(partial(REGISTRY.takes, variant), self.trial.before):
            with suppress(Unsupported):
                with off_the_clock():
                    earlier = self._arguments(case)
                earlier.protect().call(function)()
                self.device.synchronize()

        call = self.inputs.call(function, variant.concessions)
        first = self._checked(call)
        for _ in range(self.trial.calls - 1):
            require_same_bits(self.inputs, first.snapshot, self._checked(call))
        self._require_distribution(call)
        if self.trial.swap:
            audit(call, self.inputs, self._second, self.device)
            if first.was_overwritten(self.inputs):
                raise WrongResult(OVERWRITTEN)
        if checks_gradients(variant, self.inputs):
            self._verify(self._called(call := self.inputs.call(function, variant.concessions, backward=True)))
            self._require_distribution(call)
        if self.trial.swap and takes_backward(variant, self.inputs):
            require_use_in_training(function, variant.concessions, self.inputs, self._second, self.device)
        self._require_registration(variant)
        return first.accuracy

    def _arguments(self, case: Case) -> Arguments:
        try:
            inputs = Arguments(self.op, case, self.device.torch, margin=GUARD_BYTES, is_quick=True)
        except BadDeclaration as error:
            raise NotMeant(str(error)) if self._is_a_guess else error from None
        if self._is_a_guess and inputs.lacks_an_answer:
            raise NotMeant("the reference gives no finite result")
        if self._is_a_guess and self.op.function and self.op.oracle:
            try:
                inputs.judge(inputs.own_results())
            except AssertionError as error:
                raise NotMeant(f"the op's oracle refuses the reference's own result: {error}") from None
        return inputs

    def _function(self, variant: Variant) -> Callable[..., Any]:
        return variant.call

    def _require_distribution(self, call: Call) -> None:
        require_distribution(call, self.inputs, self.inputs, self.device)

    def _require_registration(self, variant: Variant) -> None:
        require_registration(variant, self.inputs)

    def _checked(self, call: Call) -> Returned:
        self.calls += 1
        self.device.synchronize()
        return self._verify(self._called(call))

    def _verify(self, returned: Returned) -> Returned:
        self.device.reset_settings()
        require_unchanged(self.inputs, returned.concessions)
        returned.verify(self.inputs)
        return returned

    def _called(self, call: Call) -> Returned:
        poison = POISONS[(self.trial.case.seed + self.calls - 1) % len(POISONS)]
        guards = Guards(poison)
        try:
            with poisoned_free_memory(self.device, poison, self._likely_sizes), guards:
                result = call()
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
            result = call()  # it resizes what it allocates, which guard bands do not allow
        returned = Returned(result, call, self.device)
        guards.require_intact()
        return returned

    @cached_property
    def _second(self) -> Arguments:
        with off_the_clock():
            return self._arguments(self.trial.case.replace(seed=self.trial.case.seed + 1)).read_only()

    @cached_property
    def _likely_sizes(self) -> list[int]:
        case = self.trial.case
        outputs = [torch.Size(shape).numel() * dtype.itemsize for _, shape, dtype in self.inputs.expected]
        return [min(size, _MOST_POISONED_BYTES) for size in (*outputs, case.input_bytes, 512)]


class SanitizedTrialRun(TrialRun):
    """Builds and checks on the CPU, so that every kernel which the sanitizer sees is the variant's."""

    def __init__(self, trial: Trial, device: Device, is_a_guess: bool) -> None:
        super().__init__(trial, Device("cpu"), is_a_guess)
        self._gpu = device

    def _function(self, variant: Variant) -> Callable[..., Any]:
        written = self.op.written_parameters()

        def on_the_gpu(*arguments: Any, **keywords: Any) -> Any:
            given: dict[Any, Any] = dict(enumerate(arguments)) | keywords
            moved = tree_map_only(Tensor, lambda x: _ToTheGpu.apply(x, self._gpu.torch), given)
            result = variant.call(*(moved[at] for at in range(len(arguments))), **{key: moved[key] for key in keywords})
            self._gpu.synchronize()
            for at in written:
                given[at].copy_(moved[at])
            return tree_map_only(Tensor, Tensor.cpu, result)

        return on_the_gpu

    def _require_distribution(self, call: Call) -> None:
        """Hundreds of calls would show the sanitizer no more than one."""

    def _require_registration(self, variant: Variant) -> None:
        """Its inputs are not on the variant's device."""

    def _called(self, call: Call) -> Returned:
        """Call with no guard band or poison, which would hide from the sanitizer what it looks for."""
        return Returned(call(), call, self.device)


class _ToTheGpu(torch.autograd.Function):
    """Copies a tensor with its strides and alignment, into an allocation that ends with its last element."""

    @staticmethod
    def forward(context: Any, x: Tensor, gpu: torch.device) -> Tensor:
        lead = x.data_ptr() % 16 // x.itemsize
        if not x.numel():
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=gpu)
        flat = bits(x).as_strided([lead + span(x.shape, x.stride())], [1], int(x.storage_offset()) - lead)
        return flat.to(gpu).view(x.dtype).as_strided(x.shape, x.stride(), lead).detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0].cpu(), None
