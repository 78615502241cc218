"""Results that read at a glance."""

import pytest

import bakeoff
from bakeoff.harness.common import Status
from bakeoff.harness.report.page import write_report
from bakeoff.harness.report.show.render import render
from bakeoff.harness.report.show.selection import selected
from tests.helpers import ROOT, case, run
from tests.made_up import modelled, store, topk_cases

RUNS = ["topk-named", "topk-random", "sort-named", "matmul", "attention", "index-select-named"]


def stored(name):
    return bakeoff.load(ROOT / "results" / f"h100-{name}.db")


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("name", RUNS)
def test_it_fits_the_terminal(name, width):
    frame = stored(name)
    text = render(frame, "table", width=width, whole=len(frame) < 1000)
    assert max(map(len, text.splitlines())) <= width


@pytest.fixture
def frame(tmp_path):
    models = {"torch": lambda c: 90, "general": lambda c: 30, "narrow": lambda c: 1, "bad": lambda c: Status.WRONG}
    cases = [case("topk", [8, n], k=k) for n in (50, 900) for k in (1, 7)]
    supports = {"narrow": lambda c: c.k == 1 and c.n == 50}
    return bakeoff.load(store(tmp_path / "run.db", modelled(cases, models, supports)))


def test_geomeans_over_other_cases_are_not_ranked_and_declining_is_no_failure(frame):
    text = render(frame, "table", summary_only=True)
    order = [text.index(words) for words in ("\ngeneral  ", "\ntorch", "only some cases", "\nnarrow", "\nbad  ")]
    assert order == sorted(order) and "unsupported" not in text and "1/1" in text
    assert "general is fastest on 3 of 4 cases" in text and "bad failed." in text


@pytest.mark.parametrize(
    ("models", "advice"),
    [
        ({"mine": lambda c: 30}, "Use mine"),
        ({"mine": lambda c: 89}, "Keep torch"),
        ({"mine": lambda c: 1 if c.n == 50 else Status.WRONG, "slow": lambda c: 200}, "Keep torch"),
        ({"mine": lambda c: 10 if c.n == 50 else 360}, "up to 2.00x over mine alone"),
    ],
)
def test_it_recommends_one_variant_or_a_rule(models, advice, tmp_path):
    cases = [case("topk", [8, n], k=1) for n in (50, 900)]
    frame = bakeoff.load(store(tmp_path / "run.db", modelled(cases, {"torch": lambda c: 90} | models)))
    assert advice in render(frame, "table")


def test_a_failure_is_named_where_the_cases_are_left_out(tmp_path):
    models = {"torch": lambda c: 90, "bad": lambda c: Status.WRONG}
    text = render(bakeoff.load(store(tmp_path / "run.db", modelled(topk_cases(40), models))), "table")
    assert "bad: wrong on " in text and "rows are left out" in text and len(text.splitlines()) <= 24


@pytest.mark.parametrize("command", ["list", "show {run}", "fit {run} --out {table}"])
def test_a_command_fills_one_screen_unless_it_is_verbose(command, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    words = command.format(run=ROOT / "results" / "h100-sort-named.db", table=tmp_path / "table.json").split()
    brief, whole = run(*words).stdout, run(*words, "--verbose").stdout
    assert len(brief.splitlines()) <= 40 and len(whole) > 1.5 * len(brief)


def test_keys_that_never_vary_are_said_once(frame):
    text = render(frame, "table")
    assert text.count("float32") == text.count("sorted=true") == 1 and "8x900 k=7" in text


def test_rows_are_selected_by_variant_and_by_a_condition(frame):
    assert selected(frame, ["general"], "n > 100 and dtype == 'float32' and speedup > 2")["k"].tolist() == [1, 7]
    for variants, where, message in [
        (["generl"], None, "'general'"),
        ([], "m > 1", "unknown column"),
        ([], "n.real", "only"),
    ]:
        with pytest.raises(bakeoff.InvalidArgument, match=message):
            selected(frame, variants, where)


def test_a_long_run_is_summarised_unless_it_is_asked_for(monkeypatch):
    path = ROOT / "results" / "h100-topk-random.db"
    monkeypatch.setenv("COLUMNS", "80")
    lines = run("show", path).stdout.splitlines()
    assert len(lines) < 60 and max(map(len, lines)) <= 80 and "--verbose" in "".join(lines[-2:])
    assert "Cases of topk" in run("show", path, "--variant", "one_read", "--where", "k > 2000 and rows == 1").stdout


def test_a_report_of_60_settings_plots_every_size_that_varies(tmp_path):
    models = {"torch": lambda c: 1000}
    models |= {
        f"v[a={a},b={b}]": lambda c, a=a, b=b: 100 + (a - c.k % 10) ** 2 + b for a in range(10) for b in range(6)
    }
    frame = bakeoff.load(store(tmp_path / "run.db", modelled(topk_cases(40), models)))
    write_report(frame, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f'alt="{name}"' in page for name in ("winner map over k", "time against k", "roofline", "params of v"))
    assert page.index("is fastest on") < page.index("<table")
    assert len(bakeoff.plot.time_against_n(frame).axes[0].get_legend().get_texts()) <= 15
    cells = bakeoff.plot.params_map(frame).axes[0].images[0].get_array()
    assert cells.shape == (6, 10) and (cells[1:] > cells[:-1]).all()


def test_nothing_lies_far_above_the_roof():
    axes = bakeoff.plot.roofline(stored("matmul")).axes[0]
    (roof,) = axes.lines
    assert axes.get_ylabel() == "TFLOP/s" and 400 < max(roof.get_ydata()) < 1000
    assert max(y for dots in axes.collections for _, y in dots.get_offsets()) < 1.2 * max(roof.get_ydata())
