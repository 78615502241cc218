"""Specs of ops with named sizes, and that released specs still give the cases that they gave."""

import hashlib
import json

import numpy as np
import pytest

from bakeoff import InvalidArgument
from bakeoff.harness.common import DType
from bakeoff.harness.ops import Arg, Signature
from bakeoff.harness.ops.keys import Size, TensorSpec
from bakeoff.harness.runs.specs import parse_overrides, read_specs
from tests.helpers import ROOT, SIGNATURES


def named(name, inputs, *args, where=(), backward=(), **domains):
    tensors = tuple(TensorSpec(tensor, tuple(axes.split())) for tensor, axes in inputs.items())
    axes = dict.fromkeys(axis for tensor in tensors for axis in tensor.axes)
    sizes = tuple(Size(axis, *([domains[axis]] if axis in domains else [])) for axis in axes)
    args = (*args, *([Arg.flag("backward", default=False)] if backward else []))
    dtypes = DType.FLOAT32, DType.FLOAT16
    return Signature(name, tensors, sizes, args, dtypes, where=where, backward=backward)


EPS, LABEL = Arg("eps", (1e-6,), any_value=True), Arg("label", ("none",), any_value=True)
OPS = SIGNATURES | {
    op.name: op
    for op in (
        named("norm", {"x": "rows d", "weight": "d"}, EPS, LABEL, Arg("mode", ("Fast", "exact")), backward=("x",)),
        named("matmul", {"a": "M K", "b": "K N"}),
        named("cased", {"a": "n N"}),
        named("awkward", {"a": "count dim dims", "b": "shapes sizes rank"}),
        named(
            "attention",
            {"q": "b heads t d", "k": "b groups s d"},
            Arg.flag("causal", default=False),
            where=("heads % groups == 0", "not causal or t <= s"),
            d=(32, 64, 128),
        ),
    )
}
RELEASED = ROOT / "tests" / "fixtures" / "released-specs"
CASES_THEN = json.loads((RELEASED / "cases.json").read_text())


@pytest.fixture
def cases_of(write):
    def cases_of(op, text, *settings, seed=0):
        spec = write("spec.toml", f'op = "{op}"\n{text}') if op else write("spec.csv", text)
        return read_specs([spec], OPS, seed=seed, overrides=parse_overrides(settings))

    return cases_of


def keys_now(spec, settings=()):
    path = str(RELEASED / spec) if "." in spec else spec
    return [f"{c.calls} {c.key}" for c in read_specs([path], OPS, seed=3, overrides=parse_overrides(settings))]


@pytest.mark.parametrize("then", CASES_THEN["listed"], ids=lambda then: then["spec"])
def test_a_released_spec_gives_the_same_cases(then):
    assert keys_now(then["spec"], then["set"]) == then["cases"]


def test_the_released_built_in_specs_give_the_same_cases():
    now = {name: hashlib.sha256("\n".join(keys_now(name)).encode()).hexdigest()[:16] for name in CASES_THEN["digests"]}
    assert now == CASES_THEN["digests"]


def test_a_grid_combines_sizes_arguments_and_each_tensors_layout(cases_of):
    cases = cases_of(
        "norm",
        """[[grid]]
        rows = 2
        d = [8, 16]
        eps = [1e-5, 1]
        backward = true
        layout = {x = ["contiguous", "transposed"], weight = ["contiguous", "stepped"]}""",
    )
    layouts = ["contiguous", "weight=stepped", "transposed", "x=transposed weight=stepped"]
    assert [(c.d, c.eps, c.layout) for c in cases] == [(d, e, s) for d in (8, 16) for e in (1e-5, 1) for s in layouts]
    assert all(c.backward for c in cases)
    listed = cases_of("norm", '[[grid]]\nrows = 2\nd = 8\nlayouts = ["offset", {weight = ["stepped", "expanded"]}]')
    assert [c.layout for c in listed] == ["offset", "weight=stepped", "weight=expanded"]


