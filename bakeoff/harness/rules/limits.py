"""Turns a variant's `supports` function into a condition, so that its limits reach a table and its exports.

The function is run on a case whose sizes are symbols. Each comparison forks the run, and the forks that end in True
make the condition. A fork that does anything else with a size counts as False, so the condition is never too wide.
"""

import ast
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from bakeoff.harness.core import Signature
from bakeoff.harness.rules.conditions import all_of, any_of, compiled, holds, negated, one_of, parse, terms

_MOST_RUNS, _MOST_FORKS = 4000, 100
# A function that looks at the shape itself is followed up to this rank.
_RANKS = range(1, 7)


class Limits(NamedTuple):
    condition: str
    caveat: str  # why the condition is narrower than the function, or ""


def trace_limits(supports: Callable[[Any], bool], op: Signature) -> Limits:
    caveats: list[str] = []
    runs = 0

    def explore(decided: dict[str, Any]) -> str:
        nonlocal runs
        runs += 1
        try:
            if runs > _MOST_RUNS or len(decided) > _MOST_FORKS:
                raise _Opaque("it has too many branches")
            return str(bool(supports(_SymbolicCase(op, _Run(decided)))))
        except _Fork as fork:
            return _merged(fork.subject, {option: explore(decided | {fork.subject: option}) for option in fork.options})
        except (_Opaque, Exception) as error:
            caveats.append(str(error) if isinstance(error, _Opaque) else f"it raised {error!r}")
            return "False"

    return Limits(explore({}), "".join(caveats[:1]))


def _merged(subject: str, outcomes: dict[Any, str]) -> str:
    groups: dict[str, list[Any]] = {}
    for option, outcome in outcomes.items():
        groups.setdefault(outcome, []).append(option)
    if len(groups) == 1 and subject != "rank":  # the ranks that are tried are not all
        return next(iter(groups))
    if set(map(type, outcomes)) != {bool}:
        return any_of(*(all_of(one_of(subject, options), outcome) for outcome, options in groups.items()))
    yes, no, opposite = outcomes[True], outcomes[False], negated(subject)
    shared = [term for term in terms(yes) if term in terms(no)]
    yes, no = (all_of(*(term for term in terms(side) if term not in shared)) for side in (yes, no))
    if "True" in (yes, no):
        return all_of(any_of(subject, no) if yes == "True" else any_of(opposite, yes), *shared)
    return all_of(any_of(all_of(subject, yes), all_of(opposite, no)), *shared)


# Neither is an Exception, so that a `try` in the function does not stop them.
class _Opaque(BaseException):
    pass


class _Fork(BaseException):
    def __init__(self, subject: str, options: Sequence[Any]) -> None:
        self.subject, self.options = subject, options


@dataclass
class _Run:
    decided: dict[str, Any] = field(default_factory=dict)

    def pick(self, subject: str, options: Sequence[Any] = (True, False)) -> Any:
        if subject not in self.decided:
            raise _Fork(subject, options)
        return self.decided[subject]


def _operator(symbol: str, *, reflected: bool = False) -> Any:
    def apply(self: "_Size", other: object) -> "_Size":
        left, right = (_text(other), self.text) if reflected else (self.text, _text(other))
        if symbol in ("//", "%") and any(sign in left + right for sign in (".", " / ", "e-", "e+")):
            raise _Opaque("it rounds a fraction")
        return _Size(self.run, f"({left}) {symbol} ({right})")

    return apply


def _comparison(symbol: str) -> Any:
    return lambda self, other: self.run.pick(ast.unparse(parse(f"({self.text}) {symbol} ({_text(other)})")))


def _text(operand: object) -> str:
    if isinstance(operand, _Size):
        return operand.text
    if isinstance(operand, numbers.Real) and abs(float(operand)) < 2**63:
        return repr(int(operand) if isinstance(operand, numbers.Integral) else float(operand))
    raise _Opaque(f"it sets a size against {operand!r}")


class _Size:
    """A number of the case, or one worked out from those."""

    __add__, __sub__, __mul__, __truediv__, __floordiv__, __mod__ = map(_operator, ["+", "-", "*", "/", "//", "%"])
    __radd__, __rsub__, __rmul__ = (_operator(symbol, reflected=True) for symbol in "+-*")
    __rtruediv__, __rfloordiv__, __rmod__ = (_operator(symbol, reflected=True) for symbol in ("/", "//", "%"))
    __and__, __or__, __xor__ = map(_operator, "&|^")
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ["<", "<=", ">", ">=", "==", "!="])

    def __init__(self, run: _Run, text: str) -> None:
        self.run, self.text = run, text

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> "_Size":
        return _Size(self.run, f"-({self.text})")

    def __lshift__(self, bits: int) -> "_Size":
        return self * 2**bits

    def __rshift__(self, bits: int) -> "_Size":
        return self // 2**bits

    def __index__(self) -> int:
        if compiled(self.text).co_names != ("dim",):
            self._opaque()
        return holds(self.text, {"dim": self.run.pick("dim", range(self.run.pick("rank", _RANKS)))})

    def _opaque(self, *_: object) -> NoReturn:
        raise _Opaque(f"it uses {self.text} in something other than arithmetic and comparisons")

    __hash__ = __repr__ = __format__ = __getattr__ = _opaque


class _Sizes(tuple[_Size, ...]):
    """The shape or the strides. An index from the end, or by dim, reads the same at every rank."""

    def __getitem__(self, at: Any) -> Any:
        run, name = tuple.__getitem__(self, 0).run, tuple.__getitem__(self, 0).text.partition("[")[0]
        if isinstance(at, _Size) and at.text == "dim":
            return _Size(run, "n" if name == "shape" else "strides[dim]")
        size = super().__getitem__(at)
        return _Size(run, f"{name}[rank - {-at}]") if isinstance(at, int) and at < 0 else size


class _SymbolicCase:
    def __init__(self, op: Signature, run: _Run) -> None:
        self.op, self._signature, self._run = op.name, op, run

    def __getattr__(self, name: str) -> Any:
        run, args = self._run, {arg.name: arg for arg in self._signature.visible_args}
        if name in ("n", "rows", "elements", "dim") or (name in args and args[name].is_count):
            return _Size(run, name)
        if name in args:
            return run.pick(name, args[name].choices)
        if name == "dtype":
            dtypes = {str(dtype): dtype for dtype in self._signature.dtypes}
            return dtypes[run.pick("dtype", list(dtypes))]
        if name in ("shape", "strides"):
            return _Sizes(_Size(run, f"{name}[{axis}]") for axis in range(run.pick("rank", _RANKS)))
        if name == "layout" and run.pick("contiguous and aligned"):
            return "contiguous"
        raise _Opaque(f"it reads case.{name}, which cannot be told from a call")
