"""The gate's statistics on made-up noise, its verdicts on stored runs, and a few real gates."""

import dataclasses
import math
import os
import random
import shlex
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import bakeoff
from bakeoff.cli import main
from bakeoff.harness.common import Status
from bakeoff.harness.common.text import change_text
from bakeoff.harness.gate.comparison import PASSED, Verdict
from bakeoff.harness.gate.evidence import Evidence
from bakeoff.harness.gate.revisions import Preparation
from bakeoff.harness.gate.sides import open_sides
from bakeoff.harness.gate.stored import StoredRun
from bakeoff.harness.gate.weighing import Weighing
from bakeoff.harness.ops import Result
from bakeoff.harness.runs.estimates import FAILING_RISK, PASSING_RISK
from bakeoff.harness.workers import Setup
from tests.helpers import COMMAND, ROOT, case, run, wait_until
from tests.histories import git
from tests.made_up import modelled, ok, store, topk_cases

LIMIT = math.log(1.1)


def decided(logs, cases=20):
    evidence = Evidence(LIMIT, cases)
    for log in logs:
        evidence.add(log)
        if not evidence.wants_more:
            break
    return evidence


def verdicts(ratio, deviation, *, count=300, most=16, cases=20, spoilt=0.05):
    """The share of each verdict, with a look after every replicate, and time up after `most`."""
    rng, found = random.Random(0), Counter()
    for _ in range(count):
        evidence = Evidence(LIMIT, cases)
        while evidence.wants_more:
            evidence.add(rng.gauss(math.log(ratio), deviation * (8 if rng.random() < spoilt else 1)))
            if len(evidence.logs) >= most:
                evidence.conclude()
        found[evidence.verdict] += 1 / count
    return found


@pytest.mark.parametrize("most", [4, 8, 40])
def test_both_risks_hold_at_the_threshold_however_often_it_looks(most):
    count = 1500
    found = verdicts(1.1, 0.02, count=count, most=most, cases=1, spoilt=0)
    for verdict, risk in {Verdict.SAME: PASSING_RISK, Verdict.REGRESSED: FAILING_RISK}.items():
        assert 0 < found[verdict] <= risk + 2 * math.sqrt(risk / count)


def test_the_risk_of_failing_is_shared_among_the_cases():
    assert verdicts(1.1, 0.02, count=1500, most=12)[Verdict.REGRESSED] <= 2.5 * FAILING_RISK / 20


def test_power_under_noise():
    assert verdicts(1, 0.03)[Verdict.SAME] >= 0.985 and not verdicts(1, 0.3)[Verdict.REGRESSED]
    assert verdicts(1.3, 0.03)[Verdict.REGRESSED] >= 0.975
    assert verdicts(0.6, 0.03)[Verdict.IMPROVED] >= 0.9


@pytest.mark.parametrize(
    ("quiet", "disturbed", "verdict"),
    [
        (None, 1, "undecided"),
        (None, 1.5, "undecided"),
        (None, 0.7, "undecided"),
        (None, 40, "regressed"),
        (None, 0.1, "improved"),
        (1, 1.5, "same"),
        (1.5, 1, "regressed"),
    ],
)
def test_disturbed_replicates_decide_only_what_noise_cannot_explain(quiet, disturbed, verdict):
    weighing = Weighing(LIMIT, 20)
    for at in range(24):
        is_noisy = quiet is None or at % 3 > 0
        weighing.add(math.log(disturbed if is_noisy else quiet), is_noisy=is_noisy)
    assert weighing.verdict == verdict


def test_a_large_change_is_written_as_a_multiple():
    texts = {40.21: "40x slower", 2.54: "2.5x slower", 1.5: "+50.0%", 0.9: "-10.0%", 0.1: "10x faster"}
    assert {ratio: change_text(ratio) for ratio in texts} == texts


def test_a_suspect_needs_a_confirming_rerun():
    slow, level = [0.30, 0.31, 0.29, 0.30], [0.0, 0.01, -0.01]
    assert decided(slow).verdict == decided(slow + level).verdict == Verdict.UNDECIDED
    assert decided(slow + slow[:3]).verdict == Verdict.REGRESSED


