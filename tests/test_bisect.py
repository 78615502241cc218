"""The search on made-up verdicts, and then real bisections."""

import os
import random
import signal
import subprocess

import pytest

import bakeoff
from bakeoff.harness.common import Status
from bakeoff.harness.gate.bisection import Bisection
from bakeoff.harness.gate.commits import Untestable
from bakeoff.harness.gate.comparison import Comparison, Verdict
from bakeoff.harness.gate.run import GateOutcome
from bakeoff.harness.workers import Catalogue
from tests.helpers import COMMAND, case, run, wait_until
from tests.histories import BREAKAGES, PLUGIN, Graph, branching, git, library, with_a_step, write_history

CASES = [case("sum", [2, n]) for n in (1, 2)]


class MadeUpGate:
    """`state(number)` gives each case's time or status at that commit, or None if the commit does not build."""

    def __init__(self, folder, graph, state, undecided=()):
        self.root, self.say, self.asked = folder, lambda line: None, []
        self.hashes = write_history(folder, [{"n": at} for at in range(len(graph.parents))], graph.parents)
        self._state, self._undecided = state, undecided

    def catalogue(self, commit):
        return Catalogue({}, {}, [])

    def subjects(self, catalogue):
        return [(one, "mine") for one in CASES]

    def compare(self, baseline, commit, only, replicates=0):
        self.asked.append(len(only))
        states = {one: self._state(self.hashes.index(one)) for one in (baseline, commit)}
        for one in (one for one, state in states.items() if state is None):
            raise Untestable(one, "no build")
        found = [Comparison(one, (name, name)) for one, name in only]
        for one in found:
            old, new = (states[side][CASES.index(one.case)] for side in (baseline, commit))
            is_settled = one.settle_by_status(*((x if isinstance(x, Status) else Status.OK, "") for x in (old, new)))
            if not (is_settled or replicates or self.hashes.index(commit) in self._undecided):
                one.verdict = Verdict.REGRESSED if new / old > 1.05 else Verdict.SAME
        return GateOutcome("", "", found, [])

    def bisect(self, good=0):
        self.result = Bisection(self, self.hashes[good], self.hashes[-1]).run()
        named = self.result.commit and self.hashes.index(self.result.commit)
        return named, sorted(self.hashes.index(one.hash) for one in self.result.candidates)


def line(count):
    return Graph([[at - 1] * (at > 0) for at in range(count)])


@pytest.mark.parametrize("seed", range(12))
def test_it_names_the_commit_among_merges_and_broken_commits(tmp_path, seed):
    graph, culprit, broken = with_a_step(seed, broken_count=12)
    bad, symptom = graph.descendants(culprit), [1.3, Status.WRONG][seed % 2]

    def state(at):
        if at in broken:
            return [None, [Status.ERROR] * 2][at % 2]
        return [1, symptom if at in bad else 1]

    gate = MadeUpGate(tmp_path, graph, state)
    assert gate.bisect() == (culprit, [culprit])
    assert gate.asked[0] == 2 and set(gate.asked[1:]) == {1} and len(gate.asked) < 20


@pytest.mark.parametrize("seed", range(12))
def test_it_never_names_another_commit(tmp_path, seed):
    rng = random.Random(seed)
    graph, culprit = branching(24, rng), rng.randrange(1, 24)
    bad, hidden = graph.descendants(culprit), rng.sample(range(1, 23), 12)
    gate = MadeUpGate(tmp_path, graph, lambda at: None if at in hidden[:8] else [1, 1 + (at in bad)], hidden[8:])
    named, candidates = gate.bisect()
    assert named in (culprit, None) and culprit in candidates


@pytest.mark.parametrize(
    ("broken", "undecided", "reason"), [({5, 6}, (), "cannot be tested"), ((), {5, 6}, "too noisy")]
)
def test_where_it_cannot_tell_it_gives_the_range(tmp_path, broken, undecided, reason):
    gate = MadeUpGate(tmp_path, line(16), lambda at: None if at in broken else [1, 1 + (at >= 6)], undecided)
    assert gate.bisect() == (None, [5, 6, 7]) and reason in gate.result.reason


def test_a_drift_is_blamed_on_no_commit(tmp_path):
    gate = MadeUpGate(tmp_path, line(16), lambda at: [1, 1.02**at])
    assert gate.bisect() == (None, [1, 2, 3]) and "bakeoff history" in gate.result.reason


def test_ends_that_agree_need_no_search(tmp_path):
    gate = MadeUpGate(tmp_path, line(16), lambda at: [1, 1 + (3 < at < 9)])
    assert gate.bisect() == (None, []) and len(gate.asked) == 1


def test_of_two_culprits_it_names_the_first_and_tells_of_the_other(tmp_path):
    gate = MadeUpGate(tmp_path, line(16), lambda at: [1 + (at >= 3), Status.WRONG if at >= 12 else 1])
    assert gate.bisect() == (3, [3]) and "2x2" in gate.result.notes[0]


