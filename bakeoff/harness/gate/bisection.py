"""Finds the first commit that the gate fails against a good one."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from bakeoff.harness.common import InvalidArgument, Status, counted
from bakeoff.harness.common.git import Commit, commit_of, commits, git, short
from bakeoff.harness.common.text import change_text
from bakeoff.harness.gate.commits import CommitGate, Untestable
from bakeoff.harness.gate.comparison import FAILING, PASSED, Comparison, Verdict
from bakeoff.harness.gate.run import GateOutcome, Subject
from bakeoff.harness.workers import Catalogue

# Each may take the gate's whole budget, and after so many the rest would fare no better.
_MOST_UNDECIDED = 4
# A failure needs no times. A baseline that fails is run a second time.
_REPLICATES_FOR_A_FAILURE = 2
_MOST_ANCESTORS = 4
_NO_WORSE = (Verdict.SAME, Verdict.IMPROVED, Verdict.ACCEPTED, Verdict.INCONCLUSIVE)


class Mark(StrEnum):
    GOOD = "good"
    BAD = "bad"
    UNDECIDED = "undecided"
    UNTESTABLE = "stepped over"


@dataclass
class Bisected:
    """`commit` is the first bad one. If that is None, `reason` says why, and it is among `candidates`, if anywhere."""

    commit: str | None
    reason: str
    candidates: list[Commit]  # the newest first
    gate: GateOutcome  # against the parent, or else between the two ends
    notes: list[str] = field(default_factory=list)


class Bisection:
    def __init__(self, gate: CommitGate, good: str, bad: str) -> None:
        self._commits, self._root, self._say = gate, gate.root, gate.say
        self._baseline, self._bad = (commit_of(gate.root, revision).hash for revision in (good, bad))
        self._descendants = self._hashes("--ancestry-path", f"{self._baseline}..{self._bad}")
        if not self._descendants:
            raise InvalidArgument(f"--good {good} must be an ancestor of --bad {bad}; `git merge-base` finds one")
        self._good, self._marks = [self._baseline], {self._baseline: Mark.GOOD, self._bad: Mark.BAD}
        self._notes: list[str] = []

    def run(self) -> Bisected:
        ends = self._ends()
        # What is wrong with each subject: a failure's status, a concession, or that it is slower.
        self._symptoms = {_subject(one): _symptom(one) for one in ends.comparisons if one.verdict in FAILING}
        if not self._symptoms:
            reason = "the gate cannot tell the two ends apart" if ends.undecided else "the bad end passes the gate"
            return Bisected(None, reason, self._candidates() if ends.undecided else [], ends)
        self._say(f"The ends differ in {len(self._symptoms):,} of {counted(len(ends.comparisons), 'comparison')}.")
        self._search(among_descendants=True)
        self._adopt_a_bad_fork()
        self._search(among_descendants=False)
        return self._confirmed(ends)

    def _ends(self) -> GateOutcome:
        self._say(f"checking both ends, {counted(len(self._candidates()), 'commit')} apart")
        before, after = (self._commits.catalogue(one) for one in (self._baseline, self._bad))
        merged = Catalogue(after.environment, before.ops | after.ops, [*before.variants, *after.variants])
        return self._commits.compare(self._baseline, self._bad, list(dict.fromkeys(self._commits.subjects(merged))))

    def _candidates(self) -> list[Commit]:
        return commits(self._root, "--topo-order", self._bad, "--not", *self._good)

    def _hashes(self, *selection: str) -> set[str]:
        return set(git(self._root, "rev-list", *selection, "--").split())

    def _search(self, *, among_descendants: bool) -> None:
        """A branch that forked before the good commit may lack what made that one good, so it comes last."""
        shares = _shares()
        while list(self._marks.values()).count(Mark.UNDECIDED) < _MOST_UNDECIDED:
            listed = git(self._root, "rev-list", "--bisect-all", self._bad, "--not", *self._good, "--")
            # How many commits a test of each would be sure to rule out.
            gains = {found[1]: int(found[2]) for found in re.finditer(r"^(\w+) .*dist=(\d+)\)$", listed, re.MULTILINE)}
            left = [one for one in gains if one not in self._marks and (one in self._descendants) >= among_descendants]
            if not left:
                return
            wanted = len(gains) * next(shares)
            commit = min(left, key=lambda one: abs(gains[one] - wanted))
            self._marks[commit], found = self._test(self._baseline, commit)
            if self._marks[commit] == Mark.GOOD:
                self._good, shares = [*self._good, commit], _shares()
            elif found and self._marks[commit] == Mark.BAD:
                self._bad, shares = commit, _shares()
                self._narrow(found)

    def _adopt_a_bad_fork(self) -> None:
        """If a branch was as bad when it forked, its commits are compared with that state."""
        inside = self._hashes(self._bad, "--not", *self._good)
        for commit in sorted(inside - self._descendants):
            for fork in set(self._parents(commit)) - inside - self._marks.keys():
                self._marks[fork], _ = self._test(self._baseline, fork)
                self._baseline = fork if self._marks[fork] == Mark.BAD else self._baseline

    def _narrow(self, found: GateOutcome) -> None:
        """Subjects that are still good at a bad commit turn bad later, and so cannot show the first."""
        if later := [one for one in found.comparisons if self._mark(one) == Mark.GOOD]:
            for one in later:
                del self._symptoms[_subject(one)]
            self._notes.append(
                f"{later[0].variants} on {later[0].case}{f' and {len(later) - 1} more' * (len(later) > 1)} turned bad "
                f"later. Bisect again with --good {short(self._bad)}."
            )

    def _test(self, baseline: str, commit: str) -> tuple[Mark, GateOutcome | None]:
        needs_times = Verdict.REGRESSED in self._symptoms.values()
        label = str(commit_of(self._root, commit))
        try:
            replicates = 0 if needs_times else _REPLICATES_FOR_A_FAILURE
            found = self._commits.compare(baseline, commit, list(self._symptoms), replicates)
        except Untestable as error:
            self._say(f"{label}: {Mark.UNTESTABLE}; {error.cause if error.commit == commit else error}")
            return Mark.UNTESTABLE, None
        order = [Mark.BAD, Mark.UNTESTABLE, Mark.UNDECIDED, Mark.GOOD]
        worst = min(found.comparisons, key=lambda one: order.index(self._mark(one)))
        detail = change_text(worst.ratio[0]) if needs_times and worst.ratio[0] > 0 else ""
        self._say(f"{label}: " + "; ".join(filter(None, [self._mark(worst), detail, worst.note])))
        return self._mark(worst), found

    def _mark(self, found: Comparison) -> Mark:
        """A commit is bad only in the way that the bad end is. One that fails otherwise hides the answer."""
        symptom = self._symptoms[_subject(found)]
        if found.verdict in FAILING and _symptom(found) == symptom:
            return Mark.BAD
        if symptom != Verdict.REGRESSED:
            is_old = found.verdict == Verdict.ALREADY_FAILING and found.outcome[0] == symptom
            is_good = found.outcome[0] == Status.OK or is_old or found.verdict == Verdict.SKIPPED
            return Mark.GOOD if is_good else Mark.UNTESTABLE
        if found.verdict in _NO_WORSE:
            return Mark.GOOD
        return Mark.UNDECIDED if found.verdict == Verdict.UNDECIDED else Mark.UNTESTABLE

    def _confirmed(self, ends: GateOutcome) -> Bisected:
        candidates = self._candidates()
        if len(candidates) > 1:
            is_noisy = any(self._marks.get(one.hash) == Mark.UNDECIDED for one in candidates)
            reason = "the times are too noisy, or too near the threshold" if is_noisy else "the others cannot be tested"
            return Bisected(None, reason, candidates, ends, self._notes)
        mark = Mark.UNTESTABLE
        for parent in itertools.islice(self._ancestors(), _MOST_ANCESTORS):
            self._say(f"confirming against {short(parent)}")
            mark, found = self._test(parent, self._bad)
            if found and mark == Mark.BAD:
                return Bisected(self._bad, f"it fails the gate against {short(parent)}", candidates, found, self._notes)
            if mark != Mark.UNTESTABLE:
                break
        reason = f"{short(self._bad)} is the first to fail against the good end, but not surely against its parent"
        reason += "; if the slowdown is gradual, `bakeoff history` shows it" * (mark != Mark.UNTESTABLE)
        return Bisected(None, reason, commits(self._root, self._bad, "--not", self._good[0]), ends, self._notes)

    def _parents(self, commit: str) -> list[str]:
        return git(self._root, "rev-parse", f"{commit}^@").split()

    def _ancestors(self) -> Iterator[str]:
        """The parents, first one that descends from the good end. Earlier commits stand in for a broken parent."""
        level = [self._bad]
        while level := [parent for commit in level for parent in self._parents(commit)]:
            yield from sorted(level, key=lambda one: one not in self._descendants and one != self._good[0])


def _shares() -> Iterator[float]:
    """Where to cut the candidates: in half, and then ever further off, since broken commits come in runs."""
    return itertools.cycle([1 / 2, 3 / 8, 1 / 4, 1 / 8, 7 / 16, 5 / 16, 3 / 16, 1 / 16])


def _subject(found: Comparison) -> Subject:
    return found.case, found.names[1]


def _symptom(found: Comparison) -> Status | Verdict:
    is_a_failure = found.verdict == Verdict.BROKEN and found.outcome[0] not in PASSED
    return found.outcome[0] if is_a_failure else found.verdict
