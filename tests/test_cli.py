import subprocess
import sys

import pytest

import bakeoff
from tests.helpers import ROOT, run, shown

NEW_OP = """
    import torch, bakeoff

    def oracle(case, x, dim, times):
        expected = x * times
        return lambda scaled: torch.testing.assert_close(scaled, expected, equal_nan=True)

    bakeoff.op(
        "scale",
        args=[bakeoff.Arg.count("times")],
        outputs=lambda case: [bakeoff.Output("scaled", case.shape, case.dtype.torch)],
        oracle=oracle,
    )
    bakeoff.variant("scale", name="torch")(lambda x, dim, times: x * times)
    bakeoff.variant("scale", name="adds")(lambda x, dim, times: x + times)
"""


def test_help_imports_nothing_heavy():
    script = "import sys, bakeoff, bakeoff.cli; print({'torch', 'pandas', 'numba', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).strip() == "set()"


def test_every_public_name_loads():
    assert all(getattr(bakeoff, name) for name in bakeoff.__all__)


def test_a_sweep_in_which_a_named_variant_takes_no_case_is_undecided(write, tmp_path):
    text = (
        "import bakeoff\nbakeoff.variant('sum', name='picky', supports=lambda case: case.n > 9)(lambda x, d: x.sum(d))"
    )
    sweep = ["sweep", "--plugin", write("PLUG.PY", text), "--device=cpu", "--out", tmp_path / "a.db"]
    spec = write("a.csv", "op,shape\nsum,2x3")
    assert "Nothing is known of picky" in run(*sweep, spec, "--variant=picky", "--variant=torch", expect=3).stderr
    run(*sweep, spec, "--variant=torch")
    run(*sweep, write("b.csv", "op,shape\nsum,2x3\nsum,2x30"), "--variant=picky")


def test_list_shows_entry_points_and_why_a_variant_is_unavailable(tmp_path, write, monkeypatch):
    (tmp_path / "extra-1.dist-info").mkdir()
    write("extra-1.dist-info/METADATA", "Name: extra\nVersion: 1")
    write("extra-1.dist-info/entry_points.txt", "[bakeoff.plugins]\nextra = extra_kernels")
    write("extra_kernels.py", "import bakeoff\nbakeoff.variant('topk', unavailable=lambda: 'no FPGA')(print)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert "Unavailable (no FPGA): print" in run("list", "--device", "cpu").stdout
    lines = {" ".join(line.split()) for line in run("list", "--device", "cpu", "--verbose").stdout.splitlines()}
    assert {"topk torch any ready", "topk print any unavailable: no FPGA"} <= lines
    assert any(line.startswith("topk radix_multi_block cuda unavailable: ") for line in lines)


def test_a_plugins_own_op_is_swept_with_a_built_in_one(tmp_path, write):
    spec = write("spec.toml", 'case = [{op="scale", shape=[9, 9], times=3}, {op="topk", shape=[99], k=2}]')
    options = ["--plugin", write("scale.py", NEW_OP), "--variant", "torch", "--variant", "adds", "--seed", 5]
    run("sweep", spec, "--out", tmp_path / "new" / "run.db", "--device", "cpu", *options, expect=1)
    rows = shown(tmp_path / "new" / "run.db")
    assert {(row["op"], row["variant"], row["times"], row["k"], row["status"]) for row in rows} == {
        ("scale", "torch", 3, None, "ok"),
        ("scale", "adds", 3, None, "wrong"),
        ("topk", "torch", None, 2, "ok"),
    }
    timed = rows[-1]
    assert timed["low_us"] <= timed["time_us"] <= timed["high_us"] and len(timed["samples_us"]) >= 6
    assert timed["seed"] == 5 and timed["floor_us"] > 0 and len(timed["source_hash"]) == 16
    (environment,) = bakeoff.load(tmp_path / "new" / "run.db").attrs["environments"].values()
    assert {"hardware", "driver", "threads", "torch", "numba", "bytes_per_us"} <= set(environment)


def test_shards_share_out_the_cases(tmp_path, write):
    spec, runs = write("spec.csv", "op,shape\nsum,1\nsum,2\nsum,3"), [tmp_path / f"{i}.db" for i in (1, 2)]
    for i, out in enumerate(runs, start=1):
        run("sweep", spec, "--out", out, "--shard", f"{i}/2", "--variant", "torch", "--device", "cpu")
    assert [(row["n"], row["environment"]) for row in shown(*runs)] == [(1, 1), (3, 1), (2, 1)]


def test_threads_reach_torch_and_numba_even_when_it_compiles_late(tmp_path, write):
    plugin = """
        import numba, torch, bakeoff

        @bakeoff.variant("sum")
        def counts_threads(x, dim):
            assert numba.get_num_threads() == 3
            assert numba.njit(lambda: 3)() == torch.get_num_threads()
            return x.sum(dim)
    """
    options = ["--plugin", write("threads.py", plugin), "--variant", "counts_threads", "--device", "cpu"]
    spec = write("spec.csv", "op,shape\nsum,8")
    run("sweep", spec, "--out", tmp_path / "run.db", "--threads", 3, *options)
    assert [row["status"] for row in shown(tmp_path / "run.db")] == ["ok"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--variant", "tourch"], "did you mean 'torch'?"),
        (["--plugin", "{broken}"], "broken.py, line 2: the plugin failed to load: ModuleNotFoundError"),
        (["--timer", "cold"], "use --timer wall"),
        (["--python", "/no/such/python"], "/no/such/python: cannot be run"),
        (["--shard", "0/4"], "I from 1 to N"),
        (["--timeout", "nan"], "not a number of seconds"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, write, options, message):
    options = [word.format(broken=write("broken.py", "import torch\nimport no_such_module")) for word in options]
    assert (
        message in run("sweep", "topk-quick", "--device", "cpu", "--out", tmp_path / "r.db", *options, expect=2).stderr
    )
    assert not (tmp_path / "r.db").exists()
