"""Stand-ins for a case's numbers and words. Arithmetic builds an expression, and a comparison forks the run."""

import ast
import math
import numbers
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from bakeoff.harness.ops.expressions import names_in, parse
from bakeoff.harness.ops.rules.conditions import holds

# A function that looks at the shape itself is followed up to this rank.
RANKS = range(1, 7)
_HIGHEST_POWER = 8


# Neither is an Exception, so that a `try` in the function does not stop them.
class Opaque(BaseException):
    pass


class Fork(BaseException):
    def __init__(self, subject: str, options: Sequence[Any]) -> None:
        self.subject, self.options = subject, options


@dataclass
class Branch:
    """One run of the function, with the outcomes of its forks so far."""

    decided: dict[str, Any]
    floats: Collection[str]  # the names that need not be whole numbers
    has_dim: bool

    def pick(self, subject: str, options: Sequence[Any] = (True, False)) -> Any:
        if subject not in self.decided:
            raise Fork(subject, options)
        return self.decided[subject]


def _operator(symbol: str, *, reflected: bool = False) -> Any:
    def apply(self: "Number", other: object) -> "Number":
        if isinstance(other, Factor):
            return NotImplemented
        left, right = (_text(other), self.text) if reflected else (self.text, _text(other))
        if symbol not in "+-*/" and any(_is_fraction(side, self.branch) for side in (left, right)):
            raise Opaque("it rounds a fraction")
        return Number(self.branch, f"({left}) {symbol} ({right})")

    return apply


def _is_fraction(text: str, branch: Branch) -> bool:
    return any(
        isinstance(node, ast.Div)
        or (isinstance(node, ast.Constant) and isinstance(node.value, float))
        or (isinstance(node, ast.Name) and node.id in branch.floats)
        for node in ast.walk(parse(text))
    )


def _comparison(symbol: str) -> Any:
    return lambda self, other: self.branch.pick(ast.unparse(parse(f"({self.text}) {symbol} ({_text(other)})")))


def _text(operand: object) -> str:
    if isinstance(operand, Number):
        return operand.text
    if isinstance(operand, numbers.Real) and abs(float(operand)) < 2**63:
        return repr(int(operand) if isinstance(operand, numbers.Integral) else float(operand))
    raise Opaque(f"it sets a size against {operand!r}")


class Number:
    """A number of the case, or one worked out from those."""

    __add__, __sub__, __mul__, __truediv__, __floordiv__, __mod__ = map(_operator, ["+", "-", "*", "/", "//", "%"])
    __radd__, __rsub__, __rmul__ = (_operator(symbol, reflected=True) for symbol in "+-*")
    __rtruediv__, __rfloordiv__, __rmod__ = (_operator(symbol, reflected=True) for symbol in ("/", "//", "%"))
    __and__, __or__, __xor__ = map(_operator, "&|^")
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ["<", "<=", ">", ">=", "==", "!="])

    def __init__(self, branch: Branch, text: str) -> None:
        self.branch, self.text = branch, text

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> "Number":
        return Number(self.branch, f"-({self.text})")

    def __abs__(self) -> "Number":
        return -self if self < 0 else self

    def __pow__(self, exponent: object) -> Any:
        if not isinstance(exponent, int) or not 1 <= exponent <= _HIGHEST_POWER:
            self._opaque()
        return math.prod([self] * (exponent - 1), start=self)

    def __lshift__(self, bits: int) -> "Number":
        return self * 2**bits

    def __rshift__(self, bits: int) -> "Number":
        return self // 2**bits

    def __index__(self) -> int:
        if not self.branch.has_dim or names_in(self.text) != {"dim"}:
            self._opaque()
        return holds(self.text, {"dim": self.branch.pick("dim", range(self.branch.pick("rank", RANKS)))})

    def _opaque(self, *_: object) -> NoReturn:
        raise Opaque(f"it uses {self.text} in something other than arithmetic and comparisons")

    __hash__ = __repr__ = __format__ = __getattr__ = _opaque


class Factor:
    """The product of some axes of a variadic axis. A rule can see it only once it holds them all."""

    def __init__(self, whole: Number, rank: int, axes: frozenset[int], times: Any = 1) -> None:
        self._whole, self._rank, self._axes, self._times = whole, rank, axes, times

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Factor) or other._whole is not self._whole:
            return Factor(self._whole, self._rank, self._axes, self._times * other)
        if self._axes & other._axes:
            self._opaque()
        axes, times = self._axes | other._axes, self._times * other._times
        return times * self._whole if len(axes) == self._rank else Factor(self._whole, self._rank, axes, times)

    def _opaque(self, *_: object) -> NoReturn:
        raise Opaque(f"it uses one of the axes of *{self._whole.text}, and a rule sees only their product")

    __rmul__ = __mul__
    __eq__ = __bool__ = __hash__ = __repr__ = __format__ = __getattr__ = _opaque


class Word:
    """An argument that may be any text."""

    def __init__(self, branch: Branch, name: str) -> None:
        self._run, self._name = branch, name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Word):
            self._opaque()
        return isinstance(other, str) and self._run.pick(f"{self._name} == {str(other)!r}")

    def __bool__(self) -> bool:
        return self != ""

    def _opaque(self, *_: object) -> NoReturn:
        raise Opaque(f"it uses {self._name} in something other than a comparison with fixed text")

    __hash__ = __repr__ = __format__ = __getattr__ = _opaque
