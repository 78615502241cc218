"""A sweep's progress: a bar on standard error, or in a notebook one in the cell's output."""

import html
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from bakeoff.harness.common import FAULTS, Status, Style
from bakeoff.harness.ops import Case, Result
from bakeoff.harness.runs.sweep import Progress

# Without a terminal to redraw, a line is printed this many times over the sweep.
_LOG_LINES = 10


def _notebook() -> Any:
    """IPython's module for display, if this process is a notebook's kernel."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return sys.modules.get("IPython.display") if hasattr(shell, "kernel") else None


def progress_for(is_heard: bool) -> AbstractContextManager[Progress]:
    return (NotebookBar() if _notebook() else SweepBar()) if is_heard else nullcontext(Progress())


class Findings(Progress):
    """Progress that prints nothing but the findings."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, force_jupyter=False, force_terminal=False if _notebook() else None)

    def recorded(self, result: Result) -> None:
        if result.status in FAULTS and not result.known_fault:
            self._say(f"{result.status}: {result.variant} on {result.case}: {result.message}")

    def _say(self, text: str) -> None:
        self._console.print(Style().text(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


class NotebookBar(Findings):
    """Plain HTML, which needs no widget extension. It is gone once the sweep has ended."""

    def __enter__(self) -> Self:
        self._display, self._drawn = _notebook().display({"text/plain": ""}, raw=True, display_id=True), 0.0
        return self

    def __exit__(self, *_: object) -> None:
        self._display.update({"text/plain": ""}, raw=True)

    def note(self, text: str) -> None:
        self._say(text)

    def begin(self, cases: Sequence[Case]) -> None:
        self._total, self._started = len(cases), 0

    def measuring(self, case: Case) -> None:
        self._started += 1
        if time.monotonic() - self._drawn > 0.5:
            self._drawn, words = time.monotonic(), f"case {self._started} of {self._total}: {case}"
            bar = f'<progress value="{self._started - 1}" max="{self._total}"></progress> {html.escape(words)}'
            self._display.update({"text/html": bar, "text/plain": words}, raw=True)


class SweepBar(Findings):
    def __init__(self) -> None:
        super().__init__()
        self._bar = bars.Progress(
            bars.BarColumn(bar_width=20),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("left"),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=self._console,
            expand=True,
            transient=True,
            refresh_per_second=2,  # drawing takes CPU time from what is being measured
            speed_estimate_period=3600,
            disable=not self._console.is_terminal,
        )
        self._started = 0
        self._inconclusive: set[str] = set()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.live.stop()

    def recorded(self, result: Result) -> None:
        super().recorded(result)
        if result.status == Status.INCONCLUSIVE and result.case.op not in self._inconclusive:
            self._inconclusive.add(result.case.op)
            self._say(f"inconclusive: {result.variant} on {result.case}: {result.message} (`show` lists any others)")

    def note(self, text: str) -> None:
        self._say(text)

    def begin(self, cases: Sequence[Case]) -> None:
        self._total, self._started = len(cases), 0
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task("", total=self._total)

    def measuring(self, case: Case) -> None:
        self._bar.update(self._task, completed=self._started, description=str(case))
        if self._bar.disable and self._started % max(1, self._total // _LOG_LINES) == 0:
            left = self._bar.tasks[0].time_remaining
            self.note(f"case {self._started + 1} of {self._total}" + (f", about {left:.0f} s left" if left else ""))
        self._started += 1
