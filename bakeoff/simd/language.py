"""What a CPU kernel is written in: numba, with C's pointers and without arrays, allocations or exceptions."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from bakeoff.simd.pipeline import ToIR

# Without numba's runtime, a check for division by zero, or a way to be called from Python.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

jit = numba.njit(**_OPTIONS, pipeline_class=ToIR)
inline = numba.njit(**_OPTIONS, pipeline_class=ToIR, forceinline=True)

T = TypeVar("T", covariant=True)


class Pointer(Protocol[T]):
    """For annotations. A pointer can be indexed, and `pointer + count` points that many elements further."""

    def __getitem__(self, at: int) -> Any: ...

    def __setitem__(self, at: int, value: Any) -> None: ...

    def __add__(self, count: int) -> "Pointer[T]": ...


class Kernel(NamedTuple):
    """Decorates a function `f(part, parts, ...)` that a plan launches. Each parameter is an `int` or a `Pointer`."""

    function: Callable[..., Any]


@type_callable(operator.add)
def _type_pointer_sum(_: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) and isinstance(b, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _pointer_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [context.cast(builder, arguments[1], signature.args[1], types.int64)])


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    """Calls one of LLVM's intrinsic functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments, **options)


@intrinsic
def like(_: Any, pointer: Any, value: Any) -> Any:
    """`value`, converted to the type that `pointer` points to."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[1], signature.args[1], pointer.dtype)

    return pointer.dtype(pointer, value), generate


@intrinsic
def pointer_like(_: Any, model: Any, pointer: Any) -> Any:
    """The same address, as a pointer of the type of `model`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[1], arguments[0].type)

    return model(model, pointer), generate


@intrinsic
def largest(_: Any, pointer: Any) -> Any:
    """The largest integer of the type that `pointer` points to."""
    return pointer.dtype(pointer), lambda context, *_: context.get_constant(pointer.dtype, pointer.dtype.maxval)


@intrinsic
def itemsize(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, *_: context.get_constant(types.int64, pointer.dtype.bitwidth // 8)


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Ask for a cache line, without waiting for it. Any address will do."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for_reading, into_every_level, of_data = map(cgutils.int32_t, (0, 3, 1))
        address = builder.bitcast(arguments[0], cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, for_reading, into_every_level, of_data)
        return context.get_dummy_value()

    return types.void(pointer), generate


@intrinsic
def shift_right(_: Any, bits: Any, count: Any) -> Any:
    """A logical shift. numba makes a float of signed and unsigned operands together, so kernels stay signed."""
    return types.int64(types.int64, types.int64), lambda _, builder, signature, arguments: builder.lshr(*arguments)


@intrinsic
def bit_length(_: Any, bits: Any) -> Any:
    """The bit length of 64 bits that are taken as unsigned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(arguments[0].type(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, signature, arguments: builder.ctpop(arguments[0])


@inline
def share(total: int, part: int, parts: int) -> tuple[int, int]:
    """One of `parts` equal ranges of [0, total)."""
    return total * part // parts, total * (part + 1) // parts
