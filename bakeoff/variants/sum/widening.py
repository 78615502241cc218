"""Converts between a CPU sum's elements and its accumulators, in numbers or in vectors.

A uint16 holds the bits of a float16, and an int16 those of a bfloat16. The results do not depend on whether the thread
flushes subnormals.
"""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from bakeoff.simd.vectors import Vector

_WIDE = {types.uint16: types.float32, types.int16: types.float32, types.int32: types.int64}


def _shaped_as(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


@intrinsic
def widened(_: Any, elements: Any) -> Any:
    element = elements.element if isinstance(elements, Vector) else elements
    wide = _WIDE.get(element, element)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, result = arguments[0], context.get_value_type(signature.return_type)
        if element == types.uint16:
            return builder.fpext(builder.bitcast(value, _shaped_as(value, ir.HalfType())), result)
        if element == types.int16:
            bits = builder.zext(value, _shaped_as(value, ir.IntType(32)))
            return builder.bitcast(builder.shl(bits, bits.type(16)), result)
        return builder.sext(value, result) if element == types.int32 else value

    return (Vector(wide) if isinstance(elements, Vector) else wide)(elements), generate


@intrinsic
def rounded(_: Any, pointer: Any, total: Any) -> Any:
    """One accumulator, to the nearest value of the type that `pointer` points to."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, short, word = arguments[1], ir.IntType(16), ir.IntType(32)
        if pointer.dtype == types.uint16:
            return builder.bitcast(builder.fptrunc(value, ir.HalfType()), short)
        if pointer.dtype == types.int16:
            bits = builder.bitcast(value, word)
            to_even = builder.add(builder.and_(builder.lshr(bits, word(16)), word(1)), word(0x7FFF))
            nearest = builder.trunc(builder.lshr(builder.add(bits, to_even), word(16)), short)
            return builder.select(builder.fcmp_unordered("uno", value, value), short(0x7FC0), nearest)
        return value

    return pointer.dtype(pointer, total), generate
