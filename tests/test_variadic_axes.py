"""One declaration for every rank, through specs, the fuzzer, a run, a table and its exports."""

import math
import runpy

import pytest
import torch

import bakeoff
from bakeoff import InvalidArgument
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.ops import REGISTRY, Case
from bakeoff.harness.ops.rules.conditions import holds
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.ops.rules.limits import trace_limits
from bakeoff.harness.runs.specs import parse_overrides, read_specs
from tests.helpers import ROOT, batch_of, fuzz_space, run
from tests.made_up import modelled, store

FIXTURES = ROOT / "tests" / "fixtures"
PLUGIN = ROOT / "tests" / "plugins" / "any_rank.py"


@pytest.fixture
def ops(own_registry):
    runpy.run_path(PLUGIN)
    return {name: op.signature for name, op in REGISTRY.ops.items()}


def test_a_case_gives_the_axes_as_a_list(ops):
    for batch, shape in ([2, 3], (2, 3, 8)), ([], (8,)), (5, (5, 8)), ("2x1x3", (2, 1, 3, 8)):
        case = ops["scaled"].case({"batch": batch, "d": 8})
        assert case.inputs["x"].shape == shape and case.batch == shape[:-1]
        assert Case.from_data(case.to_data()) == case == ops["scaled"].case(case.to_data())
    assert str(case) == "scaled batch=2x1x3 d=8 float32"
    case = ops["along"].case({"shape": [2, 3, 4], "dim": -2})
    assert (case.outer, case.n, case.inner, case.rows, case.inputs["scale"].shape) == ((2,), 3, (4,), 8, (3,))


def test_specs_of_every_kind_take_them(ops, write):
    def batches(spec, **options):
        return [case.batch for case in read_specs([spec], ops, **options)]

    assert batches({"op": "scaled", "batch": [2, 3], "d": [4, 8]}) == [(2, 3)] * 2
    assert batches({"op": "scaled", "batch": [[2, 3], [], [7]], "d": 4}) == [(2, 3), (), (7,)]
    assert batches(write("a.csv", 'op,batch,d\nscaled,2x3,4\nscaled,"[5, 1]",4\nscaled,[],4')) == [(2, 3), (5, 1), ()]
    spec = write("b.toml", 'op = "scaled"\n[random]\ncount = 60\nbatch = [10, 100]\nbatch_rank = [1, 3]')
    assert {len(batch) for batch in batches(spec)} == {1, 3} and all(10 <= math.prod(b) <= 100 for b in batches(spec))
    assert set(batches(spec, overrides=parse_overrides(["batch=2x2"]))) == {(2, 2)}
    cases = read_specs([write("c.toml", 'op = "along"\n[random]\ncount = 30\nrank = 3\ndim = [0, 1]')], ops)
    assert {(len(case.shape), case.dim) for case in cases} == {(3, 0), (3, 1)}


@pytest.mark.parametrize(
    ("inputs", "function", "message"),
    [
        ({"x": "*a *b"}, lambda x: x, r"does not show where \*a ends"),
        ({"x": "*outer n *inner"}, lambda x: x, "unknown parameter of the function 'dim'"),
        ({"x": "*a d", "y": "a"}, lambda x, y: x, "cannot also be a plain axis"),
        ({"x": "*2*d"}, lambda x: x, "is not an axis"),
        ({"x": "*a a_rank"}, lambda x: x, "follows from the axes"),
    ],
)
def test_axes_that_a_call_cannot_show_are_refused(inputs, function, message, own_registry):
    with pytest.raises(InvalidArgument, match=message):
        bakeoff.reference(inputs=inputs, name="tried")(function)


def test_a_call_shows_the_axes(ops):
    values = Call(ops["layer_norm"], (torch.ones(2, 3, 4, 5), torch.ones(4, 5)), {}).values
    assert (values["batch"], values["normalized"]) == ((2, 3), (4, 5))
    with pytest.raises(InvalidArgument, match="the axis normalized of x cannot be"):
        Call(ops["layer_norm"], (torch.ones(2, 5, 4), torch.ones(4, 5)), {})


@pytest.mark.parametrize(
    "supports",
    [
        lambda case: math.prod(case.batch) <= 64,
        lambda case: len(case.batch) == 1 and case.batch[0] % 2 == 0,
        lambda case: case.inputs["x"].shape[-1] > 4 and len(case.inputs["x"].shape) < 4,
        lambda case: case.inputs["x"].elements < 500,
    ],
)
def test_limits_on_the_rank_and_the_product_are_traced_exactly(ops, supports):
    condition, caveat = trace_limits(supports, ops["scaled"])
    cases = [trial.case for trial in batch_of(fuzz_space(ops["scaled"]), 200).draw()]
    assert {len(case.batch) for case in cases} == set(range(6))
    answers = [bool(holds(condition, call_facts(ops["scaled"]).of_case(case))) for case in cases]
    assert not caveat and answers == list(map(supports, cases)) and len(set(answers)) == 2


