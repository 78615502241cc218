"""Conditions and the definitions of facts, in C++."""

import ast
import math
import re
from collections.abc import Collection

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.dtypes import STANDARD
from bakeoff.harness.ops import expression
from bakeoff.harness.ops.expressions import ITEMSIZES, names_in

KEYWORDS = set(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast std struct switch template
    this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq""".split()  # noqa: SIM905
)
_LOWER_CASE_MACROS = {"errno", "linux", "unix", "i386", "stdin", "stdout", "stderr", "math_errhandling"}
_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!", ast.USub: "-"},
}

# The enum DType. Callers may have stored its values, so a dtype that is added goes at the end.
DTYPES = list(dict.fromkeys([*map(str, STANDARD), "other", *ITEMSIZES]))

# What `expressions.PRIMITIVES` are to Python, and Python's %, which has the sign of its right side.
# The header's own names end in an underscore, which no parameter does.
PRIMITIVES = {
    "min_": "(auto a_, auto b_) { return a_ < b_ ? a_ : b_; }",
    "max_": "(auto a_, auto b_) { return a_ < b_ ? b_ : a_; }",
    "mod_": """(auto a_, auto b_) {
    const auto rest_ = a_ - std::int64_t(a_ / b_) * b_;
    return rest_ != 0 && (rest_ < 0) != (b_ < 0) ? rest_ + b_ : rest_;
  }""",
    "pow_": """(auto base_, std::int64_t exponent_) {
    auto power_ = base_ * 0 + std::int64_t(1);
    for (; exponent_ > 0; exponent_--) power_ *= base_;
    return power_;
  }""",
    "product_": """(const std::int64_t* sizes_, std::int64_t start_, std::int64_t stop_) {
    std::int64_t all_ = 1;
    for (; start_ < stop_; start_++) all_ *= sizes_[start_];
    return all_;
  }""",
    "is_dense_": """(const std::int64_t* shape_, const std::int64_t* strides_, std::int64_t rank_) {
    for (std::int64_t axis_ = rank_ - 1, step_ = 1; axis_ >= 0; step_ *= shape_[axis_--]) {
      if (shape_[axis_] != 1 && strides_[axis_] != step_) return false;
    }
    return true;
  }""",
    "itemsize_": f"""(DType dtype_) {{
    constexpr std::int64_t sizes_[] = {{{", ".join(str(ITEMSIZES.get(name, 0)) for name in DTYPES)}}};
    return sizes_[int(dtype_)];
  }}""",
}


class Translator:
    """`dtypes` are the names that are of the enum DType. `called` collects the primitives in use."""

    def __init__(self, dtypes: Collection[str]) -> None:
        self._dtypes, self.called = dtypes, set[str]()

    def expression(self, node: ast.expr) -> str:
        """The C++ for a checked condition or definition."""
        match node := _folded(node):
            case ast.BoolOp(operator, parts):
                spelt = (self.expression(part) if _is_comparison(part) else self.operand(part) for part in parts)
                return f" {_SYMBOLS[type(operator)]} ".join(spelt)
            case ast.Compare(left, [_, _, *_] as operators, rights):
                links = zip([left, *rights], operators, rights, strict=False)
                return self.expression(ast.BoolOp(ast.And(), [ast.Compare(a, [sign], [b]) for a, sign, b in links]))
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [ast.Tuple(listed) | ast.List(listed)]):
                among = " || ".join(self.expression(ast.Compare(left, [ast.Eq()], [one])) for one in listed) or "false"
                return among if isinstance(operator, ast.In) else f"!({among})"
            case ast.Compare(ast.Constant(str()) as word, [ast.Eq() | ast.NotEq() as operator], [ast.Name() as name]):
                return self.expression(ast.Compare(name, [operator], [word]))
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as operator], [ast.Constant(str() as dtype)]) if (
                name in self._dtypes
            ):
                if dtype not in ITEMSIZES:
                    return literal(isinstance(operator, ast.NotEq))
                return f"{identifier(name)} {_SYMBOLS[type(operator)]} DType::{constant(dtype)}"
            case ast.Compare(
                ast.BinOp(_, ast.Mult()) as product, [symbol], [ast.Constant(int() | float() as bound)]
            ) if abs(bound) < 2**53:
                # A product of sizes can pass 2^63. A double is exact up to the bound, and stays beyond it from there.
                return f"{self._in_double(product)} {_SYMBOLS[type(symbol)]} {literal(bound)}"
            case ast.BinOp(left, ast.Div(), right):
                return f"double({self.expression(left)}) / {self.operand(right)}"
            case ast.BinOp(left, ast.Mod(), right):
                return self._call("mod_", left, right)
            case ast.BinOp(left, ast.FloorDiv(), right):
                return f"({self.operand(left)} - {self._call('mod_', left, right)}) / {self.operand(right)}"
            case ast.BinOp(left, ast.Pow(), right) if _is_natural(_folded(right)):
                return self._call("pow_", left, right)
            case ast.Compare(left, [symbol], [right]) | ast.BinOp(left, symbol, right) if type(symbol) in _SYMBOLS:
                return f"{self.operand(left)} {_SYMBOLS[type(symbol)]} {self.operand(right)}"
            case ast.UnaryOp(sign, operand):
                return _SYMBOLS[type(sign)] + self.operand(operand)
            case ast.IfExp(test, yes, no):
                return f"{self.operand(test)} ? {self.operand(yes)} : {self.operand(no)}"
            case ast.Call(ast.Name("_len")):
                return "rank"  # a C array does not know its length, so the function is told
            case ast.Call(ast.Name("min" | "max" as name) as function, [first, second, third, *rest]):
                return self._call(f"{name}_", first, ast.Call(function, [second, third, *rest], []))
            case ast.Call(ast.Name(name), arguments):
                return self._call(f"{name.lstrip('_')}_", *arguments)
            case ast.Subscript(sizes, at):
                return f"{self.expression(sizes)}[{self.expression(at)}]"
            case ast.Name(name):
                return identifier(name)
            case ast.Constant(value):
                return literal(value)
        raise InvalidArgument(f"{ast.unparse(node)} cannot be written in C++")

    def operand(self, node: ast.expr) -> str:
        text = self.expression(node)
        is_whole = isinstance(_folded(node), ast.Name | ast.Constant | ast.Subscript | ast.Call)
        return text if is_whole and not text.startswith("-") else f"({text})"

    def _in_double(self, node: ast.expr) -> str:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return f"{self._in_double(node.left)} * {self._in_double(node.right)}"
        return f"double({self.expression(node)})"

    def _call(self, primitive: str, *arguments: ast.expr) -> str:
        self.called.add(primitive)
        return f"{primitive}({', '.join(map(self.expression, arguments))})"


def _folded(node: ast.expr) -> ast.expr:
    """Arithmetic on constants alone is done here, since C++ would do it in 32 bits."""
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare) and not names_in(text := ast.unparse(node)):
        try:
            return ast.Constant(expression(text).evaluate({}))
        except (ArithmeticError, TypeError):
            raise InvalidArgument(f"{text} has no value") from None
    return node


def _is_natural(exponent: ast.expr) -> bool:
    return not isinstance(exponent, ast.Constant) or (isinstance(exponent.value, int) and exponent.value >= 0)


def _is_comparison(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare) and len(node.ops) == 1 and not isinstance(node.ops[0], ast.In)


def identifier(name: str) -> str:
    """The name for C++, with `_arg` after it if it could be a keyword, a macro or one of the header's own names."""
    is_plain = name.islower() or (len(name) == 1 and name != "I")
    is_taken = name in KEYWORDS or name in _LOWER_CASE_MACROS or name.endswith(("_", "_arg"))
    return name if is_plain and not is_taken else f"{name}_arg"


def constant(name: str) -> str:
    return "k" + ("".join(word.capitalize() for word in re.findall(r"[A-Za-z0-9]+", name)) or "Unnamed")


def literal(value: object) -> str:
    if isinstance(value, str):
        plain = re.compile(r"[A-Za-z0-9 _.,:=()\[\]+-]")
        escaped = (chr(byte) if plain.match(chr(byte)) else f"\\{byte:03o}" for byte in value.encode(errors="replace"))
        return f'"{"".join(escaped)}"'
    if isinstance(value, float) and math.isinf(value):
        return "-" * (value < 0) + "std::numeric_limits<double>::infinity()"
    return repr(float(value) if isinstance(value, int) and abs(value) >= 2**63 else value).lower()
