"""Figures, and the HTML page that holds them."""

import html
import json
import math
import re

import pytest

import bakeoff
from bakeoff.harness.common import Status
from bakeoff.harness.ops import Result
from bakeoff.harness.report.page import write_report
from bakeoff.harness.runs.specs import read_specs
from tests.helpers import ROOT, SIGNATURES, case, run
from tests.made_up import modelled, ok, store, topk_cases
from tests.test_runs import A, B, C

HOSTILE = "_<script>alert(1)</script>$\\frac$"


@pytest.fixture
def frame(tmp_path):
    results = [ok(one, "torch", 80.0) for one in (A, B, C)] + [ok(A, HOSTILE, 10.0), ok(B, HOSTILE, 320.0)]
    results += [ok(A, "other", 50.0), ok(B, "other", 50.0), Result(C, HOSTILE, "1", Status.CRASH, "<img src=x>")]
    return bakeoff.load(store(tmp_path / "run.db", results))


def points(figure):
    return {dots.get_label(): dots.get_offsets().tolist() for dots in figure.axes[0].collections}


def test_the_winner_map_has_each_cases_winner_and_marks_failures(frame):
    assert list(points(bakeoff.plot.winner_map(frame)).values()) == [[[10, 2]], [[20, 2]], [[30, 2]], [[30, 2]]]
    assert list(points(bakeoff.plot.winner_map(frame)))[1:] == ["other (1)", "torch (1)", "a variant failed (1)"]


def test_the_speedup_map_is_centred_on_one(frame):
    dots = bakeoff.plot.speedup_map(frame, HOSTILE).axes[0].collections[0]
    assert dots.get_array().tolist() == [8, 0.25] and dots.norm(1) == 0.5


def test_a_variant_keeps_its_colour_in_a_selection_and_in_another_run(frame, tmp_path):
    def colour(rows):
        dots = next(dots for dots in bakeoff.plot.winner_map(rows).axes[0].collections if "other" in dots.get_label())
        return dots.get_facecolor().tolist()

    alone = bakeoff.load(store(tmp_path / "alone.db", [ok(A, "other", 1.0)]))
    assert colour(frame) == colour(frame.query("variant == 'other'")) == colour(alone)


def test_environments_are_never_drawn_together(frame, tmp_path):
    both = bakeoff.load(tmp_path / "run.db", store(tmp_path / "b.db", [ok(A, "torch", 1.0)], hardware="Slide rule"))
    with pytest.raises(bakeoff.InvalidArgument, match="more than one environment"):
        bakeoff.plot.speedups(both)


def test_the_page_escapes_users_text_and_reproduces_a_failure(frame, tmp_path, write):
    write_report(frame, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<script>") == 1 and "<img src=x>" not in page and html.escape(HOSTILE) in page
    assert page.count('src="data:image/png') == page.count('src="') == 7
    order = [page.index(words) for words in ("crash on 1 of", "geomean vs torch", "<img", "<h3>Cliffs", "<h3>Cases")]
    assert order == sorted(order) and "0.25x" in page[order[3] : order[4]]
    spec = html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1])
    assert read_specs([write("case.toml", spec)], SIGNATURES) == [C]


def test_a_long_table_lays_out_its_first_rows_and_holds_the_rest_as_data(tmp_path):
    rows = bakeoff.load(
        store(tmp_path / "run.db", modelled(topk_cases(150), {"torch": lambda c: 9, HOSTILE: lambda c: 3}))
    )
    write_report(rows, tmp_path / "report.html", bakeoff.fit(rows))
    page = (tmp_path / "report.html").read_text()
    cases = page[page.index("<h3>Cases") : page.index("<h3>Environment")]
    further = json.loads(re.search(r'"application/json">(.*?)</script>', cases)[1])
    assert cases.count("<tr>") == 1 + 200 and len(further) == len(rows) - 200 and further[0][1] == HOSTILE
    assert page.count("<script>") == 1 and page.index("3.00x over torch") < page.index("geomean vs torch")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("results", "figures"),
    [
        ([], 0),
        ([ok(A, "torch", 1.0)], 7),
        ([Result(A, "mine", "1", Status.WRONG, "no")], 7),
        ([ok(case("topk", [0, 0], k=0), "mine", 1.0)], 7),
    ],
)
def test_a_sparse_run_gets_a_report(tmp_path, results, figures):
    write_report(bakeoff.load(store(tmp_path / "run.db", results)), tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<img") == figures


def test_the_command_reports_a_stored_run_and_overwrites_nothing_else(tmp_path, write):
    stored = ROOT / "results" / "h100-topk-named.db"
    run("report", stored, "--out", tmp_path / "report.html")
    assert "topk on NVIDIA H100" in (tmp_path / "report.html").read_text()
    assert "is not a report" in run("report", stored, "--out", write("notes.html", "mine"), expect=2).stderr
    assert (tmp_path / "notes.html").read_text() == "mine"


def test_a_tables_boundaries_and_regret_are_drawn(tmp_path):
    models = {"torch": lambda c: 1000, "short": lambda c: 100 if c.n <= 1024 else 4000}
    table = bakeoff.fit(bakeoff.load(store(tmp_path / "old.db", modelled(topk_cases(200), models))))
    cases = [case("topk", [8, n], k=2) for n in (64, 512, 4096, 65536)]
    models["short"] = lambda c: {64: 100, 512: 3000, 4096: 500}.get(c.n, Status.OOM)
    frame = bakeoff.load(store(tmp_path / "new.db", modelled(cases, models)))
    assert bakeoff.regrets(frame, table)["regret"].tolist() == [1, 3, 2, 1]
    bakeoff.save_table(table, path := str(tmp_path / "table.json"))
    assert points(bakeoff.plot.regret(frame, path)) == {
        "picks short (2)": [[25, 1], [100, 3]],
        "picks torch (2)": [[50, 1], [75, 2]],
    }
    upright, _ = (
        lines for lines in bakeoff.plot.winner_map(frame, path).axes[0].collections if hasattr(lines, "get_segments")
    )
    assert {round(math.log2(x)) for (x, _), _ in upright.get_segments()} == {10}
    write_report(frame, tmp_path / "report.html", table)
    assert 'alt="regret"' in (tmp_path / "report.html").read_text()
