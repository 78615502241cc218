"""How running one variant on one case can end."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OOM = "oom"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"  # it passed, but so would an output of zeros


# The statuses that are the variant's fault, and make a command exit with 1.
FAULTS = (Status.WRONG, Status.ERROR, Status.CRASH, Status.TIMEOUT)
