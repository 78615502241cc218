"""4-bit floats, scales that are powers of two, and the fnuz types."""

import pytest
import torch
from safetensors.torch import save_file

import bakeoff
from bakeoff.harness.ops.inputs.values import draw_values
from bakeoff.harness.ops.values import PATTERNS
from tests.test_check_json import save, solution

FLOAT4, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
SIZES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
PLUGIN = """
import torch
import bakeoff
from bakeoff import Input, pack_float4, unpack_float4

def expanded(scales):
    return scales.float().repeat_interleave(32, 1)

@bakeoff.reference(
    inputs={"data": Input("rows 16*blocks", dtype="float4_e2m1fn_x2"), "scales": Input("rows blocks", dtype="e8m0")},
    dtypes=["float32"],
)
def dequantise(data, scales):
    return unpack_float4(data) * expanded(scales)

@bakeoff.variant("dequantise")
def right_by_ldexp(data, scales):
    return torch.ldexp(unpack_float4(data), scales.view(torch.uint8).int().repeat_interleave(32, 1) - 127)

@bakeoff.variant("dequantise")
def high_bits_first(data, scales):
    return unpack_float4(data).unflatten(1, (-1, 2)).flip(2).flatten(1) * expanded(scales)

@bakeoff.variant("dequantise")
def five_for_six(data, scales):
    return unpack_float4(data).clamp(max=5) * expanded(scales)

@bakeoff.variant("dequantise")
def first_scale_for_all(data, scales):
    return unpack_float4(data) * scales[:, :1].float()

def quantised(x, exponents_of, pack=pack_float4):
    exponents = exponents_of(x.float().unflatten(1, (-1, 32)).abs().amax(2).clamp(min=2.0**-100))
    codes = (exponents + 127).to(torch.uint8).view(torch.float8_e8m0fnu)
    return pack(x.float() * torch.exp2(-exponents.float()).repeat_interleave(32, 1)), codes

@bakeoff.reference(inputs={"x": "rows 32*blocks"}, dtypes=["float32", "bfloat16"])
def quantise(x):
    return quantised(x, lambda top: top.log2().floor() - 2)

@bakeoff.variant("quantise")
def right_by_frexp(x):
    return quantised(x, lambda top: top.frexp().exponent - 3)

@bakeoff.variant("quantise")
def scale_is_rounded_up(x):
    return quantised(x, lambda top: top.log2().ceil() - 2)

@bakeoff.variant("quantise")
def rounds_toward_zero(x):
    return quantised(x, lambda top: top.log2().floor() - 2, lambda y: pack_float4(y * 0.9))

@bakeoff.reference(inputs={"x": "n"}, dtypes=["float8_e4m3fnuz", "float8_e5m2fnuz"])
def halve(x):
    return (x.float() / 2).to(x.dtype)

@bakeoff.variant("halve")
def right_in_half(x):
    return (x.bfloat16() * 0.5).to(x.dtype)

@bakeoff.variant("halve")
def reads_another_format(x):
    return (x.view(getattr(torch, str(x.dtype)[6:].replace("uz", "").replace("2fn", "2"))).float() / 2).to(x.dtype)

@bakeoff.reference(inputs={"x": Input("2*n", values="uniform*6")}, dtypes=["float32"])
def round_at_random(x):
    step = torch.where(x < 2, 0.5, torch.where(x < 4, 1.0, 2.0))
    return pack_float4((x / step + torch.rand_like(x)).floor() * step)

@bakeoff.variant("round_at_random")
def right_by_comparing(x):
    step = torch.where(x < 2, 0.5, torch.where(x < 4, 1.0, 2.0))
    return pack_float4(x - x % step + step * (torch.rand_like(x) * step < x % step))

@bakeoff.variant("round_at_random")
def to_the_nearest(x):
    return pack_float4(x)
"""
WRONG = {
    "dequantise": {"high_bits_first", "five_for_six", "first_scale_for_all"},
    "quantise": {"scale_is_rounded_up", "rounds_toward_zero"},
    "halve": {"reads_another_format"},
    "round_at_random": {"to_the_nearest"},
}


@pytest.fixture
def where(write):
    return {"plugin": write("ops.py", PLUGIN), "device": "cpu", "threads": 1}


def drawn(word, dtype):
    return draw_values(word, [16, 64], dtype, torch.Generator().manual_seed(0))


