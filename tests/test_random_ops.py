"""References that draw random numbers."""

import json
import random
import runpy
from pathlib import Path

import pytest
import torch

import bakeoff
from bakeoff.harness.common import BadDeclaration, WrongResult
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.distribution import require_distribution
from bakeoff.harness.measure.checks.trials import TrialRun
from bakeoff.harness.ops import REGISTRY, Trial
from bakeoff.harness.ops.arguments import Arguments
from tests.helpers import ROOT, run
from tests.test_check_json import save, solution

PLUGIN = ROOT / "tests" / "plugins" / "random_ops.py"
SIZES = {
    "dropout": {"rows": 16, "d": 100, "p": 0.1},
    "dropout_add_norm": {"rows": 16, "d": 32},
    "dropped_attention": {"n": 8, "m": 12},
    "sample": {"rows": 64, "vocabulary": 200},
    "truncated_sample": {"rows": 8, "vocabulary": 100, "k": 50, "p": 0.5},
    "round_to_int8": {"n": 500},
    "round_to_bfloat16": {"n": 500},
    "add_noise": {"n": 500},
}


def loaded():
    before = dict(REGISTRY.ops), dict(REGISTRY.variants)
    found = runpy.run_path(str(PLUGIN))
    registered, (REGISTRY.ops, REGISTRY.variants) = (REGISTRY.ops, REGISTRY.variants), before
    return found, *registered


OPS, *REGISTERED = loaded()


@pytest.fixture
def trial(monkeypatch):
    for name, registered in zip(("ops", "variants"), REGISTERED, strict=True):
        monkeypatch.setattr(REGISTRY, name, getattr(REGISTRY, name) | registered)

    def trial(op, variant, **keys):
        case = REGISTRY.ops[op].signature.case(SIZES.get(op, {}) | keys)
        return TrialRun(Trial(case), Device("cpu")).run(REGISTRY.variants[op, variant])

    return trial


@pytest.mark.parametrize(("op", "variant"), OPS["FAULTY"])
def test_a_fault_is_named(trial, op, variant):
    with pytest.raises(WrongResult, match=OPS["FAULTY"][op, variant]):
        trial(op, variant)


@pytest.mark.parametrize(("op", "variant"), [(op, name) for op, names in OPS["RIGHT"].items() for name in names])
def test_a_right_variant_passes(trial, op, variant):
    for dtype in REGISTRY.ops[op].signature.dtypes:
        assert "by its distribution" in trial(op, variant, dtype=dtype).note


@pytest.mark.parametrize(
    ("op", "keys"),
    [
        ("dropout_add_norm", {"values": {"grad": "ones"}}),  # the gradients are rounding errors
        ("dropout_add_norm", {"rows": 3, "d": 4, "values": "normal+1000"}),
        ("dropout_add_norm", {"rows": 1, "d": 4, "values": "zeroblocks", "seed": 193}),  # nothing random is left
        # The reference's own gradients are far off, and the variant's less so.
        ("dropout_add_norm", {"rows": 5, "d": 10, "values": {"grad": "narrow-1000"}, "seed": 82}),
        ("dropout_add_norm", {"rows": 2000, "d": 4, "values": {"x": "zeros+1000", "grad": "adjacent*0.0001"}}),
        (
            "dropout_add_norm",
            {"rows": 900, "d": 5, "dtype": "float16", "seed": 483}
            | {"values": {"x": "ascending", "residual": "normal+1000", "grad": "equal"}},
        ),
        (
            "dropout_add_norm",
            {"rows": 900, "d": 33, "dtype": "float16", "seed": 728}
            | {"values": {"x": "adjacent+100", "residual": "normal*0.01+10", "grad": "ones"}},
        ),
        # Terms cancel only in the rare draws that drop nothing.
        ("dropout_add_norm", {"rows": 1, "d": 4, "values": {"x": "narrow-1000", "residual": "adjacent"}, "seed": 139}),
        ("truncated_sample", {"rows": 1, "k": 5, "values": "equal"}),  # another order of ties draws other tokens
        ("truncated_sample", {"rows": 129, "k": 5, "values": "ties"}),  # and top-p cuts exactly at a token
    ],
)
def test_rounding_and_ties_are_no_bias(trial, op, keys):
    assert not trial(op, OPS["RIGHT"][op][0], **keys).inconclusive


def test_one_impossible_element_of_one_call_is_enough(trial):
    calls = iter(range(10**6))

    @bakeoff.variant("sample")
    def once_out_of_range(logits, temperature):
        tokens = OPS["gumbel_max"](logits, temperature)
        return tokens.index_fill(0, torch.tensor(3), logits.shape[1]) if next(calls) == 90 else tokens

    with pytest.raises(WrongResult, match=r"at \[3\] got 200, whose probability is 0"):
        trial("sample", "once_out_of_range")


def test_pythons_generator_counts_and_a_seeded_reference_is_refused(trial):
    @bakeoff.reference(inputs={"x": "4"})
    def scaled(x):
        return x * random.random()

    @bakeoff.reference(inputs={"x": "4"})
    def seeded(x):
        torch.manual_seed(5)
        return x * torch.rand(4)

    bakeoff.variant("scaled", name="one_factor")(lambda x: x * torch.rand(()))
    bakeoff.variant("scaled", name="four_factors")(lambda x: x * torch.rand(4))
    trial("scaled", "one_factor")
    with pytest.raises(WrongResult, match="draw apart, where the reference draws once"):
        trial("scaled", "four_factors")
    with pytest.raises(BadDeclaration, match="seeds the global generator"):
        trial("seeded", "torch")


