"""An op from a reference, through real sweeps and gates."""

import os
import subprocess

import numpy as np
import pytest

import bakeoff
from bakeoff.harness.gate.bursts import paired_bursts
from bakeoff.harness.gate.sides import as_declared
from bakeoff.harness.measure.timing.cpu_load import CpuLoad
from bakeoff.harness.ops import Trial
from bakeoff.harness.workers import Setup, Worker
from bakeoff.harness.workers.cluster import tensor_copies
from bakeoff.harness.workers.protocol import FindWritten, Try
from tests.helpers import run
from tests.test_named_specs import EPS, OPS, named

PLUGIN = """
    import bakeoff, torch

    @bakeoff.reference(inputs={{"x": "rows d", "weight": "d"}}, args={args}, backward=["x"])
    def scaled(x, weight, {parameters}):
        return x * weight + eps

    @bakeoff.variant("scaled")
    def mine(x, weight, {parameters}):
        return x * {weight} + eps
"""
RIGHT = {"args": {"eps": 1e-6}, "parameters": "eps", "weight": "weight"}
IGNORES_THE_STRIDE = RIGHT | {"weight": "weight.as_strided(weight.shape, [1])"}
ONE_CORE = ["--device", "cpu", "--threads", 1]


def test_a_sweep_finds_the_tensor_at_fault_and_resumes(tmp_path, write):
    np.save(tmp_path / "x.npy", np.ones((3, 5), np.float32))
    spec = """
        op = "scaled"
        grid = {rows = 2, d = 8, backward = [false, true], layout.weight = ["contiguous", "stepped"]}
        case = {values = "file:x.npy", eps = 0.5}
    """
    out, plugin = tmp_path / "run.db", write("mine.py", PLUGIN.format(**IGNORES_THE_STRIDE))
    command = ["sweep", write("spec.toml", spec), "--plugin", plugin, "--out", out, *ONE_CORE]
    assert "5 cases, 2 findings" in run(*command, expect=1).stderr
    frame = bakeoff.load(out)
    assert set(zip(frame["rows"], frame["d"], frame["eps"], strict=True)) == {(2, 8, 1e-6), (3, 5, 0.5)}
    failed = frame[frame["status"] != "ok"]
    assert set(zip(failed["variant"], failed["layout"], strict=True)) == {("mine", "weight=stepped")}

    np.save(tmp_path / "x.npy", np.full((3, 5), 2, np.float32))
    assert "already holds 4 of the 5 cases" in run(*command, expect=1).stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_reference_that_rejects_its_own_shapes_stops_every_worker(tmp_path, write):
    plugin = write("mine.py", PLUGIN.format(**RIGHT).replace('"weight": "d"', '"weight": "d+1"'))
    spec = write("spec.csv", "op,rows,d\nscaled,2,8\nscaled,3,8")
    done = run("sweep", spec, "--plugin", plugin, "--out", tmp_path / "run.db", *ONE_CORE, "--device=cpu", expect=2)
    assert "must match the size" in done.stderr


def test_a_gate_compares_revisions_that_declare_the_op_differently(tmp_path, write):
    plugin = write("mine.py", PLUGIN.format(**RIGHT))
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost"]
        subprocess.run([*git, *arguments], cwd=tmp_path, check=True)
    added = {"args": {"eps": 1e-6, "fast": False}, "parameters": "eps, fast"}
    write("mine.py", PLUGIN.format(**IGNORES_THE_STRIDE | added))
    spec = write("spec.csv", "op,rows,d,fast,layout.weight\nscaled,2,8,,stepped\nscaled,2,9,true")
    options = ["--plugin", plugin, "--variant", "mine", *ONE_CORE]
    shown = run("gate", spec, "--baseline", "git:HEAD", *options, expect=1).stdout
    rows = sorted(line.split("  scaled ")[::-1] for line in shown.splitlines() if "  scaled rows=" in line)
    assert [verdict.strip() for _, verdict in rows] == ["broken", "new"]
    assert "declare scaled differently" in shown


def test_a_gates_bursts_time_the_forward_and_the_backward_pass(write):
    with Worker(Setup("cpu", (write("mine.py", PLUGIN.format(**RIGHT)),), threads=1)) as worker:
        op = worker.catalogue().ops["scaled"]
        runs = [(op.case({"rows": 2, "d": 8, "backward": backward}), "mine") for backward in (False, True)]
        pairs = paired_bursts([worker, worker], runs, 20_000, 0, 60, CpuLoad(1)).times_us
    assert len(pairs) >= 2 and all(min(pair) > 0 for pair in pairs)


def test_each_side_of_a_gate_gets_the_case_that_its_declaration_allows():
    inputs = {"x": "rows d"}
    old, new = named("op", inputs, d=range(1, 9)), named("op", inputs, EPS)
    assert as_declared(new.case({"rows": 1, "d": 8}), old, new) == old.case({"rows": 1, "d": 8})
    for keys in ({"d": 9}, {"d": 8, "eps": 0.5}):
        with pytest.raises(bakeoff.InvalidArgument):
            as_declared(new.case({"rows": 1} | keys), old, new)


def test_a_node_gets_each_file_once_and_cases_that_name_its_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_copies, "_PIECE_BYTES", 100)
    np.save(tmp_path / "w.npy", np.arange(64, dtype=np.float32))
    copy, received = tmp_path / "on the node.npy", []

    def store(name, offset, piece):
        assert offset == sum(map(len, received))
        received.append(piece)
        copy.write_bytes(b"".join(received))
        return str(copy)

    case = OPS["norm"].case({"rows": 2, "values": {"x": "ones", "weight": "file:w.npy"}}, tmp_path)
    plain, copies = OPS["norm"].case({"rows": 2, "d": 2}), tensor_copies.TensorCopies(store)
    sent = copies.pointing_at_copies(Try(Trial(case, before=(plain, case)), ["mine"]))
    assert copy.read_bytes() == (tmp_path / "w.npy").read_bytes()
    there = OPS["norm"].case({"rows": 2, "values": {"x": "ones", "weight": f"file:{copy}"}})
    assert sent.trial == Trial(there, before=(plain, there))
    assert copies.pointing_at_copies(FindWritten(case)).case == there
