"""From an exception in a variant to a failure."""

import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from bakeoff.harness.common import BadDeclaration, Failure, Kind, Unsupported, WrongResult
from bakeoff.harness.common.errors import BuildError
from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.launch.cuda import CompileError

# A line in these is never the cause.
_LIBRARIES = ("torch", "triton", "numba", "numpy", "bakeoff.harness", *sys.stdlib_module_names)
_MESSAGE_LENGTH, _MOST_CAUSES = 500, 20


class WorkerUnusable(BaseException):
    """The process cannot be trusted with more work. It reports this and exits."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def classify(error: BaseException, device: Device) -> Failure:
    """Raises WorkerUnusable if the worker has to be replaced."""
    if isinstance(error, WorkerUnusable | KeyboardInterrupt):
        raise error
    causes = list(_causes(error))
    # Triton wraps what went wrong, once for each function that was being compiled or interpreted.
    cause = next((one for one in causes if not (_is_of(type(one).__module__, "triton") and one.__cause__)), error)
    lines = _encodable(str(getattr(cause, "error_message", None) or cause)).strip().splitlines() or [""]
    named = type(cause).__name__, " ".join(lines[: 1 + lines[0].endswith(":")])[:_MESSAGE_LENGTH]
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
    is_of_a_build = isinstance(error, BuildError | CompileError | SyntaxError) or hasattr(error, "src")
    return Failure(Kind.BUILD if is_of_a_build else Kind.EXCEPTION, *named, line=_encodable(_own_line(causes)))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MOST_CAUSES):
        if error is not None:
            yield error
            error = error.__cause__


def _own_line(causes: Sequence[BaseException]) -> str:
    """The innermost line of the variant's own code."""
    frames = (pair for one in causes for pair in traceback.walk_tb(one.__traceback__))
    own = [
        (frame.f_code.co_filename, line)
        for frame, line in frames
        if not _is_of(frame.f_globals.get("__name__", ""), *_LIBRARIES)
    ]
    for one in causes:
        own += [(one.filename, one.lineno)] if isinstance(one, SyntaxError) and one.filename and one.lineno else []
        # A Triton kernel that does not compile has no frame. The error has its source, and the line within that.
        source, line = getattr(one, "src", None), getattr(getattr(one, "node", None), "lineno", None)
        if isinstance(source, str) and line:
            for path in dict(own):
                text = "".join(linecache.getlines(path))
                if (start := text.find(source.partition("\n")[0])) >= 0:
                    own.append((path, text.count("\n", 0, start) + line))
    return f"{Path(own[-1][0]).name}, line {own[-1][1]}" if own else ""


def _is_of(module: str, *packages: str) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))


def _encodable(text: str) -> str:
    """A file's name may hold lone surrogates, which no run file or terminal takes."""
    return text.encode(errors="backslashreplace").decode()
