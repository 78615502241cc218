"""The jobs that a worker takes, and what it says while it works. jobs.py does them.

A `Job[T]` is answered with a `T`, or with one for each of its variants.
"""

from functools import cache
from typing import Any, Generic, TypeVar, get_args

from msgspec import Struct

from bakeoff.harness.common import Failure
from bakeoff.harness.ops import Accuracy, Case, Concessions, Meaning, Outcome, Result, Trial
from bakeoff.harness.ops.rules.limits import Limits
from bakeoff.harness.workers.catalogue import VariantInfo

# Raise it with any change to this file.
VERSION = 11

T = TypeVar("T")
Floor = dict[str, float]  # the device's bandwidth and the cost of a launch, as a run stores them


class Job(Struct, Generic[T], tag=True):
    @classmethod
    @cache
    def answer_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Start(Job[None]):
    device: str | None
    threads: int | None
    plugins: tuple[str, ...]
    is_refereed: bool = False
    import_path: tuple[str, ...] = ()


class LoadPlugin(Job[None]):
    plugin: str


class LoadPickled(Job[None]):
    """Load a plugin of pickled_plugin.py, in place of the last one."""

    plugin: str


class Registered(Struct):
    environment: dict[str, Any]
    ops: list[dict[str, Any]]  # signatures, as a run stores them
    variants: list[VariantInfo]


class Describe(Job[Registered]):
    pass


class Rest(Job[None]):
    """Give back the memory that the last jobs took."""


class Linger(Job[None]):
    """Give what a variant left behind the time to bring the process down."""

    seconds: float


class IsOutdated(Job[bool]):
    """Whether a file has changed since the process loaded it."""


class ListFiles(Job[list[str]]):
    """The files of the user's project that the variant's process has loaded."""

    variant: str = ""  # it matters only where each has a process of its own


class Admit(Job[None]):
    """Register a solution's file as the one untrusted variant of an op that `check` has read."""

    op: str
    variant: str
    path: str
    is_new: bool  # or else it has been admitted to another op, and keeps its process


class Ruling(Struct):
    accuracy: Accuracy | None = None
    failure: Failure | None = None
    pid: int = 0  # of the referee
    peaks: dict[str, float] = {}  # those that it has measured, which spares each guest the time
    wanted: int = 0  # the calls that it still needs to judge a distribution


class Referee(Job[Ruling]):
    """Judge the outputs that another worker has stored at `path`. `checksum` is that of its inputs."""

    case: Case
    concessions: Concessions
    path: str
    checksum: str
    pid: int
    are_draws: bool  # or else one call's results


class CountFreeBytes(Job[int]):
    """On the worker's device."""


class ChooseTimer(Job[str]):
    name: str | None


class MeasureFloor(Job[Floor]):
    pass


class TraceLimits(Job[Limits]):
    op: str
    variant: str


class DigestDependencies(Job[dict[str, str]]):
    op: str
    variant: str
    keys: list[str]


class FindKnownFault(Job[str]):
    """The reason of the recorded fault that covers this failure, or "" if it is new."""

    case: Case
    variant: str
    message: str


class EstimateWork(Job[int | None]):
    case: Case


class FindWritten(Job[list[str]]):
    """The inputs that the reference writes to. If it raises, none."""

    case: Case


class Measure(Job[Result]):
    """Check and time each variant."""

    case: Case
    variants: list[str]
    timer: str
    floor: Floor
    effort: float
    seeds: int


class Try(Job[Outcome]):
    """Run a trial on each variant. `reference_seconds`, unless 0, bounds the reference's first run."""

    trial: Trial
    variants: list[str]
    is_sanitized: bool = False
    reference_seconds: float = 0
    is_a_guess: bool = False  # whether the reference may refuse it


class Compile(Job[None]):
    """Call the variant once, unchecked, for what that leaves in its compiler's cache."""

    case: Case
    variant: str


class AskReference(Job[Meaning]):
    case: Case


class ShowIntegers(Job[dict[str, str]]):
    """The values of the small inputs that are not floats."""

    case: Case


class Screen(Job[Outcome]):
    """Time each variant `count` times after a first call. Nothing is checked."""

    case: Case
    variants: list[str]
    timer: str
    count: int


class Burst(Job[list[float]]):
    """A few wall times of a variant that has been checked. The input is kept for the next burst."""

    case: Case
    variant: str
    count: int


class WriteTrace(Job[None]):
    case: Case
    variant: str
    path: str
    is_timed: bool = True  # or else only what it launches matters


class RunForNcu(Job[None]):
    case: Case
    variant: str


# What `check` asks besides. The answer about a variant that raises is None.


class Sizes(Struct):
    """The settings are Python source, since JSON has no tuples."""

    settings: str
    odd: str | None
    elements: int | None


class SizeKernelBench(Job[Sizes]):
    problem: str
    fixed: dict[str, Any]
    max_elements: int | None
    odd: bool


class About(Struct):
    obstacle: str  # why no solution can be called right, if so
    can_be_tried: bool  # even a constant output shows some solutions to be wrong
    tf32: dict[str, bool] | None
    mode: str = ""
    is_in_eval_mode: bool = False  # since the mode that it is built in is random
    is_random: bool = False


class AboutKernelBench(Job[About]):
    op: str


class DescribeWeights(Job[tuple[str, bool] | None]):
    op: str
    variant: str


class CheckAsKernelBench(Job[tuple[bool, str, int | None] | None]):
    op: str
    variant: str


class FindLayouts(Job[dict[str, str]]):
    """Of a workload's inputs that are not contiguous."""

    op: str
    workload: int
    sizes: dict[str, int]


class AboutDefinition(Job[About]):
    op: str


class CheckAsTheirDriver(Job[dict[str, Any] | None]):
    op: str
    variant: str
    workload: int


# From the worker.


class Report(Struct, tag=True):
    pass


class Charge(Report):
    """Whose turn it is. None stands for the harness's own work."""

    variant: str | None


class Appeal(Report):
    """Is answered with a `Ruling`."""

    job: Referee


class OwnLimit(Report):
    """On work that is no variant's. 0 lifts it."""

    seconds: float


class Clock(Report):
    is_stopped: bool
    is_compiling: bool


class Answer(Report):
    value: Any


class Done(Report):
    pass


class Refused(Report):
    """Bad input."""

    reason: str


class Spent(Report):
    """The process can no longer be trusted, and ends."""

    failure: Failure