def test_a_grid_skips_broken_conditions_and_large_cases_on_request(cases_of):
    grid = "[[grid]]\nb = 1\nheads = [4, 6, 800]\ngroups = [2, 4]\nt = 1\ns = 1\nd = 32\nmax_elements = 1000\n"
    assert [(c.heads, c.groups) for c in cases_of("attention", grid + "skip_invalid = true")] == [
        (4, 2),
        (4, 4),
        (6, 2),
    ]
    assert {c.heads for c in cases_of("attention", grid + "skip_invalid = true", "groups=3")} == {6}
    with pytest.raises(InvalidArgument, match="heads % groups == 0 does not hold for groups = 4, heads = 6; skip_inv"):
        cases_of("attention", grid)


def test_random_cases_are_valid_varied_and_within_their_ranges(cases_of):
    text = "[random]\ncount = 200\nheads = [2, 64]\nb = [1, 3, 7]\ns = {choices = [100, 999]}\ncausal = [true, false]\n"
    text += 'max_elements = 1e6\nlayout.k = ["contiguous", "padded"]'
    cases = cases_of("attention", text)
    assert len(cases) == 200 and cases == cases_of("attention", text) != cases_of("attention", text, seed=1)
    assert all(2 <= c.heads <= 64 and c.elements <= 1e6 for c in cases)
    seen = {key: {getattr(c, key) for c in cases} for key in ("b", "s", "d", "causal", "layout", "groups", "t")}
    assert len(seen.pop("groups")) > 10 and len(seen.pop("t")) > 30
    assert list(seen.values()) == [{1, 3, 7}, {100, 999}, {32, 64, 128}, {True, False}, {"contiguous", "k=padded"}]
    assert sum(1 < c.groups < c.heads for c in cases) >= 10
    assert {c.heads % 5 for c in cases_of("attention", text, "groups=5")} == {0}


def test_random_cases_need_only_a_count(cases_of):
    cases = cases_of("matmul", "[random]\ncount = 200")
    assert max(c.M * c.N * c.K for c in cases) <= 2**32 and min(c.K for c in cases) < 4 < 2000 < max(c.K for c in cases)
    assert len(cases_of("cased", "[random]\ncount = 99\nn = [1, 2]\nN = [5, 7]")) == 6


def test_an_ops_own_names_win_over_a_sections_keys(cases_of):
    sizes = "dim = 2\ndims = 3\nshapes = 4\nsizes = 5\nrank = 6\n"
    for section in ("[[case]]\ncount = 7", "[[grid]]\ncount = [7]", "[random]\ncases = 1\ncount = 7"):
        (one,) = cases_of("awkward", f"{section}\n{sizes}")
        assert [x.shape for x in one.inputs.values()] == [(7, 2, 3), (4, 5, 6)]
    assert len({c.count for c in cases_of("awkward", f"[random]\ncount = 7\n{sizes}")}) == 7
    with pytest.raises(InvalidArgument, match="cases, the number of cases to draw, is missing"):
        cases_of("awkward", "[random]\ncount = [1, 9]")


def test_set_keeps_letter_case_and_the_other_tensors_settings(cases_of):
    settings = "EPS=1E-3", 'label="MiXed"', "mode=fast", "layout.weight=stepped", "values=nan", "Backward=True"
    (one,) = cases_of("norm", '[[case]]\nrows = 2\nd = 8\nlayout = "offset"\nvalues = {weight = "ones"}', *settings)
    assert (one.eps, one.label, one.mode, one.backward) == (1e-3, "MiXed", "Fast", True)
    assert (one.layout, one.values) == ("x=offset weight=stepped", "x=nan weight=ones")
    (one,) = cases_of("norm", "[[case]]\nrows = 2\nd = 8", "label=12", "eps=.5", 'layout={weight="offset"}')
    assert (one.label, one.eps, one.layout) == ("12", 0.5, "weight=offset")