def test_compare_judges_the_calls_that_it_times():
    functions = {
        "torch": lambda x: torch.dropout(x, 0.1, True),
        "right": lambda x: x * (torch.rand_like(x) >= 0.1) / 0.9,
        "too_many": lambda x: x * (torch.rand_like(x) >= 0.11) / 0.9,
    }
    rows = bakeoff.compare(functions, torch.randn(64, 64), device="cpu").set_index("variant")
    assert rows["status"].to_dict() == {"torch": "ok", "right": "ok", "too_many": "wrong"}
    assert rows.at["too_many", "failure_kind"] == "distribution"


def test_the_gate_calls_a_new_bias_broken(write, tmp_path):
    text = (
        "import torch, bakeoff\n@bakeoff.reference(inputs={{'x': 'n'}})\ndef noisy(x): return x + torch.rand_like(x)\n"
    )
    text += "@bakeoff.variant('noisy')\ndef mine(x): return x + {} * torch.rand(len(x))\n"
    spec, runs = write("spec.toml", '[[case]]\nop = "noisy"\nn = 1000'), [tmp_path / f"{name}.db" for name in "ab"]
    for out, scale in zip(runs, (1, 0.9), strict=True):
        bakeoff.sweep(spec, out=out, plugin=write("ops.py", text.format(scale)), device="cpu")
    assert (
        "broken" in run("gate", spec, "--baseline", f"run:{runs[0]}", "--candidate", f"run:{runs[1]}", expect=1).stdout
    )


TOP_K = """
import torch

def run(probs, top_k):
    samples = torch.empty(len(probs), dtype=torch.int64)
    for row in range(len(probs)):
        kept = probs[row].argsort(descending=True)[: top_k{}]
        samples[row] = torch.multinomial(torch.zeros_like(probs[row]).index_copy(0, kept, probs[row, kept]{}), 1)[0]
    return samples
"""
BY_RACING = """
import torch

def run(probs, top_k):
    top, at = probs.topk(top_k)
    return at.gather(1, (top / torch.empty_like(top).exponential_()).argmax(1, True))[:, 0]
"""


def test_check_judges_a_sampling_definition(tmp_path):
    inputs = {"probs": {"shape": ["batch", "200"], "dtype": "float32"}, "top_k": {"shape": None, "dtype": "int32"}}
    definition = {"name": "top_k", "op_type": "sampling", "axes": {"batch": {"type": "var"}}, "inputs": inputs}
    definition |= {"outputs": {"samples": {"shape": ["batch"], "dtype": "int64"}}, "reference": TOP_K.format("", "")}
    workload = {"uuid": "u", "axes": {"batch": 4}, "inputs": {"top_k": {"type": "scalar", "value": 100}}}
    save(tmp_path / "workload.jsonl", [{"definition": "top_k", "workload": workload}])
    texts = {"right": BY_RACING, "one_more": TOP_K.format(" + 1", ""), "flatter": TOP_K.format("", " ** 0.8")}
    files = [
        solution(
            tmp_path / f"{name}.json", definition, {"k.py": text}, language="python", destination_passing_style=False
        )
        for name, text in texts.items()
    ]
    out = tmp_path / "traces.jsonl"
    found = bakeoff.check(
        save(tmp_path / "definition.json", definition), files, evaluations=out, device="cpu", threads=1
    )
    assert [one.verdict for one in found] == ["right", "wrong", "wrong"] and "probability is 0" in found[1].reason
    statuses = [json.loads(line)["evaluation"]["status"] for line in Path(out).read_text().splitlines()]
    assert statuses == ["PASSED", "INCORRECT_NUMERICAL", "INCORRECT_NUMERICAL"]


def test_a_mask_that_leaves_a_sampler_nothing_to_draw_is_not_meant(trial):
    @bakeoff.reference(inputs={"logits": "rows n"})
    def by_search(logits):
        return (logits.softmax(1).cumsum(1) < torch.rand(len(logits), 1)).sum(1)

    op = REGISTRY.ops["by_search"]
    cases = (op.signature.case({"rows": 4, "n": 9, "values": word}) for word in ("partmask", "rowmask"))
    assert [Arguments(op, case, torch.device("cpu")).lacks_an_answer for case in cases] == [False, True]


def test_the_fused_dropout_of_a_gpu_has_two_outcomes(trial):
    @bakeoff.reference(inputs={"x": "64"})
    def with_its_mask(x):
        return torch.native_dropout(x, 0.3, True)

    bakeoff.variant("with_its_mask", name="two_draws")(lambda x: (with_its_mask(x)[0], with_its_mask(x)[1]))
    with pytest.raises(WrongResult, match="output 0 and output 1 come from different draws: at"):
        trial("with_its_mask", "two_draws")


def test_the_allowance_for_rounding_hides_no_error_of_5_percent_in_a_rate(trial):
    def drops_more(x, p):
        return OPS["dropped"](x, p, OPS["uniform"](x.shape, x) / 1.05)

    op, device = REGISTRY.ops["dropout"], Device("cpu", 1)
    inputs = Arguments(op, op.signature.case({"rows": 256, "d": 1024, "p": 0.5}), device.torch).protect()
    with pytest.raises(WrongResult, match="not distributed"):
        require_distribution(inputs.call(drops_more), inputs, inputs, device)
