"""Which solutions belong to which definition."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.trace_json.definition import is_definition, read_definition
from bakeoff.harness.trace_json.fields import read_object
from bakeoff.harness.trace_json.solution import is_solution, read_solution

_DEFINITION = re.compile(rb'"definition"\s*:\s*"([^"]*)"')


def holds_definitions(path: Path) -> bool:
    return path.suffix.lower() == ".json" if path.is_file() else bool(_found_in(path, is_definition))


def paired(problem: Path, solutions: Sequence[Path]) -> dict[Path, list[Path]]:
    """The solutions of each definition.

    Either argument may be a folder. A folder's solutions for other definitions are left out, and so are definitions
    with no solution.
    """
    if problem.is_file():
        names = {problem.resolve(): read_definition(problem).name}
    else:
        names = {file: str(data.get("name")) for file, data in _found_in(problem, is_definition).items()}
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
    whole, names = [path.resolve()] if path.is_file() else _found_in(path, is_solution), {}
    for file in [*whole, *_cut_short_in(path)]:
        try:
            names[file] = read_solution(file).definition
        except InvalidArgument:
            if is_alone or not (named := _DEFINITION.search(file.read_bytes())):
                raise
            names[file] = named[1].decode(errors="replace")
    return names


def _cut_short_in(folder: Path) -> Iterator[Path]:
    """The files that start as a solution does, and are not JSON. A language model's answer often ends early."""
    for file in filter(Path.is_file, sorted(folder.rglob("*.json"))):
        if _DEFINITION.search(text := file.read_bytes()) and b'"spec"' in text:
            try:
                read_object(file)
            except InvalidArgument:
                yield file.resolve()


def _found_in(folder: Path, is_wanted: Callable[[Mapping[str, Any]], bool]) -> dict[Path, dict[str, Any]]:
    found = {}
    for file in sorted(folder.rglob("*.json")):
        with suppress(InvalidArgument):
            if is_wanted(data := read_object(file)):
                found[file.resolve()] = data
    return found
