"""Has numba compile a module's kernels, and extracts their machine code as an object file."""

import typing
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from numba import types
from numba.extending import intrinsic

from bakeoff.harness.launch.plans.machine_code import linked
from bakeoff.simd.language import Kernel, jit

_PARAMETERS = (types.int64, types.int64, types.CPointer(types.int64))
# numba's functions return a status, and write their result through a pointer. The status tells of an exception, such as
# for a range with a step of zero. That is a fault in the kernel, which must not pass for a result.
_ENTRY = """
declare i32 @"{inner}"(ptr, ptr, i64, i64, ptr)
declare void @llvm.trap()

define i32 @{name}(i64 %part, i64 %parts, ptr %arguments) {{
  %result_at = alloca i64
  %exception = alloca ptr
  %status = call i32 @"{inner}"(ptr %result_at, ptr %exception, i64 %part, i64 %parts, ptr %arguments)
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %trap, label %done
trap:
  call void @llvm.trap()
  unreachable
done:
  %result = load i64, ptr %result_at
  %narrow = trunc i64 %result to i32
  ret i32 %narrow
}}
"""


def object_file(module: ModuleType, bound: Mapping[str, str]) -> bytes:
    """Each kernel becomes a C function of its name: `int32 name(int64 part, int64 parts, int64* arguments)`."""
    kernels, texts = {name: value for name, value in vars(module).items() if isinstance(value, Kernel)}, []
    for name, kernel in kernels.items():
        compiled = _compiled(kernel, bound).get_compile_result(types.int64(*_PARAMETERS))
        texts += [_ENTRY.format(name=name, inner=compiled.fndesc.mangled_name), compiled.library.get_llvm_str()]
    return linked(texts, kernels)


def _compiled(kernel: Kernel, bound: Mapping[str, str]) -> Any:
    hints = typing.get_type_hints(kernel.function)
    returns = hints.pop("return") is int
    kinds = types.Tuple([_type_of(hint, bound) for hint in list(hints.values())[2:]])
    function = jit(kernel.function)

    @intrinsic
    def unpacked(_: Any, words: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            places = (builder.gep(arguments[0], [context.get_constant(types.intp, at)]) for at in range(len(kinds)))
            values = [
                builder.load(builder.bitcast(place, context.get_value_type(kind).as_pointer()))
                for place, kind in zip(places, kinds, strict=True)
            ]
            return context.make_tuple(builder, kinds, values)

        return kinds(words), generate

    def with_result(part: int, parts: int, words: Any) -> int:
        return function(part, parts, *unpacked(words))

    def without_result(part: int, parts: int, words: Any) -> int:
        function(part, parts, *unpacked(words))
        return 0

    return jit(with_result if returns else without_result)


def _type_of(hint: Any, bound: Mapping[str, str]) -> Any:
    """The numba type for an annotation: `int`, or a `Pointer` to a NumPy type or a type variable."""
    if hint is int:
        return types.int64
    name = typing.get_args(hint)[0].__name__
    return types.CPointer(getattr(types, bound.get(name, name)))
