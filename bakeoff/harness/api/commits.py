"""`history` and `bisect`."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from bakeoff.harness.api.gating import gate_of, output_writer, preparation_of, with_rules
from bakeoff.harness.api.options import Spec, require_positive
from bakeoff.harness.api.session import PathLike, Where
from bakeoff.harness.common import counted, whole_number
from bakeoff.harness.gate.bisection import Bisected, Bisection
from bakeoff.harness.gate.commits import open_commits
from bakeoff.harness.gate.history import History, line_of
from bakeoff.harness.gate.run import GateOutcome
from bakeoff.harness.report.show.results import Results
from bakeoff.harness.runs.frame import load, of_a_history
from bakeoff.harness.runs.trends import trends
from bakeoff.harness.workers import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    import pandas as pd

_MOST_LISTED = 20


def history(
    spec: Spec,
    *,
    revisions: str,
    out: PathLike,
    variants: Any = None,
    threshold: float = 0.05,
    replicates: int = 8,
    build: str | None = None,
    from_working_tree: Any = None,
    budget: float | None = None,
    retake_noisy: bool = False,
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    set: Any = None,
    seed: int = 0,
    progress: bool = True,
    **where: Unpack[Where],
) -> pd.DataFrame:
    """Measure the commits from A to B into the run `out`, which resumes. The rows print as each case's trend.

        print(bakeoff.history("cases.toml", plugin="mine.py", revisions="v1.0..main", out="history.db"))

    The options have the names of the command's flags. `attrs["is_worse"]` of the rows says whether this call has shown
    a slowdown or a failure that the run did not show before.
    """
    asked, setup = gate_of(spec, variants, threshold, timer, timeout, set, seed, progress, where)
    require_positive(budget=budget)
    replicates, deadline = whole_number("replicates", replicates, least=2), time.monotonic() + (budget or math.inf)
    known = _setbacks(load(out)) if Path(out).exists() and Path(out).stat().st_size else Counter()
    with open_commits(asked, setup, preparation_of(build, from_working_tree)) as commits:
        History(commits, line_of(commits.root, revisions), replicates, retake_noisy).measure(Path(out), deadline)
    rows = load(out)
    rows.attrs["is_worse"] = bool(_setbacks(rows) - known)
    return Results.of(rows)


def _setbacks(rows: pd.DataFrame) -> Counter[object]:
    """How many slowdowns and failures each trend has."""
    found = trends(rows) if of_a_history(rows) else []
    return Counter((one.setting, one.case, one.variant) for one in found for event in one.events if event.is_worse)


class FirstBadCommit(Bisected):
    """It is true if a commit was found."""

    def __bool__(self) -> bool:
        return self.commit is not None

    def __repr__(self) -> str:
        if self.commit:
            return "\n".join([f"The first bad commit is {self.candidates[0]}: {self.reason}.", *self.notes])
        lines, count = [f"No commit can be named: {self.reason}."], len(self.candidates)
        lines += [f"If there is a first bad commit, it is among {counted(count, 'commit')}:"] * bool(count)
        lines += (f"  {commit}" for commit in self.candidates[:_MOST_LISTED])
        lines += [
            f"  and {count - _MOST_LISTED:,} more, back to {commit}" for commit in self.candidates[_MOST_LISTED:][-1:]
        ]
        return "\n".join([*lines, *self.notes])


def bisect(
    spec: Spec,
    *,
    good: str,
    bad: str,
    variants: Any = None,
    threshold: float = 0.05,
    accept: PathLike | None = None,
    host_time: bool = False,
    build: str | None = None,
    from_working_tree: Any = None,
    budget: float | None = None,
    markdown: PathLike | None = None,
    junit: PathLike | None = None,
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    set: Any = None,
    seed: int = 0,
    progress: bool = True,
    command: Callable[[GateOutcome], str] = lambda result: "",
    **where: Unpack[Where],
) -> FirstBadCommit:
    """Find the first commit that is slower than `good`, or wrong. The result's `commit` is its hash, or None.

        print(bakeoff.bisect("cases.toml", plugin="mine.py", good="v1.0", bad="main").commit)

    The options are those of `gate`. `budget` is for each commit.
    """
    asked, setup = gate_of(spec, variants, threshold, timer, timeout, set, seed, progress, where)
    asked, write = with_rules(asked, accept, host_time, budget, False), output_writer(markdown, junit)
    with open_commits(asked, setup, preparation_of(build, from_working_tree)) as commits:
        result = Bisection(commits, good, bad).run()
    result.gate.command = command(result.gate)
    write(result.gate)
    return FirstBadCommit(**vars(result))
