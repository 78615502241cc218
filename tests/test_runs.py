"""Reading run files, and showing them."""

import csv
import io
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import bakeoff
from bakeoff.harness.common import Status
from bakeoff.harness.ops import Result
from bakeoff.harness.report.show.render import render
from bakeoff.harness.report.show.summary import summarise
from bakeoff.harness.runs.file import open_run
from tests.helpers import COMMAND, ROOT, case
from tests.made_up import ok, store

A, B, C = (case("topk", [2, n], k=1) for n in (10, 20, 30))


@pytest.fixture
def frame(tmp_path):
    results = [ok(one, "torch", 80.0) for one in (A, B, C)] + [ok(A, "mine", 10.0), ok(B, "mine", 160.0)]
    return bakeoff.load(store(tmp_path / "run.db", [*results, Result(C, "mine", "1", Status.WRONG, "=1+1 | <b>")]))


def test_the_summary_has_geomean_wins_worst_case_and_failures(frame):
    torch, mine = summarise(frame).to_dict("records")
    assert (mine["variant"], mine["wins"], mine["failures"], torch["wins"]) == ("mine", 1, 1, 2)
    assert (mine["geomean"], mine["worst"], mine["worst_case"]) == (pytest.approx(2), 0.5, B.key)


def test_a_table_leads_with_the_summary(frame):
    text = render(frame, "table")
    assert text.index("2.00x") < text.index("Cases of topk") < text.index("wrong: =1+1")


def test_csv_and_json_have_the_fixed_columns_and_time_only_when_ok(frame):
    fixed = {
        "op",
        "variant",
        "shape",
        "dim",
        "dtype",
        "layout",
        "values",
        "status",
        "time_us",
        "k",
        "largest",
        "sorted",
    }
    objects, rows = json.loads(render(frame, "json")), list(csv.DictReader(io.StringIO(render(frame, "csv"))))
    assert fixed <= set(objects[0]) and fixed <= set(rows[0])
    assert [(o["shape"], o["k"], o["time_us"]) for o in objects[-2:]] == [("2x30", 1, 80), ("2x30", 1, None)]
    assert [row["time_us"] for row in rows[-2:]] == ["80.0", ""]


def test_users_text_stays_text(frame):
    assert list(csv.DictReader(io.StringIO(render(frame, "csv"))))[-1]["message"] == "'=1+1 | <b>"
    assert r"=1+1 \| \<b\>" in render(frame, "markdown")


def test_different_hardware_is_never_pooled(tmp_path):
    first = store(tmp_path / "a.db", [ok(A, "torch", 80.0)])
    second = store(tmp_path / "b.db", [ok(A, "mine", 10.0)], hardware="Slide rule")
    frame = bakeoff.load(first, second)
    assert frame["speedup"].isna().tolist() == [False, True]
    assert "topk on Abacus" in render(frame, "table") and "topk on Slide rule" in render(frame, "table")


def test_runs_of_different_code_are_never_pooled(tmp_path):
    old = store(tmp_path / "a.db", [ok(A, "mine", 1.0), ok(B, "mine", 2.0)])
    new = store(tmp_path / "b.db", [ok(A, "mine", 3.0, code="2")])
    assert bakeoff.load(old, new)["time_us"].tolist() == [3.0]


def test_a_run_without_results_can_be_shown(tmp_path):
    frame = bakeoff.load(store(tmp_path / "run.db", []))
    assert [render(frame, format).strip() for format in ("table", "json")] == [
        "The run holds no results yet.",
        "[]",
    ]


def test_a_run_of_format_1_opens_whole():
    """Never regenerate the fixture: every later version must read this very file."""
    frame = bakeoff.load(ROOT / "tests" / "fixtures" / "run-format-1.db")
    assert frame[["variant", "shape", "k", "status"]].to_numpy().tolist() == [
        ["torch", "2x10", 1, "ok"],
        ["mine", "2x10", 1, "ok"],
        ["mine", "2x20", 1, "crash"],
    ]
    assert frame.loc[1, ["time_us", "speedup", "samples_us", "hardware"]].tolist() == [10, 8, [10], "Abacus"]
    assert frame.loc[2, "message"] == "the worker died"


def test_an_older_run_is_upgraded_by_a_write_and_not_by_a_read(tmp_path):
    path = Path(shutil.copy(ROOT / "tests" / "fixtures" / "run-format-1.db", tmp_path))
    stored, before = path.read_bytes(), bakeoff.load(path)
    assert path.read_bytes() == stored
    after = bakeoff.load(store(path, [ok(C.replace(calls=7), "torch", 5.0, host_us=2.0)]))
    assert after[:3].equals(before) and after.loc[3, ["calls", "host_us"]].tolist() == [7, 2]


def foreign(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE theirs (x)")


def newer(path):
    with closing(sqlite3.connect(store(path, []))) as connection:
        connection.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (foreign, "is not a bakeoff run file"),
        (newer, "format version 99"),
        (lambda path: path.write_text("my notes\n" * 50), "not a run file"),
        (lambda path: path.write_text("x"), "run file"),
        (lambda path: path.write_bytes(store(path, [ok(A, "torch", 1.0)]).read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(store(path, [ok(A, "torch", 1.0)]).read_bytes()[:-100]), "damaged"),
    ],
)
def test_another_file_is_refused_and_left_alone(tmp_path, make, message):
    path = tmp_path / "run.db"
    make(path)
    before = path.read_bytes()
    for use in (bakeoff.load, lambda path: store(path, [ok(B, "torch", 1.0)])):
        with pytest.raises(bakeoff.InvalidArgument, match=message):
            use(path)
    assert path.read_bytes() == before


def test_a_damaged_cell_is_named_as_damage(tmp_path):
    path = store(tmp_path / "run.db", [ok(A, "torch", 1.25)])
    path.write_bytes(path.read_bytes().replace(b"[1.25]", bytes(6)))
    with pytest.raises(bakeoff.InvalidArgument, match="is damaged"):
        bakeoff.load(path)


@pytest.mark.parametrize("arguments", [["show", ROOT / "tests" / "fixtures" / "run-format-1.db"], ["--help"]])
def test_a_full_standard_output_is_one_message(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (2, "error: cannot write: No space left on device\n")


@pytest.mark.parametrize(("version", "failure"), [(5, [None] * 4), (6, ["numbers", (3,), 3, 2])])
def test_a_run_with_dependencies_opens_whole(version, failure):
    """Never regenerate the fixtures: every later version must read these very files."""
    path = ROOT / "tests" / "fixtures" / f"run-format-{version}.db"
    rows = bakeoff.load(path).set_index("variant")
    assert rows["status"].to_dict() == {"torch": "ok", "one_off": "wrong"}
    assert rows.loc["one_off", ["failure_kind", "failure_place", "failure_got", "failure_expected"]].tolist() == failure
    with open_run(path) as connection:
        keys = connection.execute("SELECT key FROM dependencies WHERE variant = 'one_off'").fetchall()
    assert ("factors:factors.py",) in keys
