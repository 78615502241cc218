"""A self-contained C++17 header."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.dispatch.export.cpp_expressions import (
    DTYPES,
    KEYWORDS,
    PRIMITIVES,
    Translator,
    constant,
    identifier,
    literal,
)
from bakeoff.harness.dispatch.tables.program import MARK, Function, If, Return, Statement, Want
from bakeoff.harness.ops.expressions import parse
from bakeoff.harness.ops.rules.facts import Parameter

_TYPES = {
    "int": "std::int64_t",
    "ints": "const std::int64_t*",
    "float": "double",
    "bool": "bool",
    "word": "std::string_view",
    "dtype": "DType",
}

_CONVERSIONS: dict[str, Any] = {"bool": bool, "int": int, "float": float, "word": str}

_HEAD = f"""\
// {MARK}. Each function names the variant for a call. Needs C++17.
//
//   shape, strides  `rank` numbers each, with strides in elements
//   *_contiguous    whether that input is row-major without gaps
//   *_rank          the number of axes that a variadic axis stands for, whose own name takes their product
//   aligned         whether every input starts on a 16-byte boundary
//   graph           whether only device time counts, as in a CUDA graph
//   needs_grad      whether the call needs the gradient of an input that the op's `backward` does not list
//   autocast        whether it is made under autocast
//   far_strides     whether the strides of an input with fewer than 2^31 elements reach past 2^31
#pragma once
#include <cstdint>
#include <limits>
#include <string_view>
"""


def header(functions: Sequence[Function], namespace: str) -> str:
    if not all(
        re.fullmatch(r"[A-Za-z_]\w*", part, re.ASCII) and part not in KEYWORDS for part in namespace.split("::")
    ):
        raise InvalidArgument(f"{namespace!r} cannot be a C++ namespace")
    dtypes = f"enum class DType {{ {', '.join(map(constant, DTYPES))} }};\n"
    parts = [_HEAD, f"namespace {namespace} {{\n", dtypes, *(_Writer(function).text() for function in functions)]
    return "\n".join([*parts, f"}}  // namespace {namespace}\n"])


class _Writer:
    def __init__(self, function: Function) -> None:
        self.function, self.type = function, f"{constant(function.stem)[1:]}Variant"
        self.type = "Op" * self.type[0].isdigit() + self.type
        self.constants: dict[str, str] = {}
        for name in function.variants:
            enumerator = constant(name)
            while enumerator in self.constants.values():
                enumerator += "X"
            self.constants[name] = enumerator
        self.cpp = Translator([one.name for one in function.facts.parameters if one.kind == "dtype"])

    def text(self) -> str:
        function = self.function
        parameters = [text for one in function.parameters for text in _declarations(one)]
        guard = list(self._lines([function.guard], "  "))
        definitions = [line for name, text in function.definitions.items() for line in self._definition(name, text)]
        body = list(self._lines(function.body, "  "))
        lines = [
            f"enum class {self.type} {{ {', '.join(self.constants.values())} }};",
            f"inline constexpr const char* k{self.type}Names[] = {{{', '.join(map(literal, self.constants))}}};",
            *self._params(),
            "",
            *(f"// {line}" for line in function.provenance),
            f"constexpr {self.type} choose_{function.stem}(\n    " + ",\n    ".join(parameters) + ") {",
            *(f"  constexpr auto {name} = []{code};" for name, code in PRIMITIVES.items() if name in self.cpp.called),
            *guard,
            *definitions,
            f"  [[maybe_unused]] {self.type} wanted_{{}};",
            "",
            *body,
            "}\n",
        ]
        return "\n".join(lines)

    def _params(self) -> Iterator[str]:
        """A struct for each variant, in the enum's order. A param that a variant lacks is zero or empty."""
        settings = list(self.function.params.values())
        kinds = {key: _kind([one[key] for one in settings if key in one]) for setting in settings for key in setting}
        if not kinds:
            return
        members = {key: identifier(key) if key.isascii() else f"param_{at}" for at, key in enumerate(kinds)}
        yield f"struct {self.type}Params {{ {' '.join(f'{_TYPES[kinds[key]]} {members[key]};' for key in kinds)} }};"
        yield f"inline constexpr {self.type}Params k{self.type}Params[] = {{"
        for setting in settings:
            values = (
                literal(_CONVERSIONS[kind](setting[key])) if key in setting else "{}" for key, kind in kinds.items()
            )
            yield f"    {{{', '.join(values)}}},"
        yield "};"

    def _definition(self, name: str, text: str) -> Iterator[str]:
        value = self.cpp.expression(parse(text))
        if any(name == one.name for one in self.function.parameters):
            yield f"  {identifier(name)} = {value};"
        elif value != name:
            yield f"  const std::int64_t {identifier(name)} = {value};"

    def _variant(self, name: str) -> str:
        return f"{self.type}::{self.constants[name]}"

    def _lines(self, statements: Sequence[Statement], indent: str) -> Iterator[str]:
        for statement in statements:
            match statement:
                case Want(variant):
                    yield f"{indent}wanted_ = {self._variant(variant)};"
                case Return(variant):
                    yield f"{indent}return {self._variant(variant)};"
                case If(_, then, otherwise):
                    yield f"{indent}if ({self._test(statement)}) {{"
                    yield from self._lines(then, indent + "  ")
                    while len(otherwise) == 1 and isinstance(chained := otherwise[0], If):
                        yield f"{indent}}} else if ({self._test(chained)}) {{"
                        yield from self._lines(chained.then, indent + "  ")
                        otherwise = chained.otherwise
                    if otherwise:
                        yield f"{indent}}} else {{"
                        yield from self._lines(otherwise, indent + "  ")
                    yield f"{indent}}}"

    def _test(self, statement: If) -> str:
        condition = parse(statement.condition)
        if statement.wanted is None:
            return self.cpp.expression(condition)
        wanted = f"wanted_ {'!=' if statement.differs else '=='} {self._variant(statement.wanted)}"
        return wanted if statement.condition == "True" else f"{wanted} && {self.cpp.operand(condition)}"


def _kind(values: Sequence[object]) -> str:
    types = {type(value) if not isinstance(value, int) or abs(value) < 2**63 else str for value in values}
    return "bool" if types == {bool} else "int" if types == {int} else "float" if types <= {int, float} else "word"


def _declarations(parameter: Parameter) -> Iterator[str]:
    default = parameter.default
    value = f"DType::{constant(str(default))}" if parameter.kind == "dtype" else literal(default)
    yield f"[[maybe_unused]] {_TYPES[parameter.kind]} {identifier(parameter.name)}" + f" = {value}" * (
        default is not None
    )
    if parameter.name == "strides":
        yield "std::int64_t rank"
