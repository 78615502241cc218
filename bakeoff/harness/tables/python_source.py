"""A tree as a Python function with no imports. It is the Python export, and what makes every choice in a program."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from bakeoff.harness.rules.conditions import ITEMSIZES, terms
from bakeoff.harness.tables.program import MARK, Function, If, Return, Statement, Want
from bakeoff.harness.tables.tree import Tree

_HEAD = f'''"""{MARK}. Each function names the variant for a call.

shape, strides  of the input, with strides in elements
dtype           a name such as "float32", or a torch dtype
aligned         whether the input starts on a 16-byte boundary
graph           whether the call is captured in a CUDA graph, where only device time counts
"""

_ITEMSIZES = {ITEMSIZES!r}
'''

_FACTS = """\
    rank = len(shape)
    dim %= rank
    n = shape[dim]
    stride = strides[dim] if n > 1 else 1
    rows = 1
    for _size in shape[dim + 1 :]:
        rows *= _size
    inner = rows
    for _size in shape[:dim]:
        rows *= _size
    elements = rows * n
"""
_CONTIGUOUS = """\
    contiguous, _dense = True, 1
    for _axis in range(rank - 1, -1, -1):
        contiguous = contiguous and (shape[_axis] == 1 or strides[_axis] == _dense)
        _dense *= shape[_axis]
"""


@lru_cache(maxsize=64)
def chooser(tree: Tree) -> Callable[..., str]:
    """The exported function. It gives the answers of `Tree.decide` in a tenth of the time."""
    function, names = Function(tree.op, [tree]), dict[str, Any]()
    exec(module([function]), names)
    return names[f"choose_{function.stem}"]


def module(functions: Sequence[Function]) -> str:
    return "\n\n".join([_HEAD, *map(_function, functions)])


def _function(function: Function) -> str:
    args = (arg.name + (f"={arg.choices[0]!r}" if arg.choices else "") for arg in function.args)
    parameters = ", ".join(["shape", "strides", "dim", "dtype", *args, "aligned=True", "graph=False"])
    body, dtypes = list(_lines(function.body, "    ")), tuple(map(str, function.op.dtypes))
    lines = [
        *(f"# {line}" for line in function.provenance),
        f"def choose_{function.stem}({parameters}):",
        "    if dtype not in _ITEMSIZES:",
        '        dtype = str(dtype).rpartition(".")[2]',
        f"    if not shape or dtype not in {dtypes!r}:",
        f"        return {function.last_resort!r}",
        "    itemsize = _ITEMSIZES[dtype]",
        _FACTS + _CONTIGUOUS * any("contiguous" in line for line in body),
        *body,
    ]
    return "\n".join(lines) + "\n"


def _lines(statements: Sequence[Statement], indent: str) -> Iterator[str]:
    for statement in statements:
        match statement:
            case Want(variant):
                yield f"{indent}_wanted = {variant!r}"
            case Return(variant):
                yield f"{indent}return {variant!r}"
            case If(_, then, otherwise):
                yield f"{indent}if {_test(statement)}:"
                yield from _lines(then, indent + "    ")
                while len(otherwise) == 1 and isinstance(chained := otherwise[0], If):
                    yield f"{indent}elif {_test(chained)}:"
                    yield from _lines(chained.then, indent + "    ")
                    otherwise = chained.otherwise
                if otherwise:
                    yield f"{indent}else:"
                    yield from _lines(otherwise, indent + "    ")


def _test(statement: If) -> str:
    if statement.wanted is None:
        return statement.condition
    wanted = f"_wanted {'!=' if statement.differs else '=='} {statement.wanted!r}"
    if statement.condition == "True":
        return wanted
    return f"{wanted} and " + (statement.condition if terms(statement.condition)[1:] else f"({statement.condition})")
