"""Which solutions belong to which definition."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bakeoff.harness.check.trace_json.definition import is_definition, read_definition
from bakeoff.harness.check.trace_json.fields import read_object
from bakeoff.harness.check.trace_json.solution import is_solution, read_solution
from bakeoff.harness.common import InvalidArgument

_DEFINITION = re.compile(rb'"definition"\s*:\s*"([^"]*)"')


def holds_definitions(path: Path) -> bool:
    return path.suffix.lower() == ".json" if path.is_file() else bool(_definitions_in(path))


def paired(problem: Path, solutions: Sequence[Path]) -> dict[Path, list[Path]]:
    """The solutions of each definition.

    Either argument may be a folder. A folder's solutions for other definitions are left out, and so are definitions
    with no solution.
    """
    names = {problem.resolve(): read_definition(problem).name} if problem.is_file() else _definitions_in(problem)
    pairs: dict[Path, list[Path]] = {}
    for path in solutions:
        if not path.exists():
            raise InvalidArgument(f"{path}: no such file or folder")
        for file, wanted in _definition_names(path, is_alone=path.is_file() and len(solutions) == 1).items():
            fitting = [one for one, name in names.items() if name == wanted]
            fitting = [one for one in fitting if one.parent in file.parents] or fitting  # two may share a name
            if len(fitting) == 1:
                pairs.setdefault(fitting[0], []).append(file)
            elif fitting or path.is_file():
                raise InvalidArgument(
                    f"{file}: is for {wanted}, and {problem} has {len(fitting)} definitions of that name"
                )
    if not pairs:
        raise InvalidArgument(f"no solution is for a definition in {problem}")
    return {definition: list(dict.fromkeys(files)) for definition, files in pairs.items()}


def _definition_names(path: Path, is_alone: bool) -> dict[Path, str]:
    """The definition that each solution there is for.

    In a batch, a solution that is not well formed still gets a verdict, if it names its definition.
    """
    names = {}
    for file in [path.resolve()] if path.is_file() else _solutions_in(path):
        try:
            names[file] = read_solution(file).definition
        except InvalidArgument:
            if is_alone or not (named := _DEFINITION.search(file.read_bytes())):
                raise
            names[file] = named[1].decode(errors="replace")
    return names


def _solutions_in(folder: Path) -> Iterator[Path]:
    """These include files that only start as a solution does, since a language model's answer often ends early."""
    for file in _json_files(folder):
        try:
            if is_solution(read_object(file)):
                yield file
        except InvalidArgument:
            if _DEFINITION.search(text := file.read_bytes()) and b'"spec"' in text:
                yield file


def _definitions_in(folder: Path) -> dict[Path, str]:
    """The name of each definition there."""
    names = {}
    for file in _json_files(folder):
        with suppress(InvalidArgument):
            if is_definition(data := read_object(file)):
                names[file] = str(data.get("name"))
    return names


def _json_files(folder: Path) -> list[Path]:
    return [file.resolve() for file in sorted(folder.rglob("*.json")) if file.is_file()]
