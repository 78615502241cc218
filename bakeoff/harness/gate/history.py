"""Measures a line of commits into a run. Each is timed beside a baseline commit, so that any two of them compare."""

import itertools
import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bakeoff.harness.common import FAULTS, InvalidArgument, counted, located
from bakeoff.harness.common.git import Commit, commit_of, commits, git, short
from bakeoff.harness.gate.commits import CommitGate, Untestable
from bakeoff.harness.gate.comparison import PASSED, Comparison
from bakeoff.harness.gate.evidence import FEWEST_REPLICATES
from bakeoff.harness.gate.run import Subject
from bakeoff.harness.runs.estimates import estimate
from bakeoff.harness.runs.file import open_run
from bakeoff.harness.runs.history_file import HistoryWriter, Point
from bakeoff.harness.workers import Catalogue

# The spec is read with the newest commit that loads, among this many.
_MOST_TRIED = 8


def line_of(root: Path, revisions: str) -> dict[Commit, int]:
    """The first parents from A to B, with both ends, or one commit. Each comes with its position."""
    start, dots, end = revisions.partition("..")
    if end.startswith(".") or (dots and not start):
        raise InvalidArgument(f"--revisions is A..B, or one commit; not {revisions!r}")
    if git(root, "rev-parse", "--is-shallow-repository") == "true":
        raise InvalidArgument(f"{root} is a shallow clone, which cannot place its commits; run `git fetch --unshallow`")
    first, last = commit_of(root, start), commit_of(root, (end or "HEAD") if dots else start)
    count = len(commits(root, "--first-parent", f"{first.hash}..{last.hash}"))
    if not count and first != last:
        raise InvalidArgument(f"{revisions} holds no commit; the older one comes first")
    line = commits(root, "--first-parent", f"--max-count={count + 1}", last.hash)
    depth = int(git(root, "rev-list", "--count", "--first-parent", last.hash, "--"))
    return {commit: depth - back for back, commit in reversed(list(enumerate(line, start=1)))}


