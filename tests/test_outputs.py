"""An output replaces an earlier one, and never what a person wrote."""

import json
import os
import subprocess

import pytest

import bakeoff
from bakeoff.harness.check.evaluations import EVALUATIONS
from bakeoff.harness.common.outputs import RECORDED_SPEC, REPRODUCER
from tests.helpers import COMMAND, ROOT, case, run, wait_until
from tests.made_up import ok, store, topk_cases

CASE = '\n# Mine.\n[[case]]\nop = "topk"\nshape = [4, 100]\nk = 3\nvalues = "ties"\n'


@pytest.fixture
def stored(tmp_path, write):
    """A spec, its run and its table."""
    one = case("topk", [2, 10], k=1)
    path = store(tmp_path / "run.db", [ok(one, "torch", 100), ok(one, "mine", 5)])
    run("fit", path, "--out", tmp_path / "table.json")
    return write("spec.toml", one.to_toml()), path, tmp_path / "table.json"


@pytest.mark.parametrize("kind", ["python", "cpp", "markdown", "csv", "report", "--markdown", "--junit"])
def test_only_an_unedited_output_is_replaced(kind, stored, tmp_path):
    (spec, path, table), out = stored, tmp_path / "out"
    command = ["report", path, "--out", out] if kind == "report" else ["export", table, "--format", kind, "--out", out]
    if kind.startswith("--"):
        command = ["gate", spec, "--baseline", f"run:{path}", "--candidate", f"run:{path}", kind, out]
    run(*command)
    written = out.read_text()
    out.write_bytes(b"\xef\xbb\xbf" + written.replace("\n", "\r\n").encode())
    run(*command)
    assert out.read_text() == written
    first, _, rest = written.partition("\n")
    for edited in (f"{written}a note\n", f"{first}\na note\n{rest}", f"Notes on this line:\n{first}\n"):
        out.write_text(edited)
        assert "left as it is" in run(*command, expect=2).stderr and out.read_text() == edited


def test_a_table_is_replaced_after_reformatting_and_not_after_an_edit(stored):
    _, path, table = stored
    data = json.loads(table.read_text())
    table.write_text(json.dumps(dict(reversed(data.items()))).replace(".0,", ","))
    run("fit", path, "--out", table)
    data["trees"][0]["root"] = {"use": "torch"}
    table.write_text(json.dumps(data))
    assert "has been edited" in run("fit", path, "--out", table, expect=2).stderr
    assert bakeoff.load_table(table).trees[0].names == ["torch"]


def test_a_released_table_is_replaced(stored):
    _, path, table = stored
    table.write_text((ROOT / "tests/fixtures/table-format-1.json").read_text())
    run("fit", path, "--out", table)
    assert "mine" in table.read_text()


def test_recording_again_keeps_the_cases_that_were_added(tmp_path, write):
    spec = tmp_path / "calls.toml"
    run("record", "--out", spec, write("a.py", "import torch; torch.ones(77).topk(3)"))
    spec.write_text(spec.read_text() + CASE)
    run("record", "--out", spec, write("a.py", "import torch; torch.ones(88).topk(3)"))
    text = spec.read_text()
    assert text.endswith(CASE) and "[88]" in text and "[77]" not in text
    for edited in (text.replace("[88]", "[99]"), text.replace(CASE, 'values = "ties"\n')):
        spec.write_text(edited)
        with pytest.raises(bakeoff.InvalidArgument, match="has been edited"):
            RECORDED_SPEC.require_room(spec)


def test_an_edited_reproducer_gets_a_neighbour(tmp_path):
    path, text = tmp_path / "fault.py", REPRODUCER.sealed("FINDING = 1\n", "#")
    assert [REPRODUCER.write_beside(path, text) for _ in range(2)] == [path, path]
    path.write_text(f"breakpoint()\n{text}")
    assert [REPRODUCER.write_beside(path, text).name for _ in range(2)] == ["fault_2.py"] * 2
    assert path.read_text().startswith("breakpoint")


def test_evaluations_with_anyone_elses_line_are_kept(tmp_path):
    path, line = tmp_path / "a.jsonl", '{"evaluation": {"log": "Judged by bakeoff"}}\n'
    path.write_text(line * 2)
    EVALUATIONS.write(path, line)
    path.write_text(line + '{"evaluation": {"log": ""}}\n')
    with pytest.raises(bakeoff.InvalidArgument, match="left as it is"):
        EVALUATIONS.write(path, line)


def test_a_gates_markdown_fits_a_step_summary_and_keeps_its_failures(tmp_path, write):
    cases, name = topk_cases(1500), "v" * 900
    runs = [
        store(tmp_path / f"{slowest}.db", [ok(one, name, slowest if one is cases[-1] else 10) for one in cases])
        for slowest in (10, 90)
    ]
    spec, out = write("a.toml", "\n".join(one.to_toml() for one in cases)), tmp_path / "summary.md"
    run("gate", spec, "--baseline", f"run:{runs[0]}", "--candidate", f"run:{runs[1]}", "--markdown", out, expect=1)
    text = out.read_text()
    assert 2**19 < len(text.encode()) < 2**20 and "| regressed |" in text and "rows are left out" in text


def test_csv_holds_no_terminal_escape(tmp_path):
    one = case("topk", [2, 10], k=1)
    path = store(tmp_path / "run.db", [ok(one, "torch", 100), ok(one, "mine[how=\x1b[2J\x9b]", 5)])
    for text in (run("show", path, "--format", "csv").stdout, bakeoff.export(bakeoff.fit(bakeoff.load(path)), "csv")):
        assert "mine[how= [2J ]" in text and not {"\x1b", "\x9b"} & set(text)


def test_a_terminated_sweep_leaves_no_folder(tmp_path, write):
    text = f"import time, bakeoff; open({str(tmp_path / 'began')!r}, 'w'); time.sleep(60)"
    (temporary := tmp_path / "temporary").mkdir()
    command = [*COMMAND, "sweep", "sum-quick", "--plugin", write("slow.py", text), "--out", tmp_path / "a.db"]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(temporary)}) as sweep:
        wait_until((tmp_path / "began").exists)
        assert list(temporary.iterdir())
        sweep.terminate()
    assert sweep.returncode == 143 and not list(temporary.iterdir())