@pytest.mark.parametrize(
    "text",
    [
        "op,rows,d,eps,label,mode,backward,layout.weight\nnorm,2,4096,1e-05,MiXed,Fast,true,stepped",
        'Title\n\nOP,Rows,D,EPS,Label,Mode,Backward,Layout.Weight,shape\nNorm,2.0,"4,096",1.00E-05,MiXed,FAST,TRUE,Stepped,2',
        "op;rows;d;eps;label;backward;layout;note\n#\nnorm;2,00;4.096;0,00001;MiXed;yes;weight=stepped;k\n;;;",
        "op\trows\td\teps\tlabel\tbackward\tlayout.weight\nnorm\t2\t4 096\t1,00E-05\tMiXed\t1\tstepped",
    ],
)
def test_a_csv_of_named_sizes_reads_the_same_however_it_is_saved(cases_of, text):
    keys = {"rows": 2, "d": 4096, "eps": 1e-5, "label": "MiXed", "backward": True, "layout.weight": "stepped"}
    assert cases_of(None, text) == [OPS["norm"].case(keys)]


def test_a_csv_mixes_ops_and_tells_n_from_capital_n(cases_of):
    matmul, cased, topk = cases_of(None, "op,M,k,N,n,shape\nmatmul,2,3,4\ncased,,,5,6\ntopk,,1,,,9")
    assert (matmul.M, matmul.K, matmul.N, cased.n, cased.N, topk.k, topk.n) == (2, 3, 4, 6, 5, 1, 9)


def test_a_file_lies_beside_its_spec_and_gives_the_sizes(cases_of, tmp_path, monkeypatch):
    (tmp_path / "My Data").mkdir()
    np.save(tmp_path / "My Data" / "Logits.npy", np.ones((3, 5), np.float16))
    values = 'values = {x = "file:My Data/Logits.npy"}'
    (one,) = cases_of("norm", f"[[case]]\n{values}")
    assert (one.rows, one.d, one.dtype) == (3, 5, "float16")
    assert cases_of("norm", f"[[grid]]\n{values}") == cases_of("norm", f"[random]\ncount = 9\n{values}") == [one]
    assert cases_of(None, "op,values.x\nnorm,file:My Data/Logits.npy") == [one]
    assert [c.shape for c in cases_of("topk", f"[[grid]]\nk = [1, 2]\n{values}")] == [(3, 5)] * 2
    monkeypatch.chdir(tmp_path / "My Data")
    assert cases_of("norm", "[[case]]", "values.x=file:Logits.npy") == [one]


@pytest.mark.parametrize(
    ("op", "text", "message"),
    [
        ("norm", "[[case]]\nrows = 2", "case 1: d is missing"),
        ("norm", "[[grid]]\nshape = [2, 2]", "unknown key 'shape'"),
        ("norm", '[[grid]]\nrows = 1\nd = 1\nlayout = {wieght = ["offset"]}', "did you mean 'weight'?"),
        ("norm", '[[grid]]\nrows = 1\nd = 1\nskip_invalid = true\nmode = ["exact", "slow"]', "mode must be"),
        ("norm", f"[[grid]]\nrows = {list(range(999))}\nd = {list(range(999))}", "998,001 cases"),
        ("norm", '[[case]]\nvalues = "file:gone.npy"', "gone.npy: no such file"),
        ("norm", f"[random]\ncount = 1\nlayout.x = {['offset'] * 99 + ['steped']}", "did you mean 'stepped'?"),
        ("norm", "[random]\ncount = 1\nd = [9, 3]", "d must be a range"),
        ("attention", "[random]\ncount = 1\nd = [1, 9]", "d must be one of 32, 64, 128, and none of those"),
        ("attention", "[random]\ncount = 1\nheads = 7\ngroups = [2, 6]", "no sizes within the ranges meet heads %"),
        (None, "op,rows,d,epss\nnorm,1,1,1", "unknown column 'epss'; did you mean 'eps'?"),
        (None, "op,rows,d,layout.bias\nnorm,1,1,offset", "unknown column 'layout.bias'"),
        (None, "op,rows,d,D\nnorm,1,1,1", "the column 'd' twice"),
        (None, "op;rows;d;eps\nnorm;1;1;1.500", "row 2: eps '1.500' may have decimals or thousands"),
        (None, "op,rows,d\nnorm,1,2.5", "row 2: d must be a whole number"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_refused_with_its_cause(cases_of, op, text, message):
    with pytest.raises(InvalidArgument) as refusal:
        cases_of(op, text)
    assert message in str(refusal.value)
