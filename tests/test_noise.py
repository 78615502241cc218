"""No win, speed-up or rule comes from a noisy time, and what was not measured is said."""

import dataclasses
import itertools
import random
import re
import shutil

import pytest
from click.testing import CliRunner

import bakeoff
from bakeoff.cli import main
from bakeoff.harness.dispatch.fitting.summary import summary
from bakeoff.harness.dispatch.tables import Leaf, Table
from bakeoff.harness.report.show.render import render
from bakeoff.harness.report.show.summary import summarise
from bakeoff.harness.runs.file import open_run
from tests.helpers import ROOT, case, run
from tests.made_up import ok, store, topk_cases

ONE = case("topk", [2, 10], k=1)
BUSY = {"noisy": True, "disturbance": "other programs used 1.9 of 2 cores"}


def wide(time_us, factor):
    return {"low_us": time_us / factor, "high_us": time_us * factor}


@pytest.mark.parametrize(
    ("of_torch", "of_mine", "wins", "has_speedup"),
    [
        ({}, {}, 1, True),
        ({}, wide(5, 26), 0, False),
        ({}, BUSY, 0, False),
        (BUSY, {}, 0, False),
        (wide(100, 26), {}, 0, False),
        (wide(100, 2), {}, 1, False),  # imprecise, but surely slower
    ],
)
def test_a_noisy_time_gives_no_win_and_no_speedup(tmp_path, of_torch, of_mine, wins, has_speedup):
    frame = bakeoff.load(store(tmp_path / "run.db", [ok(ONE, "torch", 100, **of_torch), ok(ONE, "mine", 5, **of_mine)]))
    assert summarise(frame).set_index("variant")["wins"].to_dict() == {"mine": wins, "torch": 0}
    shown = render(frame, "table")
    assert ("20.00x" in shown, "--retake-noisy" in shown) == (has_speedup, not has_speedup)
    assert ("The machine was busy (other programs used 1.9" in shown) == (BUSY in (of_torch, of_mine))
    labels = bakeoff.plot.winner_map(frame).axes[0].get_legend_handles_labels()[1]
    assert labels == ["mine (1)" if wins else "too noisy to tell (1)"]
    assert len(bakeoff.plot.speedup_map(frame).axes[0].collections[0].get_offsets()) == has_speedup


@pytest.mark.parametrize(("noisy", "picked"), [(None, "mine"), ("torch", "torch"), ("mine", "torch")])
def test_a_fit_takes_no_rule_and_no_regret_from_noisy_times(tmp_path, noisy, picked):
    times = {"torch": 1000, "mine": 50}
    rows = [ok(one, name, times[name], **(BUSY if name == noisy else {})) for one in topk_cases(20) for name in times]
    table = bakeoff.fit(bakeoff.load(store(tmp_path / "run.db", rows)))
    assert [leaf.variant for _, leaf in table.trees[0].rules()] == [picked]
    said = summary(table)
    assert ("The machine was busy" in said, "Regret" in said) == (bool(noisy), not noisy)


@pytest.mark.parametrize("of_mine", [{}, BUSY])
def test_a_gap_that_noise_cannot_explain_decides(tmp_path, of_mine):
    slow, quick = {"low_us": 11_600, "high_us": 35_200} | BUSY, {"low_us": 119, "high_us": 170} | of_mine
    rows = [row for one in topk_cases(20) for row in (ok(one, "torch", 2e4, **slow), ok(one, "mine", 140, **quick))]
    frame = bakeoff.load(store(tmp_path / "run.db", rows))
    table = bakeoff.fit(frame)
    assert [leaf.variant for leaf in table.trees[0].leaves] == ["mine"] and "over torch" not in summary(table)
    assert summarise(frame).set_index("variant")["wins"].to_dict() == {"mine": 20, "torch": 0}