def test_more_cases_need_more_evidence():
    logs = [0.14, 0.17, 0.2, 0.23]
    assert decided(logs, cases=1).is_suspect and not decided(logs, cases=20).is_suspect


CASES = [case("sum", [2, n]) for n in range(1, 10)]


@pytest.fixture
def stored_gate(tmp_path, write):
    """Gates two lists of (variant, time or status or both), with an entry for each case."""

    def result(one, name, outcome):
        if isinstance(outcome, dict):
            return ok(one, name, **outcome)
        if isinstance(outcome, tuple):
            return dataclasses.replace(ok(one, name, outcome[1]), status=outcome[0])
        return Result(one, name, "1", outcome, "\x1b<why>") if isinstance(outcome, Status) else ok(one, name, outcome)

    def stored_gate(before, after, *options, hardware="Abacus", timer="wall"):
        paths = [tmp_path / f"{len(list(tmp_path.iterdir()))}{side}.db" for side in "ab"]
        for path, side, where in zip(paths, (before, after), ("Abacus", hardware), strict=True):
            results = [result(one, name, o) for name, own in side.items() for one, o in zip(CASES, own, strict=False)]
            store(path, results, hardware=where, timer=timer)
        spec = write("spec.toml", "\n".join(one.to_toml() for one in CASES))
        sides = ["--baseline", f"run:{paths[0]}", "--candidate", f"run:{paths[1]}"]
        return CliRunner().invoke(
            main, ["gate", spec, *sides, "--threshold", "10%", *map(str, options)], catch_exceptions=False
        )

    return stored_gate


def listed(output):
    """The verdict of each row, by its n."""
    rows = [line.split("  sum 2x") for line in output.splitlines() if "  sum 2x" in line]
    return [verdict.strip() for verdict, _ in sorted(rows, key=lambda row: row[1])]


@pytest.mark.parametrize(
    ("before", "after", "verdict", "code"),
    [
        (100, 101, "same", 0),
        (100, 50, "improved", 0),
        (100, 150, "regressed", 1),
        (100, 111, "undecided", 3),
        *((100, status, "broken", 1) for status in Status if status not in PASSED),
        (Status.UNSUPPORTED, Status.WRONG, "broken", 1),
        (Status.ERROR, Status.CRASH, "broken", 1),
        (Status.WRONG, Status.WRONG, "already failing", 0),
        (Status.CRASH, 100, "fixed", 0),
        (Status.UNSUPPORTED, 100, "new", 0),
        (Status.OOM, Status.OOM, "skipped", 0),
    ],
)
def test_one_case_decides_whatever_the_geomean(stored_gate, before, after, verdict, code):
    done = stored_gate({"mine": [before] + [100] * 8}, {"mine": [after] + [10] * 8})
    assert (listed(done.stdout), done.exit_code) == ([verdict] + ["improved"] * 8, code)


def test_a_gate_that_compared_nothing_or_only_some_does_not_pass(stored_gate):
    unsupported = {"mine": [Status.UNSUPPORTED] * 9}
    done = stored_gate(unsupported, unsupported, "--format", "junit")
    assert done.exit_code == 3 and "nothing was compared" in done.stdout
    assert stored_gate({"mine": [100] * 9}, {"mine": [100] * 8}).exit_code == 3
    assert stored_gate({"mine": [100] * 9, "gone": [100]}, {"mine": [100] * 9}).exit_code == 1


def test_a_machine_that_drifted_leaves_a_stored_gate_undecided(stored_gate):
    done = stored_gate({"torch": [100] * 9, "mine": [50] * 9}, {"torch": [130] * 9, "mine": [65] * 9}, "--variant=mine")
    assert set(listed(done.stdout)) == {"undecided"}


def test_other_hardware_is_refused_or_compared_as_ratios(stored_gate):
    before, after = {"torch": [100] * 9, "mine": [50] * 9}, {"torch": [400] * 9, "mine": [400] + [200] * 8}
    done = stored_gate(before, after, hardware="Slide rule")
    assert done.exit_code == 2 and "--relative" in done.stderr
    done = stored_gate(before, after, "--relative", "--variant", "mine", hardware="Slide rule")
    assert listed(done.stdout) == ["regressed"] + ["same"] * 8


