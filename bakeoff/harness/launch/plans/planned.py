"""The decorator that makes a function into cached plans."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any

from torch import Tensor, get_num_threads

from bakeoff.harness.launch.plans.bindings import NATIVE
from bakeoff.harness.launch.plans.buffers import ALIGNMENT, RECORDER, Buffer, Recorder
from bakeoff.harness.launch.plans.plan import Plan

# How many plans one function keeps.
_MOST_PLANS = 4096
# A plan's `run`, and what picks the tensors from the call's arguments.
_Remembered = tuple[Callable[..., Any], Callable[..., Any]]


class Planned:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._plans: dict[tuple[Any, ...], _Remembered] = {}

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        values = (*arguments, *named.values()) if named else arguments
        key: tuple[Any, ...] = NATIVE.fingerprint(*values), get_num_threads(), *named
        if (found := self._plans.get(key)) is None:
            if key[0] is None:
                if any(isinstance(value, Buffer) for value in values):  # a part of another planned function's plan
                    return self._function(*arguments, **named)
                key = key, *map(_key, values)
            found = self._plans.get(key) or self._remember(key, self.plan(*arguments, **named), values)
        run, tensors_among = found
        return run(*tensors_among(values))

    def _remember(self, key: tuple[Any, ...], plan: Plan, values: Sequence[Any]) -> _Remembered:
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        first, *others = (at for at, value in enumerate(values) if isinstance(value, Tensor))
        found = self._plans[key] = (
            plan.run,
            itemgetter(first, *others) if others else itemgetter(slice(first, first + 1)),
        )
        return found

    def plan(self, /, *arguments: Any, **named: Any) -> Plan:
        """A new plan. It holds for tensors with the same metadata and alignment, and for torch's number of threads."""
        values = [*arguments, *named.values()]
        places = [at for at, value in enumerate(values) if isinstance(value, Tensor)]
        if not places:
            raise TypeError(f"{self._function.__name__} is planned, so it needs a tensor among its arguments")
        recorder = Recorder(values[places[0]].device)
        for at in places:
            tensor = values[at]
            if tensor.device != recorder.device:
                raise ValueError(
                    f"a plan's tensors must be on one device, not on {recorder.device} and {tensor.device}"
                )
            metadata = tuple(tensor.shape), tensor.stride(), tensor.dtype, math.gcd(tensor.data_ptr(), ALIGNMENT)
            values[at] = Buffer(recorder, recorder.region(), *metadata)
        token, by_name = RECORDER.set(recorder), dict(zip(named, values[len(arguments) :], strict=True))
        try:
            result = self._function(*values[: len(arguments)], **by_name)
        finally:
            RECORDER.reset(token)
        return Plan(recorder, [values[at] for at in places], result)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the function without its plans, which hold this process's addresses."""
        return Planned, (self._function,)


def _key(value: Any) -> Hashable:
    """The key of a call that has no fingerprint."""
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.device, value.data_ptr() % ALIGNMENT
    return _exactly(value)


def _exactly(value: Any) -> Any:
    """A key that tells apart what Python takes for equal: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple | list):
        return type(value), *map(_exactly, value)
    if isinstance(value, Tensor):
        raise TypeError("a planned function takes each tensor as an argument of its own, not inside a list")
    return type(value), value.hex() if isinstance(value, float) else value


def planned(function: Callable[..., Any]) -> Planned:
    """Run `function` once for each distinct call, and from then on replay its allocations and launches.

    It gets stand-ins for its tensors, which have their metadata and no data. What it does must depend on nothing else
    but its other arguments. A replay allocates the outputs and one workspace, and launches in one native call.

        @bakeoff.planned
        def doubled(x):
            out = x.new_empty(x.shape)
            PROGRAM.load(x).launch("twice", (x.numel() + 255) // 256, 256, x.contiguous(), out, x.numel())
            return out
    """
    return Planned(function)
