"""A problem's or a solution's file, run with other values for some of its globals."""

import ast
import itertools
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.machine.memory import is_out_of_memory

_numbers = itertools.count()


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._statements = ast.parse(path.read_bytes(), str(path)).body

    def run(self, settings: Mapping[str, Any], given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run the file on top of the globals `given`, and return its globals.

        A setting replaces each assignment to its name, so whatever is derived from that name follows.
        """
        body: list[ast.stmt] = []
        for statement in self._statements:
            body.append(statement)
            for name in _assigned(statement) & settings.keys():
                body += ast.parse(f"{name} = __settings__[{name!r}]").body
        module = ModuleType(f"kernelbench_{next(_numbers)}")
        vars(module).update({name: value for name, value in (given or {}).items() if not name.startswith("__")})
        vars(module).update(__file__=str(self.path), __settings__=settings)
        sys.modules[module.__name__] = module  # where dataclasses and Triton look for it
        exec(compile(ast.Module(body, []), str(self.path), "exec", dont_inherit=True), vars(module))
        return vars(module)

    @property
    def names(self) -> list[str]:
        """The globals that it assigns."""
        return list(dict.fromkeys(name for statement in self._statements for name in sorted(_assigned(statement))))

    @property
    def free_names(self) -> list[str]:
        """The globals whose last value is worked out from no other global."""
        is_free = {
            name: not any(isinstance(node, ast.Name) for node in ast.walk(statement.value))
            for statement in self._statements
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            for name in sorted(_assigned(statement))
        }
        return [name for name in is_free if is_free[name]]


def _assigned(statement: ast.stmt) -> set[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    nodes = (node for target in targets for node in ast.walk(target))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


@contextmanager
def blaming(path: Path, name: str | None = None) -> Iterator[None]:
    """Turn what a problem's own code raises into InvalidArgument.

    If `name` is given, the message has it in place of the path.
    """
    try:
        yield
    except InvalidArgument:
        raise
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(path)]
        place = f"{name or path}, line {lines[-1]}" if lines else name or path
        cause = str(error).strip().partition("\n")[0]
        advice = "; --max-elements scales it down" if is_out_of_memory(error) else ""
        raise InvalidArgument(f"{place}: {type(error).__name__}: {cause}{advice}") from None
