"""From an exception in a variant to a failure."""

import traceback
from pathlib import Path

import torch

from bakeoff.harness.common import PACKAGE, BadDeclaration, Failure, Kind, Unsupported, WrongResult
from bakeoff.harness.common.errors import BuildError
from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.launch.cuda import CompileError

_LIBRARIES = (str(Path(torch.__file__).parent), str(PACKAGE / "harness"))
_MESSAGE_LENGTH = 500


class WorkerUnusable(BaseException):
    """The process cannot be trusted with more work. It reports this and exits."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def classify(error: BaseException, device: Device) -> Failure:
    """Raises WorkerUnusable if the worker has to be replaced."""
    if isinstance(error, WorkerUnusable | KeyboardInterrupt):
        raise error
    named = type(error).__name__, _encodable(str(error)).strip().partition("\n")[0][:_MESSAGE_LENGTH]
    if device.is_broken():
        raise WorkerUnusable(Failure(Kind.CRASH, *named))
    if isinstance(error, BadDeclaration):
        raise error
    if isinstance(error, Unsupported):
        return Failure(error.kind, details=str(error))
    if type(error).__name__ == "OutOfResources":  # Triton's, for a setting that is too large for this GPU
        return Failure(Kind.UNSUPPORTED, *named)
    if is_out_of_memory(error):
        raise WorkerUnusable(Failure(Kind.OUT_OF_MEMORY, *named))
    if isinstance(error, WrongResult):
        return error.failure
    frames = [at for at in traceback.extract_tb(error.__traceback__) if not at.filename.startswith(_LIBRARIES)]
    line = _encodable(f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}") if frames else ""
    return Failure(Kind.BUILD if isinstance(error, BuildError | CompileError) else Kind.EXCEPTION, *named, line=line)


def _encodable(text: str) -> str:
    """A file's name may hold lone surrogates, which no run file or terminal takes."""
    return text.encode(errors="backslashreplace").decode()
