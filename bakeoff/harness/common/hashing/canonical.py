"""Source code without its comments and formatting. Stored hashes depend on these forms, so never change one."""

import ast
import itertools
import re
from collections.abc import Iterator

# Of no effect on behaviour, or implied by the rest of the tree.
_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")

_C_TOKEN = re.compile(
    r"""(?P<blank> //[^\n]* | /\*.*?\*/ | [^\S\n]+ )
    | (?:u8|[uUL])? R"(?P<fence>[^\s()\\]*)\( .*? \)(?P=fence)"
    | (?:u8|[uUL])? (?: "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' )
    | \.?[0-9] (?:[eEpP][+-]|'?\w|\.)*
    | \w+
    | <<< | >>> | <<= | >>= | <=> | ->\*? | \.\.\. | :: | \#\# | \+\+ | -- | << | >> | && | \|\| | [-+*/%^&|<>=!]=
    | .""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


def canonical_python(tree: ast.Module) -> str:
    """A canonical form that is the same on every version of Python, which `ast.dump` and `ast.unparse` are not."""
    words = list(_words(tree, docstrings=False))
    reads_docstrings = "'__doc__'" in words or "'getdoc'" in words
    return " ".join(_words(tree, docstrings=True) if reads_docstrings else words)


def _words(tree: ast.Module, docstrings: bool) -> Iterator[str]:
    pending: list[object] = [tree]  # no recursion: generated code can nest deeper than Python's stack
    while pending:
        item = pending.pop()
        if isinstance(item, ast.Constant):
            yield f"={hex(item.value) if type(item.value) is int else ascii(item.value)}"
        elif isinstance(item, ast.JoinedStr):
            yield "JoinedStr"
            pending.append(list(_joined(item.values)))
        elif isinstance(item, ast.AST):
            # A field that a later Python adds is empty in code that an earlier one can run.
            fields = {name: value for name, value in ast.iter_fields(item) if name not in _IGNORED_FIELDS}
            names = sorted(name for name, value in fields.items() if value is not None and value != [])
            yield f"{type(item).__name__}({','.join(names)})"
            pending += [fields[name] for name in reversed(names)]
        elif isinstance(item, list):
            kept = [part for part in item if not _is_idle(part, docstrings)]
            yield f"[{len(kept)}]"
            pending += reversed(kept)
        else:
            yield ascii(item)


def _is_idle(node: object, docstrings: bool) -> bool:
    """An import from the harness does not count, so that its folders can move."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_of_the_harness = isinstance(node, ast.ImportFrom) and str(node.module).startswith("bakeoff.harness")
    return isinstance(node, ast.Pass) or is_of_the_harness or (is_constant and not docstrings)


def _joined(parts: list[ast.expr]) -> Iterator[object]:
    """Versions differ in how they split the text of an f-string."""
    for is_text, run in itertools.groupby(parts, lambda part: isinstance(part, ast.Constant)):
        if not is_text:
            yield from run
        elif text := "".join(str(part.value) for part in run if isinstance(part, ast.Constant)):
            yield text


def canonical_c(text: str) -> str:
    """The tokens of C, C++ or CUDA. White space counts where the preprocessor heeds it."""
    tokens: list[str] = []
    line: list[str] = []
    for match in _C_TOKEN.finditer(text.replace("\r\n", "\n").replace("\\\n", "") + "\n"):
        if match["blank"]:
            if len(line) == 3 and line[:2] == ["#", "define"]:
                line.append("")  # the macro takes no arguments, even if a bracket follows
        elif match[0] == "\n":
            tokens += ["\n", *(line[:-1] if line[-1] == "" else line), "\n"] if line[:1] == ["#"] else line
            line = []
        else:
            line.append(match[0])
    return " ".join(tokens)