def test_a_limit_on_one_of_several_axes_is_never_taken_for_wider(ops):
    condition, caveat = trace_limits(lambda case: case.batch[0] == 4, ops["scaled"])
    assert condition == "batch_rank == 1 and batch == 4" and caveat


@pytest.mark.parametrize(
    ("op", "right", "wrong", "smallest"),
    [
        ("scaled", "flat", "swaps_two_batch_axes", "scaled batch=2x2 d=1 float32"),
        ("along", "broadcast", "along_the_last", "along 2x2 dim=0 float32"),
    ],
)
def test_the_fuzzer_finds_a_fault_of_some_ranks(op, right, wrong, smallest):
    found = bakeoff.fuzz(op, variants=[right, wrong], plugin=PLUGIN, device="cpu", cases=200, budget=600)
    assert [(finding.variant, str(finding.case)) for finding in found] == [(wrong, smallest)]


def test_a_table_serves_ranks_that_were_not_measured(ops, tmp_path):
    cases = [ops["scaled"].case({"batch": [2**power], "d": 64}) for power in range(14)]
    models = {"torch": lambda case: 100, "flat": lambda case: 10 if case.batch[0] <= 256 else 500}
    rows = bakeoff.load(store(tmp_path / "run.db", modelled(cases, models), ops=ops))
    table, weight = bakeoff.fit(rows), torch.ones(64)
    assert [table.choose(torch.ones(*batch, 64), weight) for batch in [(), (4, 8, 8), (4, 8, 16)]] == [
        *["flat"] * 2,
        "torch",
    ]
    exec(bakeoff.export(table, "python"), module := {})
    assert [module["choose_scaled"](batch, 64, "float32") for batch in (256, 257)] == ["flat", "torch"]
    assert bakeoff.report(rows, out=tmp_path / "report.html", table=table).exists()


@pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
def test_a_reference_with_a_dim_is_dispatched_along_any(ops, tmp_path):
    cases = [ops["along"].case({"shape": [4, 8, 2], "dim": dim}) for dim in range(3)]
    results = modelled(cases, {"torch": lambda case: 100, "broadcast": lambda case: 10})
    table = bakeoff.fit(bakeoff.load(store(tmp_path / "run.db", results, ops=ops)))
    x, scale = torch.randn(4, 8, 2), torch.randn(8)
    assert table.choose(x, scale, -2) == "broadcast"
    assert torch.equal(bakeoff.dispatcher("along", table)(x, scale, -2), x * scale[:, None])


@pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
def test_a_run_of_format_7_and_a_table_of_format_4_open():
    """Never regenerate the fixtures: every later version must read these very files."""
    rows = bakeoff.load(FIXTURES / "run-format-7.db")
    assert rows[["op", "batch", "d", "variant", "time_us"]].iloc[1].tolist() == ["scaled", "2x1", 64, "flat", 10]
    for table in bakeoff.load_table(FIXTURES / "table-format-4.json"), bakeoff.fit(rows):
        x, weight = torch.ones(1024, 64), torch.ones(64)
        assert [table.choose(x[:count].view(2, -1, 64), weight, op="scaled") for count in (8, 1024)] == [
            "flat",
            "torch",
        ]
        assert table.choose(x, 5, op="topk") == "mine"


def test_recorded_calls_of_several_ranks_are_swept(write, tmp_path):
    script = f"""
        import sys, torch
        sys.path.append({str(PLUGIN.parent)!r})
        from any_rank import scaled
        for shape in [(8,), (2, 3, 8)]:
            scaled(torch.ones(shape), torch.ones(8))
    """
    spec, out = tmp_path / "spec.toml", tmp_path / "run.db"
    run("record", "--plugin", PLUGIN, "--out", spec, "--", write("script.py", script))
    run("sweep", spec, "--plugin", PLUGIN, "--variant", "flat", "--device", "cpu", "--out", out)
    rows = bakeoff.load(out)
    assert rows[["batch", "status"]].to_numpy().tolist() == [["()", "ok"], ["2x3", "ok"], ["()", "ok"]]
    assert ["file:" in key for key in rows["case"]] == [False, False, True]  # the first call's own tensors
