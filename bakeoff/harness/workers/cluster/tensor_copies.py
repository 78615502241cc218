"""A case's `file:` tensors on a node, which need not share the command's disk."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, TensorFile, inputs_of, is_file, with_setting

# Well within the smallest object store that Ray is given.
_PIECE_BYTES = 2**24


class TensorCopies:
    """Sends each file to one node once. `store(name, offset, piece)` writes there, and returns the copy's path."""

    def __init__(self, store: Callable[[str, int, bytes], str]) -> None:
        self._store = store
        self._copies: dict[tuple[Path, str], Path] = {}

    def pointing_at_copies(self, job: Any) -> Any:
        """The job, with every case in it naming the node's copies."""
        if trial := getattr(job, "trial", None):
            moved = dataclasses.replace(
                trial, case=self._moved(trial.case), before=tuple(map(self._moved, trial.before))
            )
            return msgspec.structs.replace(job, trial=moved)
        return msgspec.structs.replace(job, case=self._moved(job.case)) if hasattr(job, "case") else job

    def _moved(self, case: Case) -> Case:
        for name, operand in inputs_of(case).items():
            if is_file(operand.values):
                file = TensorFile.find(operand.values, name)
                case = with_setting(case, "values", name, str(dataclasses.replace(file, path=self._copy(file))))
        return case

    def _copy(self, file: TensorFile) -> Path:
        key = file.path, file.digest
        if key not in self._copies:
            self._copies[key] = self.send(file.path, f"{file.digest}/{file.path.name}")
        return self._copies[key]

    def send(self, file: Path, name: str) -> Path:
        """Returns the path of the copy."""
        path = self._store(name, 0, b"")
        for at, piece in enumerate(_pieces(file)):
            self._store(name, at * _PIECE_BYTES, piece)
        return Path(path)


def _pieces(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as source:
            while piece := source.read(_PIECE_BYTES):
                yield piece
    except OSError as error:
        raise InvalidArgument(f"{path}: cannot be sent to the cluster: {error.strerror}") from None
