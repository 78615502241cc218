"""Hypothesis, behind two functions: draw a batch of trials, and shrink one of that batch."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.strategies import SearchStrategy

from bakeoff.harness.ops import Trial

# Hypothesis keeps its settings for the whole process.
_ONE_AT_A_TIME = threading.Lock()


class _Fails(Exception):
    pass


class _OutOfTime(BaseException):
    """Not an Exception, so that it passes through Hypothesis."""


@dataclass(frozen=True)
class Batch:
    strategy: SearchStrategy[Trial | None]
    seed: int
    size: int

    def draw(self) -> list[Trial]:
        drawn: dict[Trial, None] = {}
        self._explore(lambda trial: drawn.setdefault(trial))
        return list(drawn)

    def shrink(self, start: Trial, fails: Callable[[Trial], bool], deadline: float) -> Trial:
        """The same seed draws the same trials. So this draws them again, and fails at `start`."""
        smallest: Trial | None = None
        verdicts = {start: True}  # Hypothesis must get one answer for one trial, even from a flaky variant

        def test(trial: Trial) -> None:
            nonlocal smallest
            if trial not in verdicts:
                if smallest is not None and time.monotonic() > deadline:
                    raise _OutOfTime
                verdicts[trial] = smallest is not None and trial.work <= 2 * start.work and fails(trial)
            if verdicts[trial]:
                smallest = trial
                raise _Fails

        with contextlib.suppress(_Fails, _OutOfTime):
            self._explore(test)
        return smallest or start

    def _explore(self, test: Callable[[Trial], object]) -> None:
        @hypothesis.seed(self.seed)
        @hypothesis.settings(
            max_examples=self.size,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            print_blob=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(self.strategy)
        def explore(trial: Trial | None) -> None:
            if trial is not None:
                test(trial)

        with _ONE_AT_A_TIME, _no_files_in_the_users_folder():
            explore()


@contextlib.contextmanager
def _no_files_in_the_users_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)
