"""A drop-in's result depends on the call and on the table's contents, and on nothing that came before."""

import itertools
import math
import shutil
from contextlib import nullcontext

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import bakeoff
from bakeoff.dropin import choice, failures
from bakeoff.dropin.stand_ins import stand_in
from bakeoff.harness.common.bits import bits
from bakeoff.harness.ops import REGISTRY
from tests.helpers import ROOT
from tests.made_up import forced
from tests.test_dropins import KERNELS, answered  # noqa: F401 - a fixture
from tests.test_dropins_anywhere import script

pytestmark = pytest.mark.filterwarnings("ignore::bakeoff.StaleTable", "error::bakeoff.KernelUnavailable")
SHIPPED = ROOT / "bakeoff" / "dropin" / "tables"
CALLS = {
    "topk": lambda home, x: home.topk(x, x.shape[1] // 9 + 1),
    "unsorted topk": lambda home, x: home.topk(x, x.shape[1] // 9 + 1, sorted=False),
    "kthvalue": lambda home, x: home.kthvalue(x, 2),
    "sort": lambda home, x: home.sort(x.T, 0, True),
    "argsort": lambda home, x: [home.argsort(x[0])],
    "sum": lambda home, x: [home.sum(x.nan_to_num(0, 0, 0) / 3, 0), home.sum(x.nan_to_num(0, 0, 0) / 3, 1)],
    "index_select": lambda home, x: [home.index_select(x, 1, torch.arange(x.shape[1] // 2, device=x.device))],
    "topk_varlen": lambda home, x: [bakeoff.topk_varlen(x, torch.full([len(x)], x.shape[1] - 3, device=x.device), 20)],
}
SHAPES = [(1, 1000), (9, 33), (3, 5000), (40, 3000), (2, 300_000)]


def with_ties(shape, device):
    """Few values, among them both zeros and NaN of either sign."""
    values = torch.tensor([0.0, -0.0, torch.nan, -torch.nan, -torch.inf, *(0.1 * n for n in range(1, 20))])
    return values[torch.randint(len(values), shape, generator=torch.Generator().manual_seed(0))].to(device)


def result_of(name, x, is_routed):
    with bakeoff.routed() if is_routed else nullcontext():
        outputs = CALLS[name](torch if is_routed else bakeoff, x)
    return [(output.stride(), bits(output).cpu().numpy().tobytes()) for output in outputs]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("table", ["shipped", "forced"])
def test_in_any_sequence_of_calls(device, table, tmp_path, answered):  # noqa: F811
    """Between the calls the table moves, which also has all choices forgotten, and unrelated shapes come by."""
    paths = [SHIPPED / ("cpu.json" if device == "cpu" else "h100.json"), tmp_path / "copy.json"]
    if table == "forced":
        paths[0] = tmp_path / "forced.json"
        bakeoff.save_table(forced(KERNELS[device], device, routed_from=10_000), paths[0])
    shutil.copy(*paths)
    inputs, firsts = {shape: with_ties(shape, device) for shape in SHAPES}, {}
    calls = st.tuples(st.sampled_from(sorted(CALLS)), st.sampled_from(SHAPES), st.booleans())

    @settings(max_examples=25, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
    @given(st.lists(st.tuples(calls, st.sampled_from([None, None, "others", *paths])), min_size=8, max_size=16))
    def check(steps):
        bakeoff.use_table(paths[0])
        for (name, shape, is_routed), between in steps * 2:
            result = result_of(name, inputs[shape], is_routed)
            assert result == firsts.setdefault((name, shape, is_routed), result), (name, shape, is_routed)
            if between == "others":
                for n in range(40, 80):
                    result_of(name, inputs[9, 33].new_ones(2, n), is_routed)
            elif between:
                bakeoff.use_table(between)

    try:
        check()
    finally:
        bakeoff.use_table()
    assert answered[True] > 100


def test_a_sum_keeps_its_bits_after_many_that_no_kernel_takes():
    x, small = torch.randn(512, 4096, generator=torch.Generator().manual_seed(0)), torch.ones(2, 2, 2)
    plain = x.sum(0)
    with bakeoff.routed(forced(KERNELS["cpu"])):
        before = x.sum(0)
        for _ in range(1000):
            small.sum((0, 1))
        assert torch.equal(x.sum(0), before) and not torch.equal(before, plain)


def test_a_small_call_is_planned_when_it_comes_again_only_where_torch_has_the_same_bits():
    x, index = with_ties((3, 50), "cpu"), torch.arange(4)
    with choice.tables_in_front([forced(KERNELS["cpu"], routed_from=1000)]):
        for op, arguments, is_planned in [
            ("sort", (1, False), [False, True]),
            ("index_select", (1, index), [False, True]),
            ("topk", (5, 1, True, True), [True, True]),
            ("sum", (1,), [True, True]),
        ]:
            for wanted in is_planned:
                getattr(bakeoff, op)(x, *arguments)
                assert bool(choice.choice_for(op, x, *arguments).runs) == wanted, op


def test_a_variant_that_does_not_repeat_is_passed_over(own_registry):
    for name, repeats in {"steady": True, "varying": False}.items():
        bakeoff.variant("sum", name=name, deterministic=repeats)(lambda x, dim: x.sum(dim))
        with choice.tables_in_front([forced({"sum": name})]):
            assert bool(choice.choice_for("sum", torch.ones(3, 4), 0)) == repeats


def test_a_failure_on_one_shape_takes_no_other_from_a_kernel_that_works(own_registry, monkeypatch):
    monkeypatch.setattr(failures, "_warned_of", set())
    bakeoff.variant("sum", name="picky")(lambda x, dim: x.sum(dim) + 1 / (len(x) - 2))
    for _ in range(2):
        with choice.tables_in_front([forced({"sum": "picky"})]), nullcontext() if _ else pytest.warns(UserWarning):
            assert [bakeoff.sum(torch.ones(n), 0) for n in (3, 2, 3)] == [4, 2, 4]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("name", ["numba_threshold", "numba_network"])
def test_a_stand_in_gives_the_kernels_bits(name, dtype):
    kernel = REGISTRY.variants["topk", name].call
    shapes = [(9, 1), (9, 33), (20, 160), (20, 161), (40, 3000), (1, 300_000)]
    asked = [(1, True), (5, True), (5, False), (32, True)] + [(33, False), (200, False)] * (name == "numba_threshold")
    for shape, largest, (k, in_order), dim in itertools.product(shapes, [True, False], asked, [0, 1]):
        distinct, tied = torch.randperm(math.prod(shape)).view(shape), with_ties(shape, "cpu") * 10
        ordered = [tied.nan_to_num().sort(dim, descending).values for descending in (True, False)]
        for x in [tied, *ordered, torch.randn(shape).mul(30).round(), distinct.T.contiguous().T]:
            x, arguments = x.to(dtype), (min(x.shape[dim], k), dim, largest, in_order)
            for own, other in zip(kernel(x, *arguments), stand_in("topk", x, arguments), strict=True):
                assert own.stride() == other.stride() and torch.equal(bits(own), bits(other))


def test_a_first_call_is_answered_while_another_process_compiles(tmp_path):
    text = """
    from bakeoff.dropin import failures, stand_ins
    bakeoff.use_table(forced({"topk": "numba_network"}))
    first = bakeoff.topk(x, 5)
    (compiler,) = stand_ins._compilers.values()
    assert not failures.WORKING and compiler.wait() == 0
    later = bakeoff.topk(x, 5)
    assert failures.WORKING and "numba" not in __import__("sys").modules and all(map(torch.equal, first, later))
    """
    script(text, BAKEOFF_CACHE=str(tmp_path), BAKEOFF_WAIT="")
