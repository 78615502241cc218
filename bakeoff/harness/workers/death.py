"""Why a worker died."""

import re
import signal
import sysconfig
from pathlib import Path

from bakeoff.harness.common import PACKAGE, Failure, Kind

_CLUE = re.compile(r"Assertion .* failed|what\(\):|malloc|free\(\)|corrupted|smashing|panicked|^[\w.]+Error\b")
_FRAME = re.compile(r'File "(.*)", line (\d+) in')
_NOT_THE_VARIANTS = (str(PACKAGE / "harness"), sysconfig.get_path("stdlib"), "<")


def oom_kills() -> int:
    """How many processes the kernel has killed for memory, on the whole machine."""
    found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def cause_of_death(code: int | None, output: str, *, killed_for_memory: bool) -> Failure:
    if code == -signal.SIGKILL and killed_for_memory:
        return Failure(Kind.OUT_OF_MEMORY, "the kernel killed the worker for lack of memory")
    if code is None:
        cause = "the worker and its fork server died"
    elif code < 0:
        cause = f"the worker died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    else:
        cause = f"the worker exited with code {code}"
    # faulthandler lists the frames of the faulting thread, innermost first.
    frames = _FRAME.findall(output.partition("Current thread")[2])
    lines = (f"{Path(file).name}, line {line}" for file, line in frames if not file.startswith(_NOT_THE_VARIANTS))
    return with_clue(Failure(Kind.CRASH, cause, line=next(lines, "")), output)


def with_clue(failure: Failure, output: str) -> Failure:
    """Adds the line of the worker's output that tells most, such as the text of a device-side assert."""
    clue = next((line.strip() for line in output.splitlines() if _CLUE.search(line)), "")
    return failure.but(details=": ".join(filter(None, [failure.details, clue[-300:]])))
