"""A dtype or a form of argument that an op gained later reaches only the variants that ask for it."""

import pytest
import torch

import bakeoff
from bakeoff.harness.common import Status
from bakeoff.harness.ops import REGISTRY, Result
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.runs.specs import read_specs
from tests.helpers import CPU, ROOT, SIGNATURES, case, check, run
from tests.made_up import ok, store

PLUGIN = ROOT / "tests" / "plugins" / "faulty.py"


def test_a_default_leaves_a_cases_key_as_it_was():
    plain = case("index_select", [4, 5], indices=3, index_dtype="int64", layout={"index": "contiguous"})
    assert plain.key == (
        '{"op":"index_select","shape":[4,5],"dim":1,"indices":3,"order":"scattered","dtype":"float32",'
        '"layout":"contiguous","values":"normal","seed":0}'
    )


@pytest.mark.parametrize(("layout", "stride", "offset"), [("stepped", 2, 0), ("offset", 1, 1), ("expanded", 0, 0)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_an_index_has_the_form_that_its_case_says(layout, stride, offset, dtype):
    form = {"index_layout": layout, "index_dtype": str(dtype).removeprefix("torch.")}
    (_, _, index), _ = check("torch", case("index_select", [4, 50], indices=9, **form))
    assert (index.stride(0), index.storage_offset(), index.dtype) == (stride, offset, dtype)
    check("numba_gather", case("index_select", [4, 50], indices=0, **form))


def test_a_spec_has_two_spellings_for_the_layout_of_the_index(write):
    spec = 'op = "index_select"\n[[grid]]\nn = 9\nindices = 4\nlayout = {x = "offset", index = ["stepped"]}'
    wanted = case("index_select", [1, 9], indices=4, layout="offset", index_layout="stepped")
    assert read_specs([write("a.toml", spec)], SIGNATURES) == [wanted]
    table = write("a.csv", "op,shape,indices,layout\nindex_select,1x9,4,offset")
    assert read_specs([table], SIGNATURES, overrides={"layout.index": "stepped"}) == [wanted]


def test_only_the_baseline_and_those_that_ask_get_them(tmp_path, write):
    rows = ["topk,2x99,5,,int16,", "index_select,2x99,,8,,stepped"]
    spec = write("a.csv", "\n".join(["op,shape,k,indices,dtype,index_layout", *rows]))
    names = ["torch", "prefers_first", "ranks_int16_as_unsigned", "contiguous_first", "takes_its_index_for_contiguous"]
    where = ["--out", tmp_path / "run.db", "--plugin", PLUGIN, "--device=cpu"]
    run("sweep", spec, *where, *(f"--variant={name}" for name in names), expect=1)
    frame = bakeoff.load(tmp_path / "run.db").set_index("variant")
    assert frame.loc[names, "status"].tolist() == ["ok", "ok", "unsupported", "wrong", "unsupported", "wrong"]
    assert "lists that in `dtypes`" in frame.loc["prefers_first", "message"]
    assert "lists index_layout in `accepts`" in frame.loc["contiguous_first", "message"]


def test_supports_sees_the_default_and_a_misspelt_request_is_refused(own_registry):
    bakeoff.variant("index_select", name="a", supports=lambda case: case.index_dtype == "int64")(torch.index_select)
    assert REGISTRY.takes(REGISTRY.variants["index_select", "a"], case("index_select", [4], indices=1))
    bakeoff.variant("index_select", name="b", accepts="index_type")(torch.index_select)
    with pytest.raises(bakeoff.InvalidArgument, match="did you mean 'index_dtype'"):
        REGISTRY.validate()


@pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
def test_a_table_gives_a_narrow_integer_only_to_a_variant_that_asked(tmp_path):
    results = []
    for n in range(100, 120):
        wide, narrow = (case("topk", [2, n], k=1, dtype=dtype) for dtype in ("float32", "int8"))
        results += [ok(one, name, us) for one in (wide, narrow) for name, us in (("torch", 900), ("asked", 300))]
        results += [ok(wide, "older", 100), Result(narrow, "older", "1", Status.UNSUPPORTED)]
        results += [
            ok(case("index_select", [n], indices=1, **form), "torch", 1) for form in ({}, {"index_dtype": "int32"})
        ]
    notes = []
    table = bakeoff.fit(bakeoff.load(store(tmp_path / "run.db", results)), say=notes.append)
    calls = (torch.empty(2, 110, dtype=dtype, device="meta") for dtype in (torch.float32, torch.int8, torch.int16))
    assert [table.choose(x, 1, 1, op="topk") for x in calls] == ["older", "asked", "torch"]
    assert any("index_select: 20 cases are left out" in note for note in notes)


@pytest.mark.parametrize(("dtype", "width"), [("int16", 8), ("int32", 16), ("int64", 32)])
def test_integer_ranges_just_cross_a_width_with_and_without_negatives(dtype, width):
    drawn = set()
    for seed in range(60):
        one = case("sort", [3, 40], dtype=dtype, values=f"span{width}", seed=seed)
        low, high = Arguments(REGISTRY.ops["sort"], one, CPU).bound()[0][0].long().aminmax(dim=1)
        (reach,) = set((high - low).tolist())
        drawn.add((reach - 2**width, int(low[0]) < 0))
    assert drawn == {(beyond, negative) for beyond in (-1, 0, 1) for negative in (False, True)}
