"""Runs of ops with named sizes: their columns, their text and their figures."""

import csv
import dataclasses
import html
import io
import json
import math
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bakeoff
from bakeoff.harness.common import DType, Status
from bakeoff.harness.ops import Arg, Case, Result, Signature
from bakeoff.harness.ops.keys import Size, TensorSpec
from bakeoff.harness.report.page import write_report
from bakeoff.harness.report.show.progress import SweepBar
from bakeoff.harness.report.show.render import render
from bakeoff.harness.report.show.summary import summarise
from bakeoff.harness.runs.file import open_run
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.runs.writer import RunWriter
from tests.helpers import ROOT, case
from tests.made_up import ENVIRONMENT, ok
from tests.test_report import points

FIXTURES = ROOT / "tests" / "fixtures"


def declare(name, inputs, where=(), **args):
    specs = tuple(TensorSpec(tensor, tuple(axes.split())) for tensor, axes in inputs.items())
    sizes = tuple(map(Size, dict.fromkeys(axis for spec in specs for axis in spec.axes)))
    args = tuple(Arg(key, (value,), any_value=True) for key, value in args.items())
    call = tuple((key, key) for key in (*inputs, *(arg.name for arg in args)))
    return Signature(name=name, args=args, dtypes=(DType.FLOAT32,), inputs=specs, sizes=sizes, where=where, call=call)


MATMUL = declare("matmul", {"a": "m k", "b": "k n"}, ("k % 8 == 0",), alpha=1.0)
SMALL, LARGE, VAGUE = (MATMUL.case({"m": m, "k": k, "n": 32}) for m, k in ((4, 16), (64, 256), (64, 4096)))


def store(path, results, op=MATMUL):
    limits = {(result.case.op, result.variant, "1", "True", "") for result in results}
    with open_run(path, create=True) as connection:
        run = RunWriter(connection, ENVIRONMENT, lambda: {"bytes_per_us": 1e4, "launch_us": 0})
        run.describe([op], limits)
        run.add(*results)
    return path


def judged(case, variant, time_us, error_ulps=0.5, **figures):
    work = {"flops": 8_000_000, "bytes_moved": 40_000, "unjudged": 0.0}
    return ok(case, variant, time_us, error_ulps=error_ulps, **work | figures)


def inconclusive(result):
    return dataclasses.replace(result, status=Status.INCONCLUSIVE, message="zeros would pass")


RESULTS = [
    *(judged(one, "torch", 8.0) for one in (SMALL, LARGE, VAGUE)),
    judged(SMALL, "quick", 16.0, 900.0, precision="tf32", unjudged=0.25),
    judged(LARGE, "quick", 2.0, 1500.0, precision="tf32"),
    inconclusive(judged(VAGUE, "quick", 1.0, 9000.0, precision="tf32")),
    *(Result(one, "broken", "1", Status.WRONG, "no") for one in (LARGE, SMALL)),
]


@pytest.fixture
def frame(tmp_path):
    return bakeoff.load(store(tmp_path / "run.db", RESULTS))


def test_a_run_of_format_2_opens_whole_and_resumes(tmp_path):
    """Never regenerate the fixture: every later version must read this very file."""
    path = Path(shutil.copy(FIXTURES / "run-format-2.db", tmp_path))
    stored = path.read_bytes()
    path.chmod(0o444)
    before = bakeoff.load(path)
    assert path.read_bytes() == stored and before.attrs["limits"][1, "topk", "mine", "1"][0] == "n <= 64"
    assert before["calls"].tolist() == [1, 1, 3] and before.loc[0, "host_us"] == 4
    assert before.loc[1, ["speedup", "gb_per_s"]].tolist() == [8, 2]
    assert before[["error_ulps", "unjudged", "precision", "tflop_per_s"]].isna().all(axis=None)
    path.chmod(0o644)
    with open_run(path, create=True) as connection:
        run = RunWriter(connection, ENVIRONMENT, lambda: pytest.fail("the floor is stored"))
        assert len(run.finished()) == 3
        run.add(ok(case("topk", [2, 30], k=1), "torch", 5.0, bytes_moved=15_000))
    after = bakeoff.load(path)
    assert after[:3].equals(before) and after.loc[3, "gb_per_s"] == 3