@dataclass
class History:
    commits: CommitGate
    line: dict[Commit, int]
    replicates: int
    retakes_noisy: bool

    def measure(self, out: Path, deadline: float) -> None:
        """No commit is begun after `deadline`, a time of `time.monotonic`."""
        newest, catalogue = self._newest_that_loads()
        self._subjects, self._benchmark = self.commits.subjects(catalogue), self.commits.benchmark(newest)
        self._unfit: set[tuple[str, Subject]] = set()  # as a baseline
        self._points: dict[tuple[str, str], dict[str, Point]] = {}
        with open_run(out, create=True) as connection:
            with located(out):
                self._run = HistoryWriter(connection, catalogue.environment, self.commits.gate.threshold)
                self._require_one_line()
            self._remember(self._run.points())
            skipped = set() if self.retakes_noisy else self._run.stepped_over(self._benchmark)
            pending = {one: missing for one in self.line if one.hash not in skipped and (missing := self._missing(one))}
            if held := len(self.line) - len(pending):
                self.commits.say(f"{out} already holds {held:,} of the {counted(len(self.line), 'commit')}")
            total = len(pending)
            while pending and time.monotonic() < deadline:
                commit = self._next(pending)
                self.commits.say(f"commit {total - len(pending) + 1} of {total}: {commit}")
                self._add(commit, pending.pop(commit))
            if pending:
                self.commits.say(f"Time is up, with {counted(len(pending), 'commit')} left. The same command resumes.")

    def _newest_that_loads(self) -> tuple[str, Catalogue]:
        errors = []
        for commit in itertools.islice(reversed(self.line), _MOST_TRIED):
            try:
                return commit.hash, self.commits.catalogue(commit.hash)
            except Untestable as error:
                errors.append(error)
        raise InvalidArgument(f"{errors[0]}" + f"; nor can the {len(errors) - 1} before it" * (len(errors) > 1))

    def _require_one_line(self) -> None:
        stored = {position: commit for commit, position in self._run.positions().items()}
        for commit, position in self.line.items():
            if stored.get(position, commit.hash) != commit.hash:
                raise InvalidArgument(
                    f"has {short(stored[position])} where these revisions have {short(commit.hash)}; a history follows "
                    "one line of first parents, so give another branch a file of its own"
                )

    def _remember(self, points: Sequence[Point]) -> None:
        for point in points:
            self._points.setdefault((point.case, point.variant), {})[point.commit] = point

    def _points_of(self, subject: Subject) -> dict[str, Point]:
        return self._points.get((subject[0].key, subject[1]), {})

    def _missing(self, commit: Commit) -> list[Subject]:
        def is_held(point: Point | None) -> bool:
            return bool(point and point.benchmark == self._benchmark and not (self.retakes_noisy and point.noisy))

        return [one for one in self._subjects if not is_held(self._points_of(one).get(commit.hash))]

    def _next(self, pending: Collection[Commit]) -> Commit:
        """The two ends come first. Then it halves the widest gap, and before others one whose ends differ."""
        measured, waiting = {commit for one in self._subjects for commit in self._points_of(one)}, set(pending)
        telling = (commit for commit in self.line if commit in waiting or commit.hash in measured)
        stretches = [list(own) for _, own in itertools.groupby(telling, waiting.__contains__)]
        for end in (stretches[0][0], stretches[-1][-1]):
            if end in waiting:
                return end
        gaps = zip(stretches[::2], stretches[1::2], stretches[2::2], strict=False)
        _, widest, _ = max(gaps, key=lambda gap: (self._differ(gap[0][-1], gap[2][0]), len(gap[1])))
        return widest[len(widest) // 2]

    def _differ(self, before: Commit, after: Commit) -> bool:
        for points in map(self._points_of, self._subjects):
            if (old := points.get(before.hash)) and (new := points.get(after.hash)):
                gap = abs(math.log(new.ratio / old.ratio)) if old.ratio and new.ratio else 0
                gap -= 2 * math.hypot(old.ratio_error or 0, new.ratio_error or 0)
                if gap > math.log1p(self.commits.gate.threshold) or (old.status in FAULTS) != (new.status in FAULTS):
                    return True
        return False

    def _add(self, commit: Commit, subjects: Sequence[Subject]) -> None:
        try:
            points, obstacle = list(self._measured(commit.hash, list(subjects))), ""
        except Untestable as error:
            points, obstacle = [], error.cause
            self.commits.say(f"stepping over it: {obstacle}")
        self._run.add(commit, self.line[commit], self._benchmark, points, obstacle)
        self._remember(points)

    def _measured(self, commit: str, subjects: list[Subject]) -> Iterator[Point]:
        """Subjects that share a baseline are measured together. One whose baseline fails today gets another."""
        self.commits.catalogue(commit)
        while subjects:
            baselines = {subject: self._baseline(subject, commit) for subject in subjects}
            baseline = baselines[subjects[0]]
            group = [subject for subject in subjects if baselines[subject] == baseline]
            try:
                found = self.commits.compare(baseline, commit, group, self.replicates).comparisons
            except Untestable as error:
                if error.commit == commit:
                    raise
                self.commits.say(f"The baseline {error}")
                self._unfit |= {(baseline, subject) for subject in subjects}
                continue
            for subject, one in zip(group, found, strict=True):
                if baseline != commit and one.outcome[0] in PASSED and not one.replicates:
                    self._unfit.add((baseline, subject))
                else:
                    subjects.remove(subject)
                    yield self._point(commit, baseline, one)

    def _baseline(self, subject: Subject, commit: str) -> str:
        """The first commit that has a time and still runs. With no time yet, it is the commit itself."""
        timed = [point for point in self._points_of(subject).values() if point.ratio]
        if fit := [point for point in timed if (point.commit, subject) not in self._unfit]:
            return min(fit, key=lambda point: point.noisy and point.commit != point.baseline_commit).commit
        if timed:
            raise InvalidArgument(
                f"no commit that was timed earlier runs {subject[1]} on {subject[0]} any more, so nothing new can be "
                "compared with them; give --out a new file"
            )
        return commit

    def _point(self, commit: str, baseline: str, found: Comparison) -> Point:
        case, name = found.case, found.names[1]
        point = Point(commit, case.op, case.key, name, self._benchmark, *found.outcome, baseline)
        is_noisy = len(found.calm_logs) < min(FEWEST_REPLICATES, self.replicates)
        if len(logs := found.calm_logs + found.disturbed_logs * is_noisy) < 2:
            return point
        mean, error, *_ = estimate(logs)
        base = self._points_of((case, name)).get(baseline)
        ratio = (base and base.ratio) or 1.0
        if baseline != commit:
            ratio *= math.exp(mean)
            # The first baseline's ratio is 1 by definition. A later one has an error of its own.
            error = math.hypot(error, base.ratio_error or 0) if base and base.baseline_commit != baseline else error
        old_us, new_us = found.times_us
        return point._replace(
            time_us=new_us, baseline_us=old_us, ratio=ratio, ratio_error=error, replicates=len(logs), noisy=is_noisy
        )
