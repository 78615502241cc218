"""Rejection sampling on a CPU, as in rejection.cu. Threads share the rows."""

import struct
from typing import Any

import torch
from torch import Generator, Tensor

from bakeoff import Buffer, cpu, planned, variant
from bakeoff.variants.common.cpu import no_half_conversions
from bakeoff.variants.sample.contract import seeds_for

# numba has no 16-bit floats, so the two arrive as two integer types.
_ELEMENTS = {torch.float16: "uint16", torch.bfloat16: "int16", torch.float32: "float32"}
PROGRAM = cpu.Program(
    "bakeoff.variants.sample.numba_rejection_kernels", ahead=[{"Element": element} for element in _ELEMENTS.values()]
)
# A thread has three lists as long as a row, with this much to spare in each.
_SPARE = 2048 + 64
# A thread is woken for this much work. An element read is a unit, and a row costs this many more.
_LEAST_WORK, _ROW_WORK = 10_000, 100


def _words(setting: Buffer | float, form: str) -> tuple[Any, int]:
    """An address and a step. A number is a tensor that has a step of 0."""
    if isinstance(setting, Buffer):
        return setting, setting.stride(0)
    return struct.unpack("q", struct.pack(form, setting).ljust(8, b"\0")), 0


@planned
def by_rejection(logits: Buffer, seeds: Buffer, *settings: Buffer | float) -> Buffer:
    rows, n = logits.shape
    tokens = logits.new_empty(rows, dtype=torch.int64)
    if rows:
        parts, room = min(cpu.threads_for(rows * (n + _ROW_WORK), _LEAST_WORK), rows), (n + _SPARE) // 16 * 16
        words = [word for setting, form in zip(settings, "fqff", strict=True) for word in _words(setting, form)]
        scratch = logits.new_empty(parts, 3, room, dtype=torch.int32)
        arguments = logits, rows, n, *logits.stride(), *words, seeds, tokens, scratch, scratch, room
        PROGRAM.load(Element=_ELEMENTS[logits.dtype]).launch("draw_by_rejection", parts, *arguments)
    return tokens


@variant("sample", devices="cpu", unavailable=no_half_conversions)
def numba_rejection(
    logits: Tensor, temperature: float, k: int, top_p: float, min_p: float, generator: Generator | None = None
) -> Tensor:
    return by_rejection(logits, seeds_for(logits, generator), temperature, k, top_p, min_p)


@variant("sample_per_row", name="numba_rejection", devices="cpu", unavailable=no_half_conversions)
def numba_rejection_per_row(
    logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, min_p: Tensor, generator: Generator | None = None
) -> Tensor:
    return by_rejection(logits, seeds_for(logits, generator), temperature, top_k, top_p, min_p)
