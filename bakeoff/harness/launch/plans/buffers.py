"""What a planned function has in place of tensors: their metadata, and names for their memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import torch

from bakeoff.harness.launch.plans.steps import Step, Target

ALIGNMENT = 16


class Region:
    """The memory of one tensor: `size` new bytes or, with no size, an argument of the call or a copy of one."""

    __slots__ = ("copied", "is_counters", "is_new", "is_zeroed", "number", "size")

    def __init__(self, number: int, size: int | None) -> None:
        self.number, self.size, self.is_new = number, size or 0, size is not None
        self.copied: tuple[int, torch.dtype] | None = None  # the region that it is a contiguous copy of, and its dtype
        self.is_zeroed = self.is_counters = False


class Recorder:
    """What a planned function has asked for so far. Its arguments' regions come first."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.regions: list[Region] = []
        self.steps: list[Step] = []
        self.target: Target | None = None  # known from the first step on

    def region(self, size: int | None = None) -> Region:
        region = Region(len(self.regions) + 2, size)  # after BODY and STREAM
        self.regions.append(region)
        return region

    def number_of(self, address: object) -> int:
        if not isinstance(address, Address) or address.recorder is not self:
            raise TypeError("a plan can launch kernels only on its own arguments and on what it allocates from them")
        return address.region.number

    def add(self, target: Target, step: Step) -> None:
        if self.target not in (None, target):
            raise TypeError("a plan launches all its kernels on one device")
        self.target = target
        self.steps.append(step)


# The recorder of the function that this thread is planning. Launches go to it, and not to the device.
RECORDER: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


class Address:
    """A pointer, whose value is filled in at each call."""

    __slots__ = ("offset", "recorder", "region")

    def __init__(self, recorder: Recorder, region: Region, offset: int) -> None:
        self.recorder, self.region, self.offset = recorder, region, offset


class Buffer(Address):
    """A tensor while a call is planned. Its attributes and methods mean what they do for a tensor.

    `alignment` is the largest power of two, up to 16, that divides its address.
    """

    __slots__ = ("_strides", "alignment", "dtype", "itemsize", "shape")

    def __init__(
        self,
        recorder: Recorder,
        region: Region,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None,
        dtype: torch.dtype,
        alignment: int = ALIGNMENT,
    ) -> None:
        """`strides` of None are those of a contiguous tensor."""
        self.recorder, self.region, self.offset = recorder, region, 0
        self.shape, self._strides, self.dtype, self.alignment = shape, strides, dtype, alignment
        self.itemsize = dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> torch.device:
        return self.recorder.device

    def get_device(self) -> int:
        index = self.recorder.device.index
        return -1 if index is None else index

    @property
    def is_cuda(self) -> bool:
        return self.recorder.device.type == "cuda"

    def numel(self) -> int:
        return math.prod(self.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        strides = dense_strides(self.shape) if self._strides is None else self._strides
        return strides if dim is None else strides[dim]

    def is_contiguous(self) -> bool:
        if self._strides is None or 0 in self.shape:
            return True
        steps = zip(self.shape, self._strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or own == dense for size, own, dense in steps)

    def new_empty(self, *size: Any, dtype: torch.dtype | None = None) -> Buffer:
        """An output if the function returns it, and else a part of the call's workspace."""
        shape, dtype = _shape(size), dtype or self.dtype
        if shape and min(shape) < 0:
            raise ValueError(f"a tensor cannot have the shape {shape}")
        return Buffer(self.recorder, self.recorder.region(math.prod(shape) * dtype.itemsize), shape, None, dtype)

    def new_zeros(self, *size: Any, dtype: torch.dtype | None = None) -> Buffer:
        zeros = self.new_empty(*size, dtype=dtype)
        zeros.region.is_zeroed = True
        return zeros

    def new_counters(self, count: int) -> Buffer:
        """32-bit zeros for one kernel, which must set each one that it uses back to zero.

        Kernels on one stream take turns, so they can share the same few, and no launch is spent on clearing them.
        """
        counters = self.new_zeros(count, dtype=torch.int32)
        counters.region.is_counters = True
        return counters

    def contiguous(self) -> Buffer:
        return self if self.is_contiguous() else self._copy(self.dtype)

    def to(self, dtype: torch.dtype) -> Buffer:
        """A converted argument is contiguous."""
        return self if dtype == self.dtype else self._copy(dtype)

    def _copy(self, dtype: torch.dtype) -> Buffer:
        """A copy of an argument. torch makes it before the first launch, so no other buffer can be copied."""
        if self.region.is_new:
            raise TypeError("a plan can convert its arguments, but not what it allocates")
        copy = Buffer(self.recorder, self.recorder.region(), self.shape, None, dtype)
        copy.region.copied = self.region.number, dtype
        return copy

    def view(self, *size: Any) -> Buffer:
        shape = _shape(size)
        if shape.count(-1) == 1 and 0 not in shape:
            shape = tuple(self.numel() // -math.prod(shape) if one == -1 else one for one in shape)
        if not self.is_contiguous() or math.prod(shape) != self.numel():
            raise ValueError(f"a plan cannot view {self.shape} with strides {self.stride()} as {shape}")
        return Buffer(self.recorder, self.region, shape, None, self.dtype, self.alignment)

    def past(self, size: int) -> Address:
        """The address this many bytes past its start."""
        return Address(self.recorder, self.region, size)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a planned function sees its tensors' shapes, strides and dtypes, but no `{name}`")

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any) -> NoReturn:
        raise TypeError(f"a planned function cannot call torch's `{function.__name__}`; allocate with `x.new_empty`")


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size or 1
    return tuple(strides[::-1])


def _shape(size: tuple[Any, ...]) -> tuple[int, ...]:
    """A shape from sizes that are given one by one, or as a sequence."""
    return tuple(size[0]) if len(size) == 1 and type(size[0]) is not int else size
