"""Vectors of 16 numbers for CPU kernels. LLVM maps them onto whatever registers the processor has.

They take + - & | ^ << >> and comparisons, with a vector or a number on the right. Lanes keep their type, and a
comparison gives a mask, which is a vector of bools.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bakeoff.simd.language import call_llvm

LANES = 16

_ARITHMETIC = {
    "add": "add",
    "sub": "sub",
    "and_": "and_",
    "or_": "or_",
    "xor": "xor",
    "lshift": "shl",
    "rshift": "ashr",
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), LANES))


MASK = Vector(types.boolean)


def _suffix(kind: Any) -> str:
    """The type's suffix in the names of LLVM's intrinsic functions."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, LANES)(None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, wanted: Vector) -> Any:
    return value if isinstance(kind, Vector) else _splat(builder, context.cast(builder, value, kind, wanted.element))


def _goes_with(vector: Any, other: Any) -> bool:
    return isinstance(vector, Vector) and (other == vector or isinstance(other, types.Number))


def _define(function: Any, result: Vector | None, emit: Callable[[Any, Any, Any], Any]) -> None:
    """A function of a vector and a second operand. With no `result`, it gives the vector's type."""
    type_callable(function)(lambda _: lambda a, b: (result or a) if _goes_with(a, b) else None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        second = _as_vector(context, builder, arguments[1], signature.args[1], signature.args[0])
        return emit(builder, arguments[0], second)

    for other in (Vector, types.Number):
        lower_builtin(function, Vector, other)(generate)


def _arithmetic(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, name if isinstance(a.type.element, ir.IntType) else f"f{name}")(a, b)


def _comparison(sign: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.icmp_signed(sign, a, b)


def lesser(a: Any, b: Any) -> Any:
    """The minimum in each lane, of signed integers."""
    raise NotImplementedError("only for compiled code")


def greater(a: Any, b: Any) -> Any:
    raise NotImplementedError("only for compiled code")


for _name, _instruction in _ARITHMETIC.items():
    _define(getattr(operator, _name), None, _arithmetic(_instruction))
for _name, _sign in _COMPARISONS.items():
    _define(getattr(operator, _name), MASK, _comparison(_sign))
_define(lesser, None, lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))
_define(greater, None, lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))


@intrinsic
def splat(_: Any, pointer: Any, value: Any) -> Any:
    """`value` in every lane, in the type that `pointer` points to."""
    vector = Vector(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[1], signature.args[1], vector)

    return vector(pointer, value), generate


@intrinsic
def lane_numbers(_: Any, pointer: Any) -> Any:
    """0 to 15, in the type that `pointer` points to."""
    vector = Vector(pointer.dtype)
    return vector(pointer), lambda context, *_: context.get_value_type(vector)(list(range(LANES)))


@intrinsic
def converted(_: Any, pointer: Any, vector: Any) -> Any:
    """A vector of integers, converted to the type that `pointer` points to."""
    result, bits = Vector(pointer.dtype), pointer.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        extend = builder.sext if vector.element.signed else builder.zext
        return (extend if bits > vector.element.bitwidth else builder.trunc)(
            arguments[1], context.get_value_type(result)
        )

    return result(pointer, vector), generate


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments[:2], _as_vector(context, builder, arguments[2], signature.args[2], chosen))

    return (chosen(MASK, chosen, otherwise), generate) if _goes_with(chosen, otherwise) else None


@intrinsic
def bits_of(_: Any, mask: Any) -> Any:
    """A bit for each lane, the first lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(MASK), generate


@intrinsic
def store_chosen(_: Any, pointer: Any, vector: Any, bits: Any) -> Any:
    """A compress-store of the lanes whose bits are set. It may overwrite the rest of a vector's worth of memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, whole, bits = arguments
        # LLVM 22 miscompiles this for a vector that is wider than 512 bits, so 64-bit lanes go in two halves.
        lanes = min(LANES, 512 // pointer.dtype.bitwidth)
        for first in range(0, LANES, lanes):
            numbers = ir.VectorType(cgutils.int32_t, lanes)(list(range(first, first + lanes)))
            part, own = builder.shuffle_vector(whole, whole, numbers), builder.lshr(bits, bits.type(first))
            own = builder.trunc(own, ir.IntType(lanes))
            mask = builder.bitcast(own, ir.VectorType(ir.IntType(1), lanes))
            name = f"experimental.vector.compress.{_suffix(part.type)}"
            chosen = call_llvm(builder, name, part.type, part, mask, part.type(ir.Undefined))
            builder.store(chosen, builder.bitcast(target, part.type.as_pointer()), align=1)
            target = builder.gep(target, [builder.zext(builder.ctpop(own), bits.type)])
        return context.get_dummy_value()

    return types.void(pointer, Vector(pointer.dtype), types.int64), generate


def _first_lanes(builder: Any, count: Any) -> Any:
    """A mask of the first lanes, for any count from 0 up."""
    count = builder.select(builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES))
    bits = builder.sub(builder.shl(count.type(1), count), count.type(1))
    return builder.bitcast(builder.trunc(bits, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))


