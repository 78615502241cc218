"""`bakeoff.reference`: what a declaration means, and the message for each mistake in one."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import bakeoff
from bakeoff import Case, Input, InvalidArgument
from bakeoff.harness.common import InvalidSizes
from bakeoff.harness.ops import REGISTRY, Signature
from bakeoff.harness.ops.expressions import Expression

pytestmark = pytest.mark.usefixtures("own_registry")


def declare(function=lambda x: x + 1, **options):
    bakeoff.reference(name="tried", **{"inputs": {"x": "rows d"}} | options)(function)
    return REGISTRY.ops["tried"].signature


def norm():
    inputs = {"x": "rows 2*d", "weight": "d"}
    return declare(lambda x, weight, eps, fast: x, inputs=inputs, args={"eps": 1e-6, "fast": False}, backward="x")


def test_the_function_names_the_op_and_is_its_baseline():
    @bakeoff.reference(inputs={"x": "n"})
    def double(x):
        return 2 * x

    assert REGISTRY.variants["double", "torch"].function is double
    assert REGISTRY.ops["double"].signature.case({"n": 3}).n == 3


def test_sizes_and_arguments_are_attributes_of_a_case():
    case = norm().case({"rows": 3, "d": 4, "eps": 1, "layout": {"weight": "stepped"}, "values": "Normal * 1e2"})
    assert (case.rows, case.d, case.eps, case.fast, case.backward) == (3, 4, 1.0, False, False)
    assert (case.inputs["x"].shape, case.inputs["x"].values) == ((3, 8), "normal*100")
    assert (case.inputs["weight"].strides, case.inputs["weight"].is_contiguous) == ((2,), False)
    assert case.elements == 28


def test_cases_and_signatures_survive_json():
    signature = declare(sizes={"d": range(8, 65, 8), "rows": [4, 2]}, where="rows < d")
    case = signature.case({"rows": 2, "d": 16, "layout": "transposed"})
    assert Signature.from_data(json.loads(json.dumps(signature.to_data()))) == signature
    assert Case.from_data(json.loads(case.key)) == case == signature.case(case.to_data())


def test_every_spelling_of_a_layout_is_one_case():
    signature, sizes = norm(), {"rows": 3, "d": 4}
    spellings = [
        {"layout": {"weight": "stepped", "x": "transposed"}},
        {"layout": "x = transposed weight=Stepped"},
        {"layout": "transposed", "layout.weight": "stepped"},
    ]
    assert len({signature.case(sizes | spelling).key for spelling in spellings}) == 1


@pytest.mark.parametrize("name", ["n", "dim", "rows", "count", "stride", "min", "M"])
def test_a_size_may_have_a_name_that_other_ops_reserve(name):
    case = declare(inputs={"x": f"{name} 2"}, where=f"min({name}, 9) > 1").case({name: 5})
    assert getattr(case, name) == getattr(Case.from_data(case.to_data()), name) == 5
    assert case.replace(**{name: 7}).inputs["x"].shape == (7, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"y": "n"}}, "unknown parameter of the function 'y'"),
        ({"inputs": {"x": "rows 2 * d"}}, "'\\*' is not an axis"),
        ({"inputs": {"x": "rows, d"}}, "'rows,' is not an axis"),
        ({"inputs": {"x": "d/2"}}, "is not an axis"),
        ({"inputs": {"x": ["rows"]}}, "axes must be a string"),
        ({"inputs": {"x": "seed"}}, "'seed' cannot be the name"),
        ({"inputs": {"x": Input("rows", below="row")}}, "unknown axis 'row'; did you mean 'rows'"),
        ({"inputs": {"x": Input("n", below="n", dtype="float32")}}, "needs an integer dtype"),
        ({"inputs": {"x": Input("n", values="norml")}}, "did you mean 'normal'"),
        ({"inputs": {"x": Input("n", make=lambda m: m)}}, "`make` of x: 'm'"),
        ({"sizes": {"row": [1]}}, "unknown axis 'row'"),
        ({"sizes": {"d": []}}, "gives d no value"),
        ({"where": ["e > 1"]}, "unknown axis or argument in 'e > 1': 'e'"),
        ({"where": ["d > 'a'"]}, "cannot be worked out"),
        ({"where": ["d = 1"]}, "is not an expression"),
        ({"where": [lambda case: True]}, "where must be a list of strings"),
        ({"where": ["d % 2 == 0", "d % 2 == 1"]}, "d % 2 == 0"),
        ({"where": ["d > 8"], "sizes": {"d": [4, 8]}}, "d > 8"),
        ({"flops": "2*k"}, "unknown axis or argument in '2\\*k'"),
        ({"backward": ["w"]}, "unknown input in backward"),
        ({"backward": ["x"], "dtypes": ["int32"]}, "has no gradient"),
        ({"dtypes": ["float33"]}, "did you mean 'float32'"),
        ({"args": {"eps": None}}, "must be a bool, int, float or str"),
        ({"function": lambda x, eps: x}, "eps is in neither inputs nor args"),
    ],
)
def test_a_mistake_in_a_declaration_names_its_cause(options, message):
    with pytest.raises(InvalidArgument, match=f"the declaration of tried: .*{message}"):
        declare(**options)


@pytest.mark.usefixtures("own_registry")
def test_an_op_shadows_a_built_in_one_but_not_another_plugins():
    bakeoff.reference(inputs={"x": "n"}, name="topk")(lambda x: x)
    assert [variant.name for variant in REGISTRY.variants_of("topk")] == ["torch"]
    x = torch.arange(100_000.0)
    assert bakeoff.topk(x, 2).indices.tolist() == [99_999, 99_998]
    with pytest.raises(InvalidArgument, match="already is an op named 'topk'"):
        bakeoff.reference(inputs={"x": "n"}, name="topk")(lambda x: -x)


@pytest.mark.usefixtures("own_registry")
def test_a_variant_does_not_replace_a_built_in_one():
    bakeoff.variant("sum", name="torch")(lambda x, dim: x)
    assert REGISTRY.variants["sum", "torch"].is_built_in
    with pytest.raises(InvalidArgument, match="sum already has a variant named 'torch'"):
        REGISTRY.validate()


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"rows": 3}, InvalidArgument, "d is missing"),
        ({"rows": 3, "d": 0}, InvalidSizes, "d must be from 1 up, not 0"),
        ({"rows": 2**30, "d": 2**30}, InvalidSizes, "past the limit"),
        ({"rows": 3, "d": 4, "eps": "small"}, InvalidArgument, "eps must be a finite number"),
        ({"rows": 3, "d": 4, "fast": 1}, InvalidArgument, "fast must be false or true"),
        ({"rows": 3, "d": 4, "layout": {"wieght": "stepped"}}, InvalidArgument, "did you mean 'weight'"),
        ({"rows": 3, "d": 4, "layout.weight": "sliced:1"}, InvalidArgument, "weight: layout sliced names axis 1"),
        ({"rows": 3, "d": 4, "dtype": "int8"}, InvalidArgument, "not int8"),
    ],
)
def test_a_bad_case_names_its_cause(keys, error, message):
    with pytest.raises(error, match=message):
        norm().case(keys)


@pytest.mark.parametrize("text", ["__import__('os')", "d.real", "[d for d in (1, 2)]", "d[:1]", "(lambda: 1)()"])
def test_an_expression_can_only_compute(text):
    with pytest.raises(InvalidArgument, match="may hold only"):
        Expression(text)


def test_a_file_gives_the_sizes_and_the_dtype_and_its_contents_are_part_of_the_key(tmp_path):
    signature, path = declare(), tmp_path / "My Data.safetensors"
    save_file({"x": torch.ones(3, 5, dtype=torch.bfloat16), "other": torch.ones(2)}, path)
    case = signature.case({"values": {"x": f"file:{path.name}"}}, tmp_path)
    assert (case.rows, case.d, case.dtype) == (3, 5, "bfloat16")
    assert signature.case(case.to_data()) == case

    save_file({"x": torch.zeros(3, 5, dtype=torch.bfloat16)}, path)
    assert signature.case({"values": f"file:{path}"}) != case
    with pytest.raises(InvalidArgument, match="has changed"):
        signature.case(case.to_data())


def test_a_file_that_does_not_fit_is_refused(tmp_path):
    signature = declare()
    np.save(tmp_path / "x.npy", np.ones((2, 3), np.float32))
    (tmp_path / "broken.safetensors").write_text("not tensors")
    for keys, message in [
        ({"values": "file:x.npy", "d": 4}, "x: is 2x4, but .* holds 2x3"),
        ({"values": "file:y.npy"}, "no such file"),
        ({"values": "file:x.pt"}, "must name a .safetensors or a .npy file"),
        ({"values": "file:broken.safetensors"}, "cannot be read"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            signature.case(keys, tmp_path)
