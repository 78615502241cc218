"""Hypothesis, behind two functions: draw a batch of trials, and shrink one of that batch.

Hypothesis draws one string of bytes for a trial, which stands in for random numbers. Forty separate draws would cost
more than running the trial, and would crowd toward small values. It shrinks how much of that string is used.
"""

import contextlib
import random
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.fuzz.cases.draws import Dice
from bakeoff.harness.ops import Trial

# Hypothesis keeps its settings for the whole process.
_ONE_AT_A_TIME = threading.Lock()
_PARTS, _PART_BYTES = len(Dice._fields), 20
# Shrinking stops after this many trials have run, or this many have been drawn. The reducer does the fine work.
_MOST_RUN, _MOST_DRAWN = 8, 60


class _FromBytes(random.Random):
    """A lower byte picks an earlier entry of a list, and is less likely to take a rare branch.

    A whole part goes on with numbers that it seeds. One that was cut short goes on with zeros, the plainest choices.
    """

    def __init__(self, faces: bytes) -> None:
        super().__init__(faces)
        self._faces, self._is_whole = faces, len(faces) == _PART_BYTES

    def getrandbits(self, k: int) -> int:
        count = -(-k // 8)
        taken, self._faces = self._faces[:count], self._faces[count:]
        if len(taken) < count:
            return super().getrandbits(k) * self._is_whole
        return int.from_bytes(taken) >> (8 * count - k)

    def random(self) -> float:
        return (2**16 - 1 - self.getrandbits(16)) / 2**16


class _Fails(Exception):
    pass


class _Enough(BaseException):
    """Not an Exception, so that it passes through Hypothesis."""


class Batch:
    """`make` gives None for a draw that it finds no valid case for."""

    def __init__(self, make: Callable[[Dice], Trial | None], seed: int, size: int) -> None:
        self._make, self._seed, self._size = make, seed, size
        self._parts: dict[Trial | None, list[bytes]] = {}

    def draw(self) -> list[Trial]:
        def note(faces: bytes) -> None:
            parts = [faces[at : at + _PART_BYTES] for at in range(0, len(faces), _PART_BYTES)]
            self._parts.setdefault(self._trial(parts), parts)

        self._explore(st.binary(min_size=_PARTS * _PART_BYTES, max_size=_PARTS * _PART_BYTES), note)
        return list(filter(None, self._parts))

    def shrink(self, start: Trial, fails: Callable[[Trial], bool]) -> Trial:
        """A trial that is not of this batch stays as it is."""
        smallest, parts, draws = start, self._parts.get(start, []), iter(range(_MOST_DRAWN))
        verdicts = {start: True}  # Hypothesis must get one answer for one trial, even from a flaky variant

        def test(lengths: Sequence[int]) -> None:
            nonlocal smallest
            if not parts or len(verdicts) > _MOST_RUN or next(draws, None) is None:
                raise _Enough
            trial = self._trial([part[:length] for part, length in zip(parts, lengths, strict=True)])
            if trial and trial not in verdicts and trial.work <= 2 * smallest.work:
                verdicts[trial] = fails(trial)
            if trial and verdicts.get(trial):
                smallest = trial
                raise _Fails

        # Most lengths keep a part whole, so that Hypothesis soon meets the failure.
        with contextlib.suppress(_Fails, _Enough):
            self._explore(st.tuples(*[st.integers(0, 8 * _PART_BYTES)] * _PARTS), test)
        return smallest

    def _trial(self, parts: Sequence[bytes]) -> Trial | None:
        with contextlib.suppress(InvalidArgument):  # a pinned key does not fit the rest of this draw
            return self._make(Dice(*map(_FromBytes, parts)))
        return None

    def _explore(self, strategy: st.SearchStrategy[Any], test: Callable[[Any], None]) -> None:
        @hypothesis.seed(self._seed)
        @hypothesis.settings(
            max_examples=self._size,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            print_blob=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(strategy)
        def explore(drawn: Any) -> None:
            test(drawn)

        with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as folder:  # or it would write to the user's folder
            set_hypothesis_home_dir(folder)
            try:
                explore()
            finally:
                set_hypothesis_home_dir(None)