@intrinsic
def first_lanes(_: Any, count: Any) -> Any:
    return MASK(types.int64), lambda _, builder, signature, arguments: _first_lanes(builder, arguments[0])


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    vector = Vector(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.bitcast(arguments[0], context.get_value_type(vector).as_pointer()), align=1)

    return vector(pointer), generate


@intrinsic
def load_first(_: Any, pointer: Any, count: Any) -> Any:
    """Reads no more than `count` elements. The other lanes are zero."""
    vector = Vector(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, mask = context.get_value_type(vector), _first_lanes(builder, arguments[1])
        name = f"masked.load.{_suffix(kind)}.p0"
        return call_llvm(builder, name, kind, arguments[0], cgutils.int32_t(1), mask, kind(None))

    return vector(pointer, types.int64), generate


def _define_strided_load(function: Any) -> None:
    builder, (start, step, count) = ir.IRBuilder(function.append_basic_block()), function.args
    last = builder.sub(count, count.type(1))

    def gather(place: Callable[[Any], Any]) -> None:
        loaded = function.return_value.type(ir.Undefined)
        for lane in map(count.type, range(LANES)):
            element = builder.load(builder.gep(start, [builder.mul(place(lane), step)]))
            loaded = builder.insert_element(loaded, element, lane)
        builder.ret(loaded)

    with builder.if_then(builder.icmp_signed(">=", count, count.type(LANES))):
        gather(lambda lane: lane)
    gather(lambda lane: builder.select(builder.icmp_signed("<", lane, last), lane, last))


@intrinsic
def load_strided(_: Any, pointer: Any, step: Any, count: Any) -> Any:
    """Reads no more than `count` elements, at least one. The other lanes repeat the last."""
    vector = Vector(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(vector), [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, f"load_strided_{pointer.dtype}")
        if function.is_declaration:
            # Inlined, its address arithmetic is hoisted into a loop's dense path, and slows that several times.
            function.linkage = "internal"
            function.attributes.add("noinline")
            _define_strided_load(function)
        return builder.call(function, arguments)

    return vector(pointer, types.int64, types.int64), generate


@intrinsic
def store(_: Any, pointer: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[1], builder.bitcast(arguments[0], arguments[1].type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(pointer, Vector(pointer.dtype)), generate


@intrinsic
def store_first(_: Any, pointer: Any, vector: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, mask = f"masked.store.{_suffix(arguments[1].type)}.p0", _first_lanes(builder, arguments[2])
        call_llvm(builder, name, ir.VoidType(), arguments[1], arguments[0], cgutils.int32_t(1), mask)
        return context.get_dummy_value()

    return types.void(pointer, Vector(pointer.dtype), types.int64), generate


@intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    return vector.element(vector, types.int64), lambda _, builder, signature, arguments: builder.extract_element(
        *arguments
    )


def _reduction(name: str) -> Any:
    def typed(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = arguments[0].type
            if isinstance(kind.element, ir.IntType):
                return call_llvm(builder, f"vector.reduce.{name}.{_suffix(kind)}", kind.element, arguments[0])
            function, start = f"vector.reduce.f{name}.{_suffix(kind)}", kind.element(-0.0)
            return call_llvm(builder, function, kind.element, start, arguments[0], fastmath=("reassoc",))

        return vector.element(vector), generate

    return intrinsic(typed)


sum_of, least_of, greatest_of, union_of = map(_reduction, ("add", "smin", "smax", "or"))