def test_a_file_accepts_a_known_regression_and_no_more(stored_gate, write):
    entry = '[[accept]]\nvariant = "mine"\nshape = "2x{}"\ndtype = "fp32"\nup_to = 2\nreason = "buys *exactness*"\n'
    file = write("accept.toml", "".join(entry.format(n) for n in (1, 2, 3, 9)))
    done = stored_gate({"mine": [100] * 9}, {"mine": [150, 250, Status.WRONG, 150] + [100] * 5}, "--accept", file)
    assert listed(done.stdout)[:5] == ["accepted", "regressed", "broken", "regressed", "same"]
    assert "buys *exactness*" in done.stdout and "accept 4 matched no regression" in done.stdout
    assert stored_gate({"mine": [100] * 9}, {"mine": [150] + [100] * 8}, "--accept", file).exit_code == 0
    for text, message in [("variant = 'mine'", "needs a reason"), ("reason = 'x'\nshap = 1", "did you mean 'shape'")]:
        done = stored_gate({"mine": [1]}, {"mine": [1]}, "--accept", write("bad.toml", f"[[accept]]\n{text}"))
        assert done.exit_code == 2 and message in done.stderr


def test_an_inconclusive_check_is_no_pass_unless_it_is_accepted(stored_gate, write):
    unsure = Status.INCONCLUSIVE
    before = [100, 100, (unsure, 100), (unsure, 100), (unsure, 100), Status.WRONG, 100, 100, 100]
    after = [(unsure, 100), (unsure, 150), 100, Status.WRONG, Status.OOM, (unsure, 100), 100, 100, 100]
    done = stored_gate({"mine": before}, {"mine": after})
    assert listed(done.stdout)[:6] == ["inconclusive", "regressed", "same", "broken", "broken", "inconclusive"]
    assert done.stdout.count("zeros would pass") == 3

    sides = {"mine": [100] * 9}, {"mine": [(unsure, 100)] + [100] * 8}
    done = stored_gate(*sides, "--format", "junit")
    assert done.exit_code == 3 and ElementTree.fromstring(done.stdout_bytes)[0].get("errors") == "1"
    done = stored_gate(*sides, "--accept", write("accept.toml", '[[accept]]\nshape = "2x1"\nreason = "all zeros"'))
    assert done.exit_code == 0 and "zeros would pass too; all zeros" in done.stdout


def test_a_rise_in_host_time_is_reported_and_gated_on_request(stored_gate):
    before, after = (
        {"mine": [{"time_us": 100, "host_us": us}] + [{"time_us": 100, "host_us": 5}] * 8} for us in (20, 60)
    )
    done = stored_gate(before, after, timer="cold")
    assert done.exit_code == 0 and done.stdout.count("host time 3.0x slower") == 1 and "--host-time" in done.stdout
    done = stored_gate(before, after, "--host-time", "--threshold=20%", timer="cold")
    assert (listed(done.stdout), done.exit_code) == (["regressed"] + ["same"] * 8, 1)


def test_a_stored_run_knows_a_file_by_its_contents(tmp_path):
    cases = []
    for name, value in (("here", 1), ("moved", 1), ("changed", 2)):
        np.save(tmp_path / f"{name}.npy", np.full(4, value, np.float32))
        cases.append(case("sum", [4], values=f"file:{tmp_path}/{name}.npy"))
    stored = StoredRun(store(tmp_path / "run.db", [ok(cases[0], "mine", 5)]))
    assert [stored.row(one, "mine") is not None for one in cases] == [True, True, False]


def test_markdown_and_junit_keep_text_as_text(stored_gate, tmp_path):
    name, files = '<b>|"x"&', ["--markdown", tmp_path / "gate.md", "--junit", tmp_path / "gate.xml"]
    stored_gate({name: [100] * 9}, {name: [150, Status.CRASH, 111] + [100] * 6}, *files)
    markdown, suite = (tmp_path / "gate.md").read_text(), ElementTree.parse(tmp_path / "gate.xml").find("testsuite")
    assert markdown.startswith("## bakeoff gate failed") and "<b>" not in markdown and "6 unchanged" in markdown
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["9", "2", "1"]
    assert suite[0].get("classname") == f"sum.{name}" and "+50.0%" in suite[0][0].get("message")


