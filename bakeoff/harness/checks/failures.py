"""From an exception in a variant to a status and a message."""

import traceback
from pathlib import Path

import torch

from bakeoff.harness.core import Status, WrongResult
from bakeoff.harness.core.errors import BadDeclaration, Unsupported
from bakeoff.harness.machine import Device
from bakeoff.harness.machine.memory import is_out_of_memory

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))
_MESSAGE_LENGTH = 500


class WorkerUnusable(BaseException):
    """The process cannot be trusted with more work. It reports this and exits."""

    def __init__(self, status: Status, message: str) -> None:
        self.status, self.message = status, message


def classify(error: BaseException, device: Device) -> tuple[Status, str]:
    """The status and the message for an exception. Raises WorkerUnusable if the worker has to be replaced."""
    if isinstance(error, WorkerUnusable | KeyboardInterrupt):
        raise error
    if device.is_broken():
        raise WorkerUnusable(Status.CRASH, _first_line(error))
    if isinstance(error, BadDeclaration):
        raise error
    if isinstance(error, Unsupported):
        return Status.UNSUPPORTED, str(error)
    if type(error).__name__ == "OutOfResources":  # Triton's, for a setting that is too large for this GPU
        return Status.UNSUPPORTED, _first_line(error)
    if is_out_of_memory(error):
        raise WorkerUnusable(Status.OOM, _first_line(error))
    if isinstance(error, WrongResult):
        return Status.WRONG, _encodable(str(error))
    frames = [at for at in traceback.extract_tb(error.__traceback__) if not at.filename.startswith(_LIBRARIES)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return Status.ERROR, _first_line(error) + _encodable(place)


def _encodable(text: str) -> str:
    """A file's name may hold lone surrogates, which no run file or terminal takes."""
    return text.encode(errors="backslashreplace").decode()


def _first_line(error: BaseException) -> str:
    text = _encodable(str(error)).strip().partition("\n")[0][:_MESSAGE_LENGTH]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
