"""Change points in made-up series, the trees of revisions, and a real history."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest

import bakeoff
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.gate.history import line_of
from bakeoff.harness.gate.revisions import Checkouts, Preparation
from bakeoff.harness.runs.change_points import changes
from bakeoff.harness.workers import Setup, Worker
from tests.helpers import ROOT, run, shown
from tests.histories import BREAKAGES, PLUGIN, git, library, write_history

COMMITS = np.arange(64)
DRIFT = math.log(1.02) * np.clip(COMMITS - 20, 0, 10)


def found_in(truth, deviation, *, claimed=None, count=200):
    """The change points of many noisy copies. `claimed` is the error that the points give for themselves."""
    rng, limit = np.random.default_rng(0), math.log(1.05)
    errors = (claimed or deviation) * np.sqrt(rng.chisquare(5, (count, len(truth))) / 5)
    return [changes(rng.normal(truth, deviation), own, 5 * len(truth), limit, 1) for own in errors]


@pytest.mark.parametrize(("deviation", "claimed"), [(0.005, None), (0.03, None), (0.2, None), (0.05, 0.005)])
def test_a_flat_history_has_no_change_point(deviation, claimed):
    assert sum(map(bool, found_in(COMMITS * 0.0, deviation, claimed=claimed))) <= 2


@pytest.mark.parametrize("deviation", [0.003, 0.01, 0.03])
@pytest.mark.parametrize("part", [slice(None), slice(20, 31)])
def test_a_drift_is_one_change_over_several_commits(deviation, part):
    found = found_in(DRIFT[part], deviation)
    single = [own[0] for own in found if len(own) == 1]
    assert len(single) >= (190 if deviation < 0.03 or part.start is None else 140)
    assert np.median([one.after - one.before for one in single]) >= 5
    assert 0.75 < np.median([one.size.mean for one in single]) / DRIFT[-1] < 1.05


def test_steps_are_placed_at_their_commits_even_side_by_side():
    truth = 0.26 * (COMMITS >= 10) + 0.26 * (COMMITS >= 12) - 0.4 * (COMMITS == 40)
    places = [[(one.before, one.after) for one in own] for own in found_in(truth, 0.01)]
    assert places.count([(9, 10), (11, 12), (39, 40), (40, 41)]) >= 195


def test_a_change_below_the_threshold_is_none():
    assert not any(found_in(0.04 * (COMMITS >= 30), 0.003))


def test_the_line_follows_first_parents_and_has_both_ends(tmp_path):
    hashes = write_history(tmp_path, [{"n": at} for at in range(6)], [[], [0], [1], [1], [2, 3], [4]])

    def numbers(revisions):
        return {hashes.index(commit.hash): position for commit, position in line_of(tmp_path, revisions).items()}

    assert numbers(f"{hashes[1]}..main") == numbers(f"{hashes[3]}..") == {1: 1, 2: 2, 4: 3, 5: 4}
    assert numbers("main") == {5: 4}
    for revisions, message in {"main..main~2": "older one comes first", "main~2...main": "is A..B"}.items():
        with pytest.raises(InvalidArgument, match=message):
            numbers(revisions)


def tree_of(setup):
    tree = Path(setup.import_path[0])
    return {str(path.relative_to(tree)): path.read_text().strip() for path in tree.rglob("*") if path.is_file()}


def test_what_a_revision_gets_from_elsewhere(tmp_path):
    trees = [{"lib.py": 0}, {"lib.py": 1, "old.py": "first", "bench/a.py": 1}, {"lib.py": 2, "old.py": "second"}]
    hashes = write_history(tmp_path, trees)
    (tmp_path / "bench").mkdir()
    for name in ("new.py", "bench/a.py", "bench/built.so", "lib.py"):
        (tmp_path / name).write_text("today")
    (tmp_path / ".git/info/exclude").write_text("*.so")
    setup = Setup(plugins=(str(tmp_path / "old.py"), str(tmp_path / "new.py")))
    with Checkouts(setup, Preparation(None, (tmp_path / "bench",)), print) as checkouts:
        expected = {"lib.py": "0", "old.py": "first", "new.py": "today", "bench/a.py": "today"}
        assert tree_of(checkouts.at(hashes[0], adds_plugins=True)) == expected
        assert tree_of(checkouts.at(hashes[1])) == {"lib.py": "1", "old.py": "first", "bench/a.py": "today"}


def test_a_link_in_a_revision_leads_nothing_out_of_its_tree(tmp_path):
    write_history(root := tmp_path / "repository", [{"mine.py": 0}])
    (outside := tmp_path / "outside").mkdir()
    (root / "bench").symlink_to(outside)
    git(root, "add", "."), git(root, "commit", "-qm", "Link")
    (root / "bench").unlink(), (root / "bench").mkdir(), (root / "bench/a.py").write_text("today")
    with Checkouts(Setup(plugins=(str(root / "mine.py"),)), Preparation(None, (root / "bench",)), print) as checkouts:
        assert tree_of(checkouts.at(git(root, "rev-parse", "HEAD")))["bench/a.py"] == "today"
    assert not list(outside.iterdir())


def test_a_revision_has_its_own_commit_of_a_submodule(tmp_path):
    write_history(root := tmp_path / "outer", [{"mine.py": 0}])
    inner = write_history(root / "inner", [{"a.h": "old"}, {"a.h": "new"}])
    git(root, "update-index", "--add", "--cacheinfo", f"160000,{inner[0]},inner"), git(root, "commit", "-qm", "Inner")
    with Checkouts(Setup(plugins=(str(root / "mine.py"),)), Preparation(), print) as checkouts:
        assert tree_of(checkouts.at(git(root, "rev-parse", "HEAD")))["inner/a.h"] == "old"


def test_a_revision_may_replace_a_module_that_the_fork_server_imports(tmp_path, write):
    original = Path(sys.modules["lazy_loader"].__file__).read_text()
    write("lazy_loader.py", original + "\nIS_THE_REVISIONS = True")
    plugin = write("mine.py", "from lazy_loader import IS_THE_REVISIONS\n" + PLUGIN.replace("import library", ""))
    with Worker(Setup("cpu", (plugin,), import_path=(str(tmp_path),))) as worker:
        assert "mine" in [variant.name for variant in worker.catalogue().variants]


@pytest.fixture
def options(tmp_path, write, monkeypatch):
    """The plugin and the spec were written today, and no commit has them."""
    monkeypatch.setattr("tests.helpers.ROOT", tmp_path)
    spec, plugin = write("spec.csv", "op,shape\nsum,2x5\nsum,2x6"), write("plugin.py", PLUGIN)
    return [spec, "--plugin", plugin, "--device", "cpu", "--threads", "1"]


def test_a_revision_never_gets_the_working_trees_library(tmp_path, write, options):
    write_history(tmp_path, [{"plugin.py": f"import sys\nsys.path.append({str(tmp_path)!r})\n{PLUGIN}"}])
    write("library.py", library())
    assert "library.py from the working tree" in run("gate", *options, "--baseline=git:main", expect=2).stderr


def test_a_history_resumes_and_grows(tmp_path, options):
    fast, slow, wrong = library(base=2), library(100, base=2), library(100, offset=1, base=2)
    hashes = write_history(tmp_path, [{"library.py": one} for one in (fast, BREAKAGES[0], fast, slow, slow, wrong)])
    out = tmp_path / "history.db"

    def history(revisions, expect):
        words = ["--revisions", revisions, "--out", out, "--replicates=4", "--threshold=1.0", "--fail-if-worse"]
        done = run("history", *options, *words, expect=expect)
        return [hashes.index(one) for line in done.stderr.splitlines() for one in hashes if f": {one[:9]} (" in line]

    assert history(f"{hashes[0]}..{hashes[4]}", expect=1) == [0, 4, 2, 3, 1]  # the ends, and then toward the change
    assert history(f"{hashes[0]}..{hashes[4]}", expect=0) == []
    assert history("main", expect=1) == [5]

    rows = bakeoff.load(out).query("n == 5")
    assert rows["commit"].tolist() == [hashes[0], *hashes[2:]] and set(rows["baseline_commit"]) == {hashes[0]}
    assert rows["status"].tolist() == ["ok"] * 4 + ["wrong"] and (rows["ratio"] > 4).tolist() == [0, 0, 1, 1, 0]
    text = run("show", out, "--format=markdown").stdout
    assert text.count("slower (") == text.count(f"| {hashes[3][:9]} | ") == 1
    assert f"| {hashes[5][:9]} | turned wrong | mine | 2x5 and 1 more |" in text
    assert f"Stepped over {hashes[1][:9]}" in text
    assert "slower (" not in run("show", out, "--where", "n == 6").stdout
    assert {row["commit"] for row in shown(out)} == set(hashes) - {hashes[1]}
    assert "turned wrong" in bakeoff.report(out, out=tmp_path / "report.html").read_text()
    assert "holds a history" in run("sweep", *options, "--variant=mine", "--out", out, expect=2).stderr
    assert "holds a history" in run("fit", out, "--out", tmp_path / "table.json", expect=2).stderr


def test_a_sweep_records_its_commit(tmp_path, options):
    hashes = write_history(tmp_path, [{"library.py": library(base=1), "plugin.py": PLUGIN, "n": n} for n in (0, 1)])
    words = [*options, "--variant=mine", "--no-probe", "--set", "shape=2x5", "--out"]
    run("sweep", *words, tmp_path / "new.db")
    git(tmp_path, "checkout", "-q", hashes[0]), (tmp_path / "n").write_text("edited")
    run("sweep", *words, tmp_path / "old.db")
    found = [
        [row[key] for key in ("commit", "dirty")] for name in ("old.db", "new.db") for row in shown(tmp_path / name)
    ]
    assert found == [[hashes[0], True], [hashes[1], False]]
    assert shown(tmp_path / "old.db")[0]["commit_date"].startswith("2023-11-14T22:13:20")
    assert f"replace the results at {hashes[0][:9]}" in run("show", tmp_path / "old.db", tmp_path / "new.db").stdout


def test_a_run_of_format_9_opens_whole():
    """Never regenerate the fixture: every later version must read this very file."""
    path = ROOT / "tests/fixtures/run-format-9.db"
    rows = bakeoff.load(path)
    assert len(rows) == 46 and rows["commit"].nunique() == 23 and len(rows.attrs["stepped_over"]) == 1
    text = run("show", path, "--format=markdown").stdout
    assert "| 5ad61e227..481558ad4 | +2" in text and "| c25a247f5 | +" in text and "| 03bad98aa | turned wrong" in text
    assert len(bakeoff.plot.trend(rows).axes) == 2


OP = """
import bakeoff

@bakeoff.reference(inputs={{"x": "n"}}, args={args})
def doubled(x{parameter}):
    return 2 * x
"""


def test_a_case_outlives_an_argument_that_was_added_later(tmp_path, write):
    old, new = OP.format(args={}, parameter=""), OP.format(args={"ratio": 0.25}, parameter=", ratio")
    write_history(tmp_path, [{"ops.py": old}, {"ops.py": new}])
    words = [write("spec.csv", "op,n\ndoubled,4"), "--plugin", tmp_path / "ops.py", "--device=cpu", "--replicates=2"]
    words += ["--revisions=main~..main", "--out", out := tmp_path / "history.db"]
    assert "2 commits left" in run("history", *words, "--budget=0.01", expect=3).stderr
    assert "no results" in run("show", out).stdout
    run("history", *words)
    rows = shown(out)
    assert [(row["status"], row["case.ratio"]) for row in rows] == [("ok", 0.25)] * 2 and rows[0]["ratio"] == 1