# Sleeps of very different lengths, and a wide threshold, so that no verdict depends on the machine's speed.
PLUGIN = """
    import time, bakeoff
    from helper import SLOW, WRONG

    @bakeoff.variant("sum", supports=lambda case: case.n != {declined})
    def mine(x, dim):
        time.sleep(0.01 * (x.shape[dim] == SLOW))
        return x.sum(dim) + (x.shape[dim] == WRONG)
"""
REAL = ["--device", "cpu", "--threads", 1, "--threshold", "4.0", "--budget", 120]


def commit_all(folder):
    git(folder, "init", "-q"), git(folder, "add", "."), git(folder, "commit", "-qm", "First")
    return git(folder, "rev-parse", "HEAD")


def test_a_git_revision_against_the_working_tree_which_stays_as_it_is(tmp_path, write, tmp_path_factory):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    spec, plugin = write("spec.csv", "op,shape\n" + "".join(f"sum,2x{n}\n" for n in range(1, 6))), tmp_path / "mine.py"
    write("mine.py", PLUGIN.format(declined=0)), write("helper.py", "SLOW, WRONG = 0, 4")
    commit, page = commit_all(tmp_path), tmp_path_factory.mktemp("out") / "gate.md"
    write("mine.py", PLUGIN.format(declined=5)), write("helper.py", "SLOW, WRONG = 2, 3")
    before, options = files(), [spec, "--plugin", plugin, "--variant", "mine", *REAL]
    done = run("gate", *options, "--baseline", "git:HEAD", "--markdown", page, expect=1)
    assert listed(done.stdout) == ["same", "regressed", "broken", "fixed", "broken"]
    assert "replicate 7" in done.stderr and files() == before
    assert "has no revision" in run("gate", *options, "--baseline", "git:--help", expect=2).stderr

    markdown = page.read_text()
    assert f"| git:HEAD | {commit} | " in markdown and f"| {commit} with uncommitted changes | " in markdown
    assert markdown.count(f"numpy {np.__version__}") == 2 and "x slower" in markdown
    command = shlex.split(markdown.split("```sh\n")[1].split("\n```")[0])
    asked = main.commands["gate"].make_context("gate", command[2:]).params
    assert (asked["baseline"], asked["threshold"], asked["plugin"]) == (f"git:{commit}", 4, (str(plugin),))
    assert (asked["specs"], asked["variants"], asked["markdown"]) == ((str(spec),), ("mine",), None)


def test_a_hook_in_a_linked_worktree_gets_that_tree(tmp_path, monkeypatch):
    main_tree, linked = tmp_path / "main", tmp_path / "linked"
    (main_tree / "kernels").mkdir(parents=True)
    (main_tree / "kernels/mine.py").write_text("committed")
    commit = commit_all(main_tree)
    git(main_tree, "worktree", "add", "-q", linked)
    (linked / "kernels/mine.py").write_text("edited")
    monkeypatch.setenv("GIT_DIR", git(linked, "rev-parse", "--absolute-git-dir"))
    monkeypatch.setenv("GIT_INDEX_FILE", os.environ["GIT_DIR"] + "/index")
    with open_sides("git:HEAD", None, Setup(plugins=(str(linked / "kernels/mine.py"),)), Preparation(), print) as sides:
        assert [[Path(one).read_text() for one in side.setup.plugins] for side in sides] == [["committed"], ["edited"]]
        assert sides[0].commit == commit


def test_sigterm_leaves_no_temporary_folder(tmp_path, write, tmp_path_factory):
    plugin = write("mine.py", f"import time\nopen({str(tmp_path / 'begun')!r}, 'w').close()\ntime.sleep(100)")
    spec, scratch = write("spec.csv", "op,shape\nsum,2"), tmp_path_factory.mktemp("scratch")
    commit_all(tmp_path)
    command = [*COMMAND, "gate", spec, "--plugin", plugin, "--baseline", "git:HEAD", "--device", "cpu"]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(scratch)}) as gate:
        wait_until((tmp_path / "begun").exists)
        assert list(scratch.glob("tmp*"))
        gate.terminate()
    assert gate.returncode == 128 + signal.SIGTERM and not list(scratch.glob("tmp*"))


