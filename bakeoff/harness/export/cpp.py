"""A self-contained C++17 header."""

import ast
import re
from collections.abc import Iterator, Sequence

from bakeoff.harness.core import Arg, DType, InvalidArgument
from bakeoff.harness.rules.conditions import parse
from bakeoff.harness.tables.program import MARK, Function, If, Return, Statement, Want

_KEYWORDS = set(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast std struct switch template this thread_local throw true try
    typedef typeid typename union unsigned using virtual void volatile wchar_t while xor xor_eq""".split()  # noqa: SIM905
)
_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!", ast.USub: "-"},
}

_HEAD = f"""\
// {MARK}. Each function names the variant for a call. Needs C++17.
//
//   shape, strides  `rank` numbers each, with strides in elements
//   aligned         whether the input starts on a 16-byte boundary
//   graph           whether only device time counts, as in a CUDA graph
#pragma once
#include <cstdint>
#include <string_view>
"""

_FACTS = """\
  if (dim < 0) dim += rank;
  const std::int64_t n = shape[dim];
  [[maybe_unused]] const std::int64_t stride = n > 1 ? strides[dim] : 1;
  [[maybe_unused]] std::int64_t rows = 1, inner = 1, dense_ = 1;
  [[maybe_unused]] bool contiguous = true;
  for (std::int64_t axis_ = rank - 1; axis_ >= 0; axis_--) {
    contiguous = contiguous && (shape[axis_] == 1 || strides[axis_] == dense_);
    dense_ *= shape[axis_];
    if (axis_ == dim) inner = rows;
    else rows *= shape[axis_];
  }
  [[maybe_unused]] const std::int64_t elements = rows * n;"""

# Python's // and %, which round down where C++ rounds toward zero.
_MODULO = "  constexpr auto mod_ = [](std::int64_t a, std::int64_t b) { return (a % b + b) % b; };"


def header(functions: Sequence[Function], namespace: str) -> str:
    if not all(
        re.fullmatch(r"[A-Za-z_]\w*", part, re.ASCII) and part not in _KEYWORDS for part in namespace.split("::")
    ):
        raise InvalidArgument(f"{namespace!r} cannot be a C++ namespace")
    dtypes = f"enum class DType {{ {', '.join(_constant(dtype) for dtype in DType)}, kOther }};\n"
    parts = [_HEAD, f"namespace {namespace} {{\n", dtypes, *(_Writer(function).text() for function in functions)]
    return "\n".join([*parts, f"}}  // namespace {namespace}\n"])


class _Writer:
    def __init__(self, function: Function) -> None:
        self.function, self.type = function, f"{_constant(function.stem)[1:]}Variant"
        self.type = "Op" * self.type[0].isdigit() + self.type
        self.constants: dict[str, str] = {}
        for name in function.variants:
            constant = _constant(name)
            while constant in self.constants.values():
                constant += "X"
            self.constants[name] = constant

    def text(self) -> str:
        function = self.function
        fixed = ["const std::int64_t* shape", "const std::int64_t* strides", "std::int64_t rank", "std::int64_t dim"]
        optional = [*map(_parameter, function.args), "bool aligned = true", "bool graph = false"]
        parameters = [", ".join([*fixed, "DType dtype"]), *(f"[[maybe_unused]] {one}" for one in optional)]
        itemsize = "".join(f"dtype == DType::{_constant(d)} ? {d.itemsize} : " for d in function.op.dtypes)
        body = list(self._lines(function.body, "  "))
        lines = [
            f"enum class {self.type} {{ {', '.join(self.constants.values())} }};",
            f"inline constexpr const char* k{self.type}Names[] = {{{', '.join(map(_literal, self.constants))}}};",
            "",
            *(f"// {line}" for line in function.provenance),
            f"constexpr {self.type} choose_{function.stem}(\n    " + ",\n    ".join(parameters) + ") {",
            f"  const std::int64_t itemsize = {itemsize}0;",
            f"  if (rank == 0 || itemsize == 0) return {self._variant(function.last_resort)};",
            _FACTS,
            *([_MODULO] if any("mod_(" in line for line in body) else []),
            f"  [[maybe_unused]] {self.type} wanted_{{}};",
            "",
            *body,
            "}\n",
        ]
        return "\n".join(lines)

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
            return _expression(condition)
        wanted = f"wanted_ {'!=' if statement.differs else '=='} {self._variant(statement.wanted)}"
        return wanted if statement.condition == "True" else f"{wanted} && {_operand(condition)}"


def _expression(node: ast.expr) -> str:
    """Of a condition that has passed `require_valid`."""
    match node:
        case ast.BoolOp(operator, parts):
            spelt = (_expression(part) if _is_comparison(part) else _operand(part) for part in parts)
            return f" {_SYMBOLS[type(operator)]} ".join(spelt)
        case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [ast.Tuple(listed)]):
            among = " || ".join(_expression(ast.Compare(left, [ast.Eq()], [one])) for one in listed)
            return among if isinstance(operator, ast.In) else f"!({among})"
        case ast.Compare(ast.Name("dtype"), [operator], [ast.Constant(str() as dtype)]):
            return f"dtype {_SYMBOLS[type(operator)]} DType::{_constant(dtype)}"
        case ast.BinOp(left, ast.Div(), right):
            return f"double({_expression(left)}) / {_operand(right)}"
        case ast.BinOp(left, ast.Mod(), right):
            return f"mod_({_expression(left)}, {_expression(right)})"
        case ast.BinOp(left, ast.FloorDiv(), right):
            return f"({_operand(left)} - {_expression(ast.BinOp(left, ast.Mod(), right))}) / {_operand(right)}"
        case ast.Compare(left, [symbol], [right]) | ast.BinOp(left, symbol, right):
            return f"{_operand(left)} {_SYMBOLS[type(symbol)]} {_operand(right)}"
        case ast.UnaryOp(sign, operand):
            return _SYMBOLS[type(sign)] + _operand(operand)
        case ast.Subscript(sizes, at):
            return f"{_expression(sizes)}[{_expression(at)}]"
        case ast.Name(name):
            return _name(name)
        case ast.Constant(value):
            return _literal(value)
    raise AssertionError(ast.dump(node))


def _is_comparison(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.In)


def _operand(node: ast.expr) -> str:
    return _expression(node) if isinstance(node, ast.Name | ast.Constant | ast.Subscript) else f"({_expression(node)})"


def _parameter(arg: Arg) -> str:
    if arg.is_count:
        return f"std::int64_t {_name(arg.name)}"
    kind = "bool" if isinstance(arg.choices[0], bool) else "std::string_view"
    return f"{kind} {_name(arg.name)} = {_literal(arg.choices[0])}"


def _name(name: str) -> str:
    return f"{name}_arg" if name in _KEYWORDS or name.endswith("_") else name


def _constant(name: str) -> str:
    return "k" + ("".join(word.capitalize() for word in re.findall(r"[A-Za-z0-9]+", name)) or "Unnamed")


def _literal(value: object) -> str:
    if not isinstance(value, str):
        return repr(value).lower()
    plain = re.compile(r"[A-Za-z0-9 _.,:=()\[\]+-]")
    escaped = (chr(byte) if plain.match(chr(byte)) else f"\\{byte:03o}" for byte in value.encode(errors="replace"))
    return f'"{"".join(escaped)}"'
