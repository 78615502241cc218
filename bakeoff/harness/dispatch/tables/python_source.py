"""A tree as a Python function with no imports. It is the Python export, and what makes every choice in a program."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from bakeoff.harness.dispatch.tables.program import MARK, Function, If, Return, Statement, Want
from bakeoff.harness.dispatch.tables.tree import Tree
from bakeoff.harness.ops.expressions import PRIMITIVES, runnable
from bakeoff.harness.ops.rules.conditions import terms
from bakeoff.harness.ops.rules.facts import Parameter

_HEAD = f'''"""{MARK}. Each function names the variant for a call.

shape, strides  of the input, with strides in elements
dtype           a name such as "float32", or a torch dtype
*_contiguous    whether that input is row-major without gaps
*_rank          the number of axes that a variadic axis stands for, whose own name takes their product
aligned         whether every input starts on a 16-byte boundary
graph           whether the call is captured in a CUDA graph, where only device time counts
needs_grad      whether it needs the gradient of an input that the op's `backward` does not list
autocast        whether it is made under autocast
far_strides     whether the strides of an input with fewer than 2^31 elements reach past 2^31
"""


def _dtype_name(dtype):
    return str(dtype).rpartition(".")[2]
'''


@lru_cache(maxsize=64)
def chooser(tree: Tree) -> Callable[..., str]:
    """The exported function. It gives the answers of `Tree.decide` in a tenth of the time."""
    function, names = Function(tree.op, [tree]), dict[str, Any]()
    exec(module([function]), names)
    return names[f"choose_{function.stem}"]


def module(functions: Sequence[Function]) -> str:
    texts = list(map(_function, functions))
    primitives = (f"{source}\n" for name, source in PRIMITIVES.items() if any(f"{name}(" in text for text in texts))
    return "\n\n".join([_HEAD, *primitives, *texts])


def _function(function: Function) -> str:
    dtypes = [one.name for one in function.parameters if one.kind == "dtype"]
    lines = [
        *(f"# {line}" for line in function.provenance),
        f"def choose_{function.stem}({', '.join(map(_declaration, function.parameters))}):",
        *(f"    {name} = _dtype_name({name})" for name in dtypes),
        *_lines([function.guard], "    "),
        *(f"    {name} = {runnable(text)}" for name, text in function.definitions.items()),
        "",
        *_lines(function.body, "    "),
    ]
    if function.params:
        entries = (f"    {name!r}: {params!r}," for name, params in function.params.items())
        lines += ["", "", "# The params of each variant.", f"params_{function.stem} = {{", *entries, "}"]
    return "\n".join(lines) + "\n"


def _declaration(parameter: Parameter) -> str:
    return parameter.name if parameter.default is None else f"{parameter.name}={parameter.default!r}"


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
    condition = runnable(statement.condition)
    if statement.wanted is None:
        return condition
    wanted = f"_wanted {'!=' if statement.differs else '=='} {statement.wanted!r}"
    if statement.condition == "True":
        return wanted
    return f"{wanted} and " + (condition if terms(condition)[1:] else f"({condition})")
