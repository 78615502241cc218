import pytest
import torch

from bakeoff.harness.common.bits import bits
from bakeoff.harness.common.dtypes import STANDARD
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.inputs.patterns import DRAWS
from bakeoff.harness.ops.values import MASKS, PATTERNS, SCALES, ZERO_BLOCKS
from tests.helpers import CPU, case


def inputs_of(shape, device=CPU, **keys):
    return Arguments(REGISTRY.ops["topk"], case("topk", shape, k=0, **keys), device)


def build(shape, **keys):
    return inputs_of(shape, **keys).bound()[0][0]


@pytest.mark.parametrize(
    ("layout", "like"),
    [
        ("contiguous", torch.empty(3, 4, 8)),
        ("transposed", torch.empty(3, 8, 4).mT),
        ("permuted", torch.empty(8, 4, 3).permute(2, 1, 0)),
        ("permuted:1,0,2", torch.empty(4, 3, 8).transpose(0, 1)),
        ("stepped", torch.empty(3, 4, 16)[..., ::2]),
        ("sliced:1", torch.empty(3, 8, 8)[:, ::2]),
        ("padded", torch.empty(3, 4, 256)[..., :8]),
        ("offset:5", torch.empty(101)[5:].view(3, 4, 8)),
        ("expanded", torch.empty(1, 4, 8).expand(3, 4, 8)),
        ("transposed+stepped:3+offset", torch.empty(289)[1:].view(3, 8, 12)[..., ::3].mT),
        ("strides:1,1,1", torch.empty(13).as_strided((3, 4, 8), (1, 1, 1))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_layout_is_the_view_that_torch_would_make(layout, like):
    x = build([3, 4, 8], layout=layout)
    assert (x.stride(), x.storage_offset()) == (like.stride(), like.storage_offset())
    assert x.isfinite().all()


def test_gaps_hold_winners_for_both_directions():
    x = build([4, 30], layout="stepped")
    gaps = x.as_strided([120], [2], 1)
    assert gaps.isnan().any() and (gaps == -torch.inf).any() and not gaps.isfinite().any()


def test_every_named_pattern_is_drawn():
    assert set(DRAWS) == {*PATTERNS, SCALES, *MASKS, ZERO_BLOCKS}


@pytest.mark.parametrize("device", [CPU, pytest.param(torch.device("cuda", 0), marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", STANDARD)
def test_the_seed_alone_decides_the_data(dtype, device):
    for values in PATTERNS:
        first, again, other = (
            bits(build([3, 500], device=device, dtype=dtype, values=values, seed=s)) for s in (1, 1, 2)
        )
        assert torch.equal(first, again)
        assert torch.equal(first, other) == (values == "ones"), values


def test_patterns_run_along_dim_whatever_the_layout():
    x = build([50, 3], dim=0, values="ascending", layout="transposed")
    assert (x.diff(dim=0) > 0).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_special_values_include_nan_and_zero_of_both_signs(dtype):
    x = build([5000], dtype=dtype, values="special")
    for kind in (x.isnan(), x == 0, x.isinf()):
        assert set((bits(x)[kind] < 0).tolist()) == {True, False}


def test_narrow_values_are_close_but_distinct():
    x = build([5000], values="narrow")
    assert x.min() >= 10 and x.max() <= 10.2 and len(x.unique()) > 4800


@pytest.mark.parametrize(
    "damage", [lambda x: x[0, 0].add_(1), lambda x: x.t_(), lambda x: x.as_strided([1], [1], 1).zero_()]
)
def test_a_changed_input_is_noticed_and_restored(damage):
    inputs = inputs_of([4, 4], layout="stepped").protect()
    x = inputs.bound()[0][0]
    before = x.clone()
    assert not inputs.changed()
    damage(x)
    assert inputs.changed()
    inputs.restore()
    assert not inputs.changed() and torch.equal(x, before)