def test_a_run_of_format_3_opens_whole():
    """Never regenerate the fixture: every later version must read this very file."""
    frame = bakeoff.load(FIXTURES / "run-format-3.db")
    assert list(frame)[:7] == ["op", "variant", "m", "k", "n", "alpha", "dtype"] and "shape" not in frame
    figures = ["variant", "m", "k", "n", "speedup", "error_ulps", "unjudged", "precision", "gb_per_s", "tflop_per_s"]
    assert frame.loc[1, figures].tolist() == ["quick", 4, 16, 32, 0.5, 900, 0.25, "tf32", 2.5, 0.5]
    stored = Signature.from_data(frame.attrs["ops"]["matmul"])
    assert stored == MATMUL


def test_ops_of_both_kinds_share_a_run(tmp_path):
    old = ok(case("topk", [2, 10], k=1), "torch", 1.0)
    frame = bakeoff.load(store(tmp_path / "run.db", [old, RESULTS[0]]))
    first, second = json.loads(render(frame, "json"))
    keys = ["shape", "dim", "rows", "n", "k", "largest", "m", "alpha"]
    assert json.dumps([first[key] for key in keys]) == '["2x10", 1, 2, 10, 1, true, null, null]'
    assert json.dumps([second[key] for key in keys]) == "[null, null, null, 32, 16, null, 4, 1.0]"
    assert frame.columns.is_unique and frame.query("n == 32")["op"].tolist() == ["matmul"]
    write_report(frame, tmp_path / "report.html")


def test_a_name_that_is_also_a_column_is_kept_beside_it(tmp_path):
    op = declare("odd", {"x": "timer flops dim"}, speedup="mine", precision=3, eps=1e-12)
    odd = op.case({"timer": 5, "flops": 6, "dim": 7})
    frame = bakeoff.load(store(tmp_path / "run.db", [judged(odd, "torch", 8.0, precision="tf32")], op))
    expected = {"timer": "wall", "case.timer": 5, "speedup": 1.0, "case.speedup": "mine", "flops": 6, "dim": 7}
    expected |= {"precision": "tf32", "case.precision": 3, "eps": 1e-12, "tflop_per_s": 1.0}
    assert expected.items() <= json.loads(render(frame, "json"))[0].items()
    assert {key: str(value) for key, value in expected.items()}.items() <= next(
        csv.DictReader(io.StringIO(render(frame, "csv")))
    ).items()
    assert bakeoff.plot.winner_map(frame, x="timer").axes[0].collections[0].get_offsets().tolist() == [[5, 7]]


def test_an_op_along_a_dim_keeps_its_argument_called_precision(tmp_path):
    old = Case.from_data(case("sum", [2, 3]).to_data() | {"op": "mine", "precision": "high"})
    frame = bakeoff.load(store(tmp_path / "run.db", [ok(old, "torch", 1.0), RESULTS[3]]))
    assert (frame.loc[0, "case.precision"], frame.loc[1, "precision"]) == ("high", "tf32")


def test_an_inconclusive_row_keeps_its_time_but_wins_nothing(frame, tmp_path):
    row = frame.query("status == 'inconclusive'").iloc[0]
    assert row["time_us"] == 1 and math.isnan(row["speedup"])
    summary = summarise(frame).set_index("variant")
    assert summary.loc["quick", ["wins", "failures", "not_ok", "error_ulps"]].tolist() == [1, 0, "1 inconclusive", 1500]
    assert summary.loc["torch", "wins"] == 2
    rows = [inconclusive(judged(SMALL, "torch", 8.0)), judged(SMALL, "exact", 1.0)]
    assert bakeoff.load(store(tmp_path / "other.db", rows))["speedup"].isna().all()


def test_progress_tells_of_an_ops_first_inconclusive_result(capsys):
    bar = SweepBar()
    for result in (RESULTS[0], RESULTS[5], RESULTS[5]):
        bar.recorded(result)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("inconclusive: quick on matmul m=64 k=4096 n=32")


