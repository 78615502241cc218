"""Which solutions belong to which problem, and the file of JSON lines from which a batch resumes."""

import json
import re
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec

from bakeoff.harness.check.verdicts import INCONCLUSIVE, Judgement
from bakeoff.harness.common import InvalidArgument, located, make_folder, read_text

# As KernelBench's generator names its files: level_1_problem_19_sample_0_kernel.py.
_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_")


def paired(problem: Path, solutions: Sequence[Path]) -> dict[Path, list[Path]]:
    """The solutions of each problem. Either argument may be a folder. Problems without a solution are left out."""
    problems, files = _files(problem), list(dict.fromkeys(file for path in solutions for file in _files(path)))
    if problem.is_file():
        return {problems[0]: files}
    pairs: dict[Path, list[Path]] = {}
    for file in files:
        fitting = [one for one in problems if _solves(file, one)]
        fitting = [one for one in fitting if one.parent.name in file.parts] or fitting  # two levels may share a name
        if len(fitting) != 1:
            raise InvalidArgument(
                f"{file}: its name fits {len(fitting)} of the problems in {problem}. Name it or its folder after its "
                "problem, or as in level_1_problem_19_sample_0_kernel.py"
            )
        pairs.setdefault(fitting[0], []).append(file)
    return pairs


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InvalidArgument(f"{path}: no such file or folder")
    if path.is_file() and path.suffix.lower() != ".py":
        raise InvalidArgument(
            f"{path}: is not a .py file, as those of KernelBench are, or a definition in a .json file"
        )
    inside = (file for file in sorted(path.rglob("*.py")) if not file.name.startswith((".", "__")))
    if not (files := [path] if path.is_file() else list(inside)):
        raise InvalidArgument(f"{path}: holds no .py file")
    return [file.resolve() for file in files]


def _solves(solution: Path, problem: Path) -> bool:
    if problem.stem in (solution.stem, solution.parent.name):
        return True
    generated, level = _GENERATED.match(solution.name), re.fullmatch(r"level_?(\d+)", problem.parent.name)
    return bool(generated and problem.name.startswith(f"{generated[2]}_") and (not level or level[1] == generated[1]))


class Ledger:
    """The verdicts so far, in a file of JSON lines. `held` has them by their keys. With no path, nothing is saved."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock, self.held = path, threading.Lock(), dict[str, Judgement]()
        if path is None:
            return
        make_folder(path.parent)
        with located(path):
            *lines, rest = (read_text(path) if path.exists() else "").split("\n")
            # A last line that a kill cut short is passed over, and so is one that an earlier kill left.
            for line in [*lines, rest]:
                try:
                    judgement = msgspec.convert(json.loads(line), Judgement)
                    if (judgement.is_final or judgement.verdict != INCONCLUSIVE) and judgement.is_current:
                        self.held[judgement.key] = judgement
                except (ValueError, msgspec.ValidationError):
                    if line.strip() and not '{"problem": "'.startswith(line[:13]):
                        raise InvalidArgument("holds other lines than verdicts, and is left as it is") from None
        self._separator = "\n" * bool(rest)

    def add(self, judgement: Judgement) -> None:
        with self._lock:
            self.held[judgement.key] = judgement
            if self._path is not None:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(f"{self._separator}{judgement.to_line()}\n")
                self._separator = ""
