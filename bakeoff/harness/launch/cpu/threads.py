"""Runs a kernel on the OpenMP threads that torch already has. A second pool would spin beside them."""

import ctypes
import os
import struct
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from bakeoff.harness.common.internals import empty_on_cpu, torch_library
from bakeoff.harness.launch.plans import Address, Recorder, machine_code, steps
from bakeoff.harness.launch.plans.steps import BODY, Step, argument_at, relocation

_LAUNCH = struct.Struct("4Q")
_ARGUMENTS_AT = steps.CALL_BYTES + _LAUNCH.size

_is_forked = _has_used_threads = False


def threads_for(work: int, least_each: int) -> int:
    """How many threads to share `work` among. Waking one takes microseconds, so each must get `least_each`."""
    available = torch.get_num_threads() if torch.backends.openmp.is_available() and not _is_forked else 1
    return max(1, min(available, work // least_each))


def _after_a_fork() -> None:
    """GNU OpenMP's threads do not survive a fork, and a parallel region would wait for them for ever."""
    global _is_forked
    _is_forked = True
    if _has_used_threads:
        torch.set_num_threads(1)


os.register_at_fork(after_in_child=_after_a_fork)


def allow_threads_after_the_fork() -> None:
    """For a child whose parent is known never to have started OpenMP's threads."""
    global _is_forked
    _is_forked = False


@cache
def _linked(name: str) -> int:
    """A function as torch's own calls find it: in a preloaded library, or else in one that torch is linked to.

    Every OpenMP runtime has GNU's entry points.
    """
    function = getattr(ctypes.CDLL(None), name, None) or ctypes.CDLL(torch_library())[name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _run_parts() -> int:
    return machine_code.from_file(Path(__file__).with_name("threads.ll"), "run_parts")


class _Cpu:
    """The `Target` of plans that run on the CPU."""

    context: tuple[int, ...] = (0, 0, 0, 0)
    stream: Callable[[], int] = int
    empty: Callable[[Any, Any, Any], torch.Tensor] = staticmethod(empty_on_cpu)

    def zeroing(self, region: int, size: int) -> Step:
        return steps.step((_linked("memset"), 0, 0, size, 0), b"", relocation(argument_at(0), region), None)

    def counters(self, stream: int) -> int:
        return 0


_CPU = _Cpu()


def record(
    recorder: Recorder, kernel: int, parts: int, arguments: Sequence[Any], failure: Callable[[int], Exception] | None
) -> None:
    """Each argument is one word: an int, a buffer's address, or the address of a tuple of ints."""
    global _has_used_threads
    words, constants, relocations = [], list[int](), b""
    for at, argument in enumerate(arguments):
        if isinstance(argument, Address):
            words.append(argument.offset)
            relocations += relocation(_ARGUMENTS_AT + 8 * at, recorder.number_of(argument))
        elif isinstance(argument, tuple):
            words.append(_ARGUMENTS_AT + 8 * (len(arguments) + len(constants)))
            relocations += relocation(_ARGUMENTS_AT + 8 * at, BODY)
            constants += argument
        else:
            words.append(argument)
    if parts == 1:
        call, head, pointer = (kernel, 0, 1, _ARGUMENTS_AT, 0), bytes(_LAUNCH.size), argument_at(2)
    else:
        # The whole team is woken even for fewer parts: GNU OpenMP ends the threads that a region leaves out.
        call = _linked("GOMP_parallel"), _run_parts(), steps.CALL_BYTES, torch.get_num_threads(), 0
        head = _LAUNCH.pack(kernel, parts, _linked("omp_get_thread_num"), _linked("omp_get_num_threads"))
        pointer, failure, _has_used_threads = argument_at(1), None, True
    body = head + struct.pack(f"{len(words) + len(constants)}q", *words, *constants)
    recorder.add(_CPU, steps.step(call, body, relocations + relocation(pointer, BODY), failure))