def test_the_text_has_error_precision_and_rates_beside_speed(frame):
    def rows(text):
        header, _, *lines = ([cell.strip() for cell in line.split("|")] for line in text.splitlines())
        return [dict(zip(header, line, strict=True)) for line in lines]

    ranked, summary, cases = (rows(part) for part in render(frame, "markdown").split("\n\n") if part.startswith("|"))
    best = {"worst error ulps": "1,500", "precision": "tf32", "best GB/s": "20", "best TFLOP/s": "4"}
    assert best.items() <= summary[0].items() and "precision" not in ranked[0]
    assert {"vs torch": "0.50x", "error ulps": "900", "GB/s": "2.5", "TFLOP/s": "0.5"}.items() <= cases[1].items()
    assert cases[1]["status"] == "ok: 25% of the elements could not be judged"
    assert cases[0]["case"] == "m=4 k=16" and "(all n=32 alpha=1.0 float32)" in render(frame, "markdown")


def test_the_axes_are_the_sizes_that_vary(frame):
    figure = bakeoff.plot.winner_map(frame)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("k", "m")
    assert points(figure) == {
        "quick at tf32 (1)": [[256, 64]],
        "torch (2)": [[16, 4], [4096, 64]],
        "a variant failed (2)": [[16, 4], [256, 64]],
    }
    assert points(bakeoff.plot.winner_map(frame, x="n"))["quick at tf32 (1)"] == [[32, 256]]
    for rows, style in ((frame, "None"), (frame.query("m == 64"), "-")):
        assert bakeoff.plot.time_against_n(rows).axes[0].lines[0].get_linestyle() == style
    with pytest.raises(bakeoff.InvalidArgument, match="size 'rows'"):
        bakeoff.plot.speedup_map(frame, y="rows")


def test_error_and_throughput_are_drawn(frame):
    assert points(bakeoff.plot.error_against_speedup(frame))["quick at tf32"] == [[0.5, 900], [4, 1500]]
    assert points(bakeoff.plot.throughput(frame, x="k"))["torch"] == [[16, 1], [256, 1], [4096, 1]]
    assert points(bakeoff.plot.throughput(frame.assign(tflop_per_s=pd.NA)))["torch"][0] == [SMALL.elements, 5]


def test_the_page_reproduces_the_smallest_failure(frame, tmp_path, write):
    write_report(frame, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ('alt="error against speedup"', 'alt="throughput"', "TFLOP/s", "tf32"))
    spec = html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1])
    assert read_specs([write("case.toml", spec)], {"matmul": MATMUL}) == [SMALL]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("axes", ["", "d"])
def test_an_op_with_few_sizes_and_no_conclusive_result_gets_a_report(tmp_path, axes):
    op = declare("lone", {"x": axes})
    result = inconclusive(judged(op.case(dict.fromkeys(axes, 3)), "torch", 1.0, flops=0))
    write_report(bakeoff.load(store(tmp_path / "run.db", [result], op)), tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<img") == 8


def test_a_tables_regions_and_regret_are_drawn_over_the_ops_sizes(tmp_path):
    cases = [MATMUL.case({"m": 4**i, "k": 2**j, "n": 32}) for i in range(6) for j in range(3, 14)]
    results = [judged(one, "torch", 100.0) for one in cases]
    results += (judged(one, "short", 10.0 if one.k <= 256 else 400.0) for one in cases)
    frame = bakeoff.load(store(tmp_path / "run.db", results))
    table = bakeoff.fit(frame)
    axes = bakeoff.plot.winner_map(frame, table).axes[0]
    upright, _ = (lines for lines in axes.collections if hasattr(lines, "get_segments"))
    borders = {x for (x, _), _ in upright.get_segments()}
    assert len(borders) == 1 and 240 < borders.pop() < 540 and "n=32" in axes.get_title()
    assert list(points(bakeoff.plot.regret(frame, table))) == ["picks short (36)", "picks torch (30)"]
