"""The interface through which the searches draw, change and shrink an op's cases."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.fuzz.steering import Steering
from bakeoff.harness.ops import Case, Signature, Trial

T = TypeVar("T")
# A case's settings by name. A layout can have several at once.
Traits = dict[str, set[object]]

# The limit of a variant that takes every case.
NO_LIMIT = "True"
# This share of the draws inside a limit is moved onto one of its thresholds.
EDGE_SHARE = 0.2
# Up to this, one size is much like another.
SMALL = 8
# Repeated calls and earlier calls may multiply a trial's work up to about this.
MOST_WORK = 2**20
# Repeated entries are weights.
CALLS = (1,) * 26 + (2, 2, 2, 3, 5, 40)
BEFORE = (None,) * 13 + ("larger", "larger", "other arguments")
SWAP = (False,) * 4 + (True,)
# Above this size the next prime is under 2% away, so the work is the same.
PRIMES_FROM = 2000
# A variant's first trials pay for imports, and so say little about its pace.
WARM_UP = 4


class Batch(Protocol):
    def draw(self) -> list[Trial]: ...

    def shrink(self, start: Trial, fails: Callable[[Trial], bool], deadline: float) -> Trial: ...


@dataclass(frozen=True)
class Drawn:
    """A batch that leaves all shrinking to the reducer."""

    trials: list[Trial]

    def draw(self) -> list[Trial]:
        return self.trials

    def shrink(self, start: Trial, fails: Callable[[Trial], bool], deadline: float) -> Trial:
        return start


class Shrinking(Protocol):
    """A failing case, while it is made smaller."""

    @property
    def case(self) -> Case: ...

    def change(self, changes: Mapping[str, Any]) -> bool:
        """Adopt the changes if the case is valid with them and still fails."""


class Neighbour(NamedTuple):
    cause: str  # what differs
    case: Case
    growth: float = 1  # how much more work it is for any implementation
    is_larger: bool = False  # in one size or count, so that the baseline shows what the step should cost


class Space(ABC):
    op: Signature
    steering: Steering
    # How many times the fixed cost of a trial exceeds that of an op with a hand-written check.
    overhead = 1
    # A trial that costs up to this many empty ones always runs: choosing would save less than drawing it took.
    cheap = 2.0
    # Whether a trial waits until smaller ones have shown that the variant will finish it.
    is_paced = False

    @abstractmethod
    def batch(self, seed: int, count: int, power: int) -> Batch:
        """Trials of up to about 2**power elements."""

    @abstractmethod
    def large_batch(self, seed: int, count: int) -> Batch:
        """Trials past 2**31 bytes or 2**31 elements."""

    @abstractmethod
    def require_cases(self) -> None:
        """Raise InvalidArgument if no case has the pinned keys."""

    @abstractmethod
    def features(self, case: Case) -> list[str]:
        """The search tries to see each pair of these together."""

    @abstractmethod
    def sizes(self, case: Case) -> dict[str, int]:
        """The numbers that make one case larger than another."""

    @abstractmethod
    def traits(self, case: Case) -> Traits: ...

    @abstractmethod
    def plain_traits(self) -> Traits: ...

    @abstractmethod
    def longer(self, case: Case) -> dict[str, list[Case]]:
        """By size, cases a little longer. They tell a fault of all longer cases from a fault of some remainders."""

    @abstractmethod
    def shrink(self, failing: Shrinking, variant: str) -> None:
        """One pass of moves toward plain settings and small sizes."""

    @abstractmethod
    def cliff_start(self, rng: random.Random, variant: str, least: int, most: int) -> Case | None:
        """A plain case of round sizes, with about `least` to `most` elements."""

    @abstractmethod
    def neighbours(self, rng: random.Random, variant: str, case: Case) -> Iterator[Neighbour]:
        """Cases that should take about as long."""

    def planned_batches(self, seed: int, power: int, free_elements: int) -> Iterator[Batch]:
        """Trials that must all run, since together they cover what chance would reach too seldom."""
        return iter(())

    def work(self, trial: Trial) -> int:
        return trial.work

    def note_taken(self, variant: str, case: Case) -> None:  # noqa: B027
        """Record that a variant's `supports` accepted a case."""

    def choices(self, needs: Traits) -> dict[str, tuple[Any, ...]]:
        """The settings to try in turn on a smallest case, to learn which of them fail."""
        return {"dtype": self.op.dtypes} | {arg.name: arg.choices for arg in self.op.args if arg.choices}

    def triggers(self, case: Case) -> list[str]:
        """What is unusual about the tensors of a smallest case, where the case's own text does not make that clear."""
        return []

    def changed(self, case: Case, changes: Mapping[str, Any]) -> Case | None:
        """The case with these changes, or None if that is no valid case. Pinned keys keep their values."""
        try:
            return self.op.case({**case.to_data(), **changes, **self.steering.pins})
        except InvalidArgument:
            return None


def shuffled(entries: Sequence[T], rng: random.Random) -> list[T]:
    return rng.sample(entries, len(entries))


def magnitude(size: int, bits: int) -> int:
    return size if size < 2 else 2 + (size.bit_length() - 1) // bits


def edge(n: int) -> str:
    edges = {"a power of two": n, "above a power of two": n - 1, "below a power of two": n + 1}
    return next((name for name, power in edges.items() if power.bit_count() == 1), "odd" if n % 2 else "even")


def descend(size: int, adopt: Callable[[int], bool]) -> None:
    """Find a small size that still fails. Passing sizes are tried first: a failure may cost a worker."""
    powers = (2**power + step for power in range(size.bit_length()) for step in (0, 1, -1))
    # Dropping leading bits keeps the remainder, on which tails depend.
    remainders = (size % 2**power + 2**power for power in range(size.bit_length()))
    passing = 0
    for smaller in sorted(candidate for candidate in {*powers, *remainders} if 0 < candidate < size):
        if adopt(smaller):
            size = smaller
            break
        passing = smaller
    while size - passing > 1:
        middle = (size + passing) // 2
        size, passing = (middle, passing) if adopt(middle) else (size, middle)