def test_a_quantity_has_one_value_in_the_terminal_the_report_and_the_plots(tmp_path):
    draw, rows = random.Random(0), []
    for one in (one.replace(calls=draw.randint(1, 9)) for one in topk_cases(60)):
        times = {"torch": 100, "mine": draw.choice([2, 30, 80, 130]), "left_out": 90}
        rows += [ok(one, name, us, **(BUSY if draw.random() < 0.15 else {})) for name, us in times.items()]
    frame = bakeoff.load(store(tmp_path / "run.db", rows))
    table = bakeoff.fit(frame, variants=["mine"], leaves=4)
    (fitted,) = re.findall(r"\d+ fitted cases: (.*?worst [\d.]+)", summary(table))
    assert fitted in bakeoff.plot.regret(frame, table).axes[0].get_title() and "geomean 1.000" not in fitted
    shown = render(frame, "table", summary_only=True)
    (headline,) = re.findall(r"mine is fastest .* ([\d.]+x) as fast", shown)
    assert re.search(rf"^mine +{headline}", shown, re.MULTILINE)


@pytest.mark.parametrize("worst", [1.05, 2, 9, 20, 176, 30_000])
def test_the_labels_of_a_regret_do_not_overlap(tmp_path, worst):
    cases = topk_cases(5)
    rows = [row for at, one in enumerate(cases) for row in (ok(one, "torch", worst ** (at / 4)), ok(one, "mine", 1))]
    frame = bakeoff.load(store(tmp_path / "run.db", rows))
    tree = bakeoff.fit(frame).trees[0]
    figure = bakeoff.plot.regret(frame, Table([dataclasses.replace(tree, root=Leaf("torch"))]))
    figure.draw_without_rendering()
    axes = figure.axes[0]
    labels = (label for label in axes.get_yticklabels(which="both") if label.get_text())
    boxes = [label.get_window_extent() for label in labels if 0.99 <= label.get_position()[1] <= axes.get_ylim()[1]]
    assert len(boxes) >= 3 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_report_says_that_the_machine_was_busy(tmp_path):
    path = store(tmp_path / "run.db", [ok(ONE, "torch", 100), ok(ONE, "mine", 900, **BUSY)])
    assert CliRunner().invoke(main, ["report", str(path), "--out", str(tmp_path / "a.html")]).exit_code == 0
    page = (tmp_path / "a.html").read_text()
    assert "The machine was busy" in page and "slower than torch</h3>\n<p>None." in page


def test_noisy_cases_are_retaken_on_request_and_seeds_are_added(tmp_path, write):
    out = tmp_path / "run.db"
    sweep = ["sweep", write("a.csv", "op,shape\nsum,2x3\nsum,2x4"), "--out", out, "--device=cpu", "--variant=torch"]
    run(*sweep)
    with open_run(out, create=True) as connection, connection:
        connection.execute("UPDATE results SET noisy = id = 1, time_us = 1e9, low_us = 1e9, high_us = 1e9")
    assert "1 cases have a noisy time" in run(*sweep).stderr
    run(*sweep, "--retake-noisy")
    assert (bakeoff.load(out).set_index("n")["time_us"] == 1e9).to_dict() == {3: False, 4: True}

    run(*sweep, "--seeds", 5, "--seed", 0)
    frame = bakeoff.load(out)
    assert frame["seeds"].tolist() == [5, 5] and frame["slowest_seed"].isin(range(5)).all()
    assert "slowest us" in render(frame, "table") and "torch: the slowest of 5 seeds" in render(frame, "table")


def test_a_tune_that_misses_cases_says_so_and_claims_no_regret(tmp_path, write):
    spec = write("a.csv", "op,shape\n" + "".join(f"sum,2x{5**power}\n" for power in range(6)))
    said = run("tune", spec, "--budget", 0.001, "--out", tmp_path / "t.json", "--device=cpu", "--variant=torch").stdout
    assert "left 5 of the spec's 6 cases unmeasured." in said and "lie outside" in said
    assert "unmeasured cases: sum 2x" in run("export", tmp_path / "t.json").stdout
    assert "Regret" not in said and "always" not in said
    assert bakeoff.load_table(tmp_path / "t.json").trees[0].quality["fitted"] is None


def test_a_run_of_format_4_opens_whole(tmp_path):
    """Never regenerate the fixture: every later version must read this very file."""
    frame = bakeoff.load(shutil.copy(ROOT / "tests" / "fixtures" / "run-format-4.db", tmp_path))
    assert frame[["noisy", "noisy_baseline", "disturbance"]].to_numpy().tolist() == [
        [True, True, BUSY["disturbance"]],
        [False, True, ""],
    ]
    assert frame.loc[1, ["clock_mhz", "seeds", "slowest_seed", "slowest_us"]].tolist() == [1980, 20, 11, 40]