# Each n of sum is a story of its own.
FAULTS = """
    import os, pathlib, signal, time, torch, bakeoff

    KILLED = pathlib.Path(__file__).with_name("killed")

    @bakeoff.variant("sum")
    def old(x, dim):
        if x.shape[dim] == 1 and not KILLED.exists():
            KILLED.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.nan_to_num(x.sum(dim)) if x.shape[dim] == 9 else x.sum(dim)

    @bakeoff.variant("sum")
    def new(x, dim):
        if x.shape[dim] == 1:
            time.sleep(0.01)
        return torch.nan_to_num(x.sum(dim)) if x.shape[dim] > 7 else x.sum(dim)

    @bakeoff.variant("topk", name="old")
    def whole(x, k, dim, largest, sorted):
        return torch.topk(x, k, dim, largest, sorted)

    @bakeoff.variant("topk", name="new")
    def pairs(x, k, dim, largest, sorted):
        return torch.topk(x[..., : x.shape[-1] // 2 * 2], k, dim, largest, sorted)

    @bakeoff.reference(inputs={"x": "rows d"})
    def softened(x):
        return x.softmax(-1)

    bakeoff.variant("softened", name="old")(lambda x: x.softmax(-1))
    bakeoff.variant("softened", name="new")(lambda x: x.exp() / x.exp().sum(-1, keepdim=True))
"""


def test_a_killed_baseline_is_rerun_and_hard_values_are_tried(write):
    spec = "op,shape,k,rows,d\nsum,2x1\nsum,2x8\nsum,2x9\ntopk,1x4097,4\nsoftened,,,3,50"
    options = [write("spec.csv", spec), "--plugin", write("faults.py", FAULTS), "--baseline=old", "--candidate=new"]
    done = run("gate", *options, *REAL, expect=1)
    assert listed(done.stdout) == ["regressed", "broken", "same"]
    assert "the baseline was rerun after crash" in done.stdout and done.stdout.count("both sides fail with") == 1
    broken = [line for line in done.stdout.splitlines() if line.startswith("broken")]
    assert any("topk 1x4097" in line and "with values=" in line for line in broken)
    assert any("softened" in line and "with values=normal*100, was ok, is wrong" in line for line in broken)


def test_two_tables_are_compared_by_what_they_pick(tmp_path, write):
    plugin = "import bakeoff, torch\nbakeoff.variant('topk', name='off')(lambda x, k, *_: torch.topk(-x, k))"
    for name, reach in (("old", 0), ("new", 1024)):
        models = {"torch": lambda c: 100, "off": lambda c, reach=reach: 1 if c.n <= reach else 999}
        table = bakeoff.fit(bakeoff.load(store(tmp_path / f"{name}.db", modelled(topk_cases(60), models))))
        bakeoff.save_table(table, tmp_path / f"{name}.json")
    sides = ["--baseline", f"table:{tmp_path}/old.json", "--candidate", f"table:{tmp_path}/new.json"]
    spec = write("spec.csv", "op,shape,k\ntopk,2x99,3")
    assert "torch -> off" in run("gate", spec, *sides, "--plugin", write("off.py", plugin), *REAL, expect=1).stdout


def test_another_python_runs_its_side(tmp_path, write):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nOTHER=1 exec "{sys.executable}" "$@"')
    python.chmod(0o755)
    plugin = "import os, bakeoff\nbakeoff.variant('sum', name='mine')(lambda x, d: x.sum(d) + ('OTHER' in os.environ))"
    options = [write("spec.csv", "op,shape\nsum,2x1"), "--plugin", write("mine.py", plugin), "--variant", "mine", *REAL]
    done = run("gate", *options, "--baseline", f"python:{python}", expect=3)
    assert listed(done.stdout) == ["fixed"] and "nothing was compared" in done.stdout