def test_a_variant_that_is_new_and_wrong(tmp_path):
    gate = MadeUpGate(tmp_path, line(16), lambda at: [1, Status.WRONG if at >= 9 else Status.UNSUPPORTED])
    assert gate.bisect() == (9, [9])


@pytest.mark.parametrize(
    ("times", "culprit"),
    [
        ([2, 1, 1, 2, 2, 2, 2, 2], 6),  # the merge undoes what made the good end fast
        ([2, 1, 1, 2, 3, 3, 1.5, 1.5], 4),
        ([1, 1, 1, 1, 2, 2, 2, 2], 4),
        ([2, 1, 1, 2, 2, 2, 1, 2], 7),
    ],
)
def test_a_branch_that_forked_before_the_good_end(tmp_path, times, culprit):
    graph = Graph([[], [0], [1], [0], [3], [4], [2, 5], [6]])
    assert MadeUpGate(tmp_path, graph, lambda at: [1, times[at]]).bisect(good=1)[0] == culprit


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def options(tmp_path, write, monkeypatch):
    """The spec and the plugin lie outside the repository."""
    (tmp_path / "repository").mkdir()
    monkeypatch.setattr("tests.helpers.ROOT", tmp_path / "repository")
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "cache"))
    spec, plugin = write("spec.csv", "op,shape\nsum,2x5\nsum,2x6"), write("plugin.py", PLUGIN)
    return [spec, "--plugin", plugin, "--device", "cpu", "--threads", "1", "--threshold", "4.0"]


def test_a_library_that_must_be_built(tmp_path, options):
    slowness = [1, 1, 1, None, 1, 100, 100]
    trees = [{"source.txt": library(one, base=2)} if one else {} for one in slowness]
    hashes, before = write_history(tmp_path / "repository", trees), files_of(tmp_path / "repository")
    build = ["--build", f"pwd >> {tmp_path}/builds && cp source.txt library.py"]
    done = run("bisect", *options, *build, "--good", hashes[0], "--bad", "main", "--markdown", tmp_path / "gate.md")
    assert done.stdout == hashes[5] + "\n" and files_of(tmp_path / "repository") == before
    assert "(Commit 3): stepped over; the build exited with 1: cp: " in done.stderr
    assert f"--baseline git:{hashes[4]} --candidate git:{hashes[5]} " in (tmp_path / "gate.md").read_text()

    builds = (tmp_path / "builds").read_text().split()
    assert len(builds) == len(set(builds))
    (tmp_path / "repository/source.txt").write_text(library(offset=1, base=2))
    assert "2 broken" in run("gate", *options, *build, "--variant=mine", "--baseline=git:main", expect=1).stdout
    assert len((tmp_path / "builds").read_text().split()) == len(builds) + 1  # only the working tree, in a copy
    assert not (tmp_path / "repository/library.py").exists()


def test_a_wrong_commit_behind_a_broken_one(tmp_path, options, monkeypatch):
    texts = [library(base=1), BREAKAGES[2], library(offset=1, base=1), library(offset=1, base=1)]
    hashes = write_history(tmp_path / "repository", [{"library.py": text} for text in texts])
    monkeypatch.chdir(tmp_path / "repository")
    monkeypatch.setattr("bakeoff.harness.ops.pickled_plugin.registered_here", lambda: ({}, []))
    found = bakeoff.bisect(options[0], plugin=options[2], good=hashes[0], bad="main", device="cpu", progress=False)
    assert not found and [one.hash for one in found.candidates] == [hashes[2], hashes[1]]
    assert "among 2 commits" in repr(found)


def test_bad_input(tmp_path, options):
    hashes = write_history(tmp_path / "repository", [{"library.py": text} for text in (BREAKAGES[1], library())])
    for words, message in [
        (["--good", "main", "--bad", hashes[0]], "must be an ancestor"),
        (["--good", "v1", "--bad", "main"], "has no revision 'v1'"),
        (["--good", hashes[0], "--bad", "main", "--plugin", "missing.py"], "missing.py: no such plugin file"),
        (["--good", hashes[0], "--bad", "main", "--from-working-tree", options[0]], "must be a part of"),
        (["--good", hashes[0], "--bad", "main"], f"{hashes[0][:9]} cannot be tested: "),
    ]:
        assert message in run("bisect", *options, *words, expect=2).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_in_a_build_it_leaves_the_checkout_and_no_build(tmp_path, options, number):
    hashes = write_history(repository := tmp_path / "repository", [{"library.py": library()}] * 2)
    (repository / "library.py").write_text("edited")
    before, build = files_of(repository), f"touch {tmp_path}/begun; sleep 100"
    command = [*COMMAND, "bisect", *options, "--good", hashes[0], "--bad", "main", "--build", build]
    with subprocess.Popen(command, cwd=repository, env=os.environ | {"TMPDIR": str(tmp_path)}, process_group=0) as one:
        wait_until((tmp_path / "begun").exists)
        (os.kill if number == signal.SIGTERM else os.killpg)(one.pid, number)
    assert files_of(repository) == before and git(repository, "rev-parse", "HEAD") == hashes[1]
    assert not list((tmp_path / "cache").rglob("built"))
