"""A recorded call, and how it is replayed."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NoReturn

import torch
from torch import Tensor

from bakeoff.harness.common.internals import is_under_function_mode
from bakeoff.harness.launch.plans import steps
from bakeoff.harness.launch.plans.bindings import Allocation, Replay
from bakeoff.harness.launch.plans.buffers import Buffer, Recorder, Region, dense_strides
from bakeoff.harness.launch.plans.steps import KEPT_COUNTER_BYTES, Step

# A call's addresses are the stream, the kept counters, and then those of its tensors.
_STREAM_SLOT, _COUNTERS_SLOT, _FIRST_TENSOR_SLOT = 0, 1, 2
# As CUDA aligns its allocations. It also keeps the parts of a workspace off each other's cache lines.
_PART_ALIGNMENT = 256


class Plan:
    """`run` takes the call's tensors, and returns what the planned function did, with tensors for its buffers.

    A call's tensors are its arguments, any copies of those, its outputs, and one workspace for all other buffers.
    """

    def __init__(self, recorder: Recorder, arguments: Sequence[Buffer], result: Any) -> None:
        self._recorder = recorder
        returned = [] if result is None else list(result) if isinstance(result, tuple | list) else [result]
        self._outputs: dict[Region, Allocation] = {}
        for buffer in returned:
            if not isinstance(buffer, Buffer) or buffer.recorder is not recorder:
                raise TypeError(f"a planned function returns its own tensors, not {type(buffer).__name__}")
            if buffer.region.is_new and buffer.region not in self._outputs:
                self._outputs[buffer.region] = buffer.shape, dense_strides(buffer.shape), buffer.dtype
            elif buffer not in arguments:
                raise TypeError("a planned function can return each of its allocations once, and its arguments")

        given, added = recorder.regions[: len(arguments)], recorder.regions[len(arguments) :]
        self._copies = [region for region in added if region.copied]
        self._scratch = [region for region in added if not region.copied and region not in self._outputs]
        self._whole = [*given, *self._copies, *self._outputs]  # the regions that are tensors of their own
        self._pick = _picker([self._whole.index(buffer.region) for buffer in returned], result)
        self.returns_arguments = len(self._outputs) < len(returned)
        self.run: Callable[..., Any] = self._together(keeps_counters=True) if recorder.steps else self._run_apart
        if self._copies:
            self.run = self._after_copies(self.run)

    def _together(self, keeps_counters: bool) -> Callable[..., Any]:
        """The usual replay, with one workspace.

        All that can be is worked out beforehand, since a small call's time is the host's time.
        """
        places = {region: (_FIRST_TENSOR_SLOT + slot, 0) for slot, region in enumerate(self._whole)}
        zeroed = [region for region in self._outputs if region.is_zeroed]
        workspace = kept = 0
        for region in self._scratch:
            size = -(-region.size // _PART_ALIGNMENT) * _PART_ALIGNMENT
            if keeps_counters and region.is_counters and kept + size <= KEPT_COUNTER_BYTES:
                places[region], kept = (_COUNTERS_SLOT, kept), kept + size
            else:
                places[region], workspace = (_FIRST_TENSOR_SLOT + len(self._whole), workspace), workspace + size
                zeroed += [region] * region.is_zeroed
        allocations = *self._outputs.values(), *[((workspace,), (1,), torch.uint8)] * bool(self._scratch)

        target = self._recorder.target
        assert target is not None
        sequence = [target.zeroing(one.number, one.size) for one in zeroed if one.size] + self._recorder.steps
        return self._replay(places, sequence, allocations, is_under_function_mode, bool(kept))

    def _otherwise(self, *tensors: Tensor) -> Any:
        return (self._run_apart if is_under_function_mode() else self._without_counters)(*tensors)

    @cached_property
    def _without_counters(self) -> Callable[..., Any]:
        return self._together(keeps_counters=False)

    def _run_apart(self, *tensors: Tensor) -> Any:
        """Each buffer is a tensor from torch's factories, so that a function mode can put guard bands around it."""
        allocations = self._outputs | {region: ((region.size,), (1,), torch.uint8) for region in self._scratch}
        for region, (shape, _, dtype) in allocations.items():
            factory = torch.zeros if region.is_zeroed else torch.empty
            tensors += (factory(shape, dtype=dtype, device=self._recorder.device),)
        if self._recorder.target is None:
            return self._pick(tensors)
        places = {region: (_FIRST_TENSOR_SLOT + slot, 0) for slot, region in enumerate([*self._whole, *self._scratch])}
        return self._replay(places, self._recorder.steps, (), declines=bool, has_counters=False)(*tensors)

    def _after_copies(self, run: Callable[..., Any]) -> Callable[..., Any]:
        numbers = [region.number for region in self._whole]
        sources = [(numbers.index(region.copied[0]), region.copied[1]) for region in self._copies if region.copied]

        def copy_and_run(*tensors: Tensor) -> Any:
            for at, dtype in sources:
                tensors += (tensors[at].detach().to(dtype, copy=True, memory_format=torch.contiguous_format),)
            return run(*tensors)

        return copy_and_run

    def _replay(
        self,
        places: dict[Region, tuple[int, int]],
        sequence: Sequence[Step],
        allocations: tuple[Allocation, ...],
        declines: Callable[[], bool],
        has_counters: bool,
    ) -> Callable[..., Any]:
        target, numbers = self._recorder.target, [0, 0, _STREAM_SLOT, 0]  # for BODY and STREAM
        assert target is not None
        for region in self._recorder.regions:
            numbers += places[region]
        image, counters = steps.image(target, numbers, sequence), target.counters if has_counters else None
        raise_for = partial(_raise_for, sequence)
        return Replay(
            image, allocations, declines, self._otherwise, target.stream, counters, target.empty, self._pick, raise_for
        ).function()


def _picker(slots: Sequence[int], result: Any) -> Callable[[tuple[Tensor, ...]], Any]:
    if result is None:
        return lambda tensors: None
    if isinstance(result, Buffer) or len(slots) > 1:
        return itemgetter(*slots)
    return lambda tensors: tuple(tensors[slot] for slot in slots)


def _raise_for(sequence: Sequence[Step], outcome: int) -> NoReturn:
    failure = sequence[outcome >> 32].failure
    assert failure is not None
    raise failure(outcome & 0xFFFFFFFF)