@pytest.mark.quick
def test_packing_rounds_to_even_and_puts_the_first_value_in_the_low_bits():
    assert bakeoff.pack_float4(torch.tensor([0.5, -6.0])).view(torch.uint8).tolist() == [0xF1]
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 99])
    assert bakeoff.unpack_float4(bakeoff.pack_float4(ties)).tolist() == [0, 1, 1, 2, 2, 4, 4, 6]
    every = torch.arange(256, dtype=torch.uint8)
    assert torch.equal(bakeoff.pack_float4(bakeoff.unpack_float4(every)).view(torch.uint8), every)
    with pytest.raises(bakeoff.InvalidArgument, match="even length"):
        bakeoff.pack_float4(torch.ones(3))


@pytest.mark.quick
def test_patterns_use_the_range_of_data_and_of_scales():
    assert set(bakeoff.unpack_float4(drawn("normal", FLOAT4)).abs().unique().tolist()) == set(SIZES)
    assert (bakeoff.unpack_float4(drawn("ones", FLOAT4)) == 1).all() and (drawn("ones", E8M0).float() == 1).all()
    for word, dtype in [("normal", E8M0), ("scales", E8M0), ("scales", torch.float8_e4m3fn), ("scales", torch.float32)]:
        scales = drawn(word, dtype).float()
        assert scales.min() > 0 and scales.max() <= 4 and scales.max() / scales.min() >= 16
    for dtype in (FLOAT4, E8M0, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz):
        assert all(drawn(word, dtype).shape == (16, 64) for word in PATTERNS)
    assert not drawn("infinite", torch.float8_e5m2fnuz).float().isnan().any()


@pytest.mark.parametrize("op", WRONG)
def test_the_fuzzer_accuses_the_wrong_variants_alone(where, op):
    assert {finding.variant for finding in bakeoff.fuzz(op, cases=30, budget=600, **where)} == WRONG[op]


def test_a_packed_file_is_an_input_and_its_bytes_count_once(where, write, tmp_path):
    save_file(
        {"data": drawn("normal", FLOAT4), "scales": drawn("normal", E8M0)[:, :4].contiguous()},
        tmp_path / "w.safetensors",
    )
    spec = write(
        "spec.toml",
        '[[case]]\nop = "dequantise"\nvalues = {data = "file:w.safetensors", scales = "file:w.safetensors"}',
    )
    rows = bakeoff.sweep(spec, out=tmp_path / "run.db", variants="right_by_ldexp", **where).set_index("variant")
    row = rows.loc["right_by_ldexp"]
    assert row["status"] == "ok" and row["gb_per_s"] * row["time_us"] == pytest.approx(16 * (64 + 4 + 128 * 4) / 1000)


def test_compare_takes_them():
    def by_bytes(data):
        return bakeoff.unpack_float4(data.view(torch.uint8))

    functions = {"torch": bakeoff.unpack_float4, "by_bytes": by_bytes, "negated": lambda data: -by_bytes(data)}
    rows = bakeoff.compare(functions, drawn("normal", FLOAT4), device="cpu")
    assert dict(zip(rows["variant"], rows["status"], strict=True)) == {
        "torch": "ok",
        "by_bytes": "ok",
        "negated": "wrong",
    }


def test_a_definition_counts_the_values_of_a_random_packed_input(tmp_path):
    text = "import bakeoff\nrun = lambda x: bakeoff.unpack_float4(x){}"
    forms = {
        "inputs": {"x": {"shape": ["n"], "dtype": "float4_e2m1"}},
        "outputs": {"y": {"shape": ["n"], "dtype": "float32"}},
    }
    definition = {"name": "unpack", "axes": {"n": {"type": "var"}}, "reference": text.format(""), **forms}
    save(tmp_path / "workload.jsonl", [{"uuid": "u", "axes": {"n": 64}, "inputs": {"x": {"type": "random"}}}])
    files = [
        solution(tmp_path / f"{name}.json", definition, {"k.py": text.format(end)}, destination_passing_style=False)
        for name, end in [("right", ".clone()"), ("wrong", ".clamp(max=4)")]
    ]
    found = bakeoff.check(save(tmp_path / "definition.json", definition), files, device="cpu", threads=1)
    assert [(one.verdict, one.at_other_sizes) for one in found] == [("right", ""), ("wrong", "")]
