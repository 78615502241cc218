"""Params as columns and in tables, the search of a large family, and `dispatcher`."""

import dataclasses
import inspect
import math
import random
import subprocess
import time

import pytest
import torch
import triton

import bakeoff
from bakeoff.harness.dispatch.tables import Leaf, Split, Table, Tree
from bakeoff.harness.dispatch.tables.tree import Entry
from bakeoff.harness.dispatch.tuning import search
from bakeoff.harness.dispatch.tuning.screening import Screening
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.params import params_of
from tests.helpers import case
from tests.made_up import ENVIRONMENT, forced, ok, store, variant_info
from tests.test_api import only_its_own  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")


def family(name):
    return [variant for variant in REGISTRY.variants.values() if variant.family == name]


def test_supports_gets_the_params_that_it_names():
    params = {"block": [8, 64], "order": ["a"]}
    bakeoff.variant("sum", name="v", params=params, supports=lambda case, block: case.n <= block)(print)
    assert [REGISTRY.takes(variant, case("sum", [9])) for variant in family("v")] == [False, True]


def test_triton_configs_are_settings():
    configs = [triton.Config({"B": 16}), triton.Config({"B": 32}, num_warps=8)]
    bakeoff.variant("sum", name="named", params=configs)(lambda x, dim, B, num_warps: None)
    bakeoff.variant("sum", name="open", params=configs)(lambda x, dim, **config: None)
    assert [variant.name for variant in family("named")] == ["named[B=16,num_warps=4]", "named[B=32,num_warps=8]"]
    assert family("open")[1].params == {"B": 32, "num_warps": 8, "num_stages": 3}


def test_params_are_columns(tmp_path):
    names = ["torch", "v[n=4,tile=(2, 3),how=a,b,on=True]", "v[n=8,tile=1e3,how=007,on=False]", "odd[1]"]
    frame = bakeoff.load(store(tmp_path / "run.db", [ok(case("sum", [9]), name, 1.0) for name in names]))
    assert list(frame)[-4:] == ["param.n", "tile", "how", "on"]
    assert frame.iloc[1, -4:].tolist() == [4, (2, 3), "a,b", True] and frame.iloc[2, -3:-1].tolist() == ["1e3", "007"]
    assert frame.iloc[[0, 3], -4:].isna().all(axis=None) and list(frame.query("`param.n` == 8").index) == [2]


def test_a_tables_pick_is_given_as_params_also_by_its_exports(tmp_path):
    names = ['v[block=64,new=x"y,on=True]', "v[block=128,scale=0.5]"]
    root, entries = Split("n <= 9", *map(Leaf, names)), dict.fromkeys(names, Entry("1", "True"))
    table = Table([Tree(REGISTRY.ops["sum"].signature, ENVIRONMENT, "eager", entries, "torch", (), "True", root)])
    assert table.choose_params(torch.empty(99, device="meta"), 0) == ("v", {"block": 128, "scale": 0.5})
    exec(bakeoff.export(table, "python"), module := {})
    assert module["params_sum"][module["choose_sum"]((5,), (1,), 0, "float32")] == {
        "block": 64,
        "new": 'x"y',
        "on": True,
    }
    program = """
        constexpr std::int64_t shape[] = {5}, strides[] = {1};
        using namespace bakeoff;
        constexpr auto pick = kSumVariantParams[int(choose_sum(shape, strides, 1, 0, DType::kFloat32))];
        static_assert(pick.block == 64 && pick.new_arg == "x\\"y" && pick.on && pick.scale == 0);"""
    command = ["g++", "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"]
    subprocess.run(command, input=bakeoff.export(table, "cpp") + program, text=True, check=True)


class Modelled(Screening):
    """240 settings, whose best depends on the sizes. The fastest of all on short rows is wrong."""

    WRONG = "v[a=1,b=1,c=1]"

    def __init__(self, sweep, members):
        self._fatal, self.failures, self.count, self._seconds_to_compile = set(), {}, 0, [0, 0]
        self._rng = random.Random(0)

    def __exit__(self, *_):
        pass

    def _compile_in_parallel(self, *_):
        pass

    @classmethod
    def time_us(cls, one, name):
        a, b, c = params_of(name).values()
        if name == cls.WRONG:
            return 1
        return 100 * (
            1 + 0.04 * (a - math.log2(one.n) / 2) ** 2 + 0.05 * (b - math.log2(one.rows) / 2) ** 2 + 0.03 * abs(c - 3)
        )

    def _times(self, one, names, count):
        self.count += count * len(names)
        return {name: [self.time_us(one, name) * self._rng.gauss(1, 0.01) for _ in range(count)] for name in names}


def test_a_search_keeps_a_few_right_settings_near_the_best_from_far_fewer_times(monkeypatch):
    names = [f"v[a={a},b={b},c={c}]" for a in range(1, 9) for b in range(1, 7) for c in range(1, 6)]
    rng, made = random.Random(1), []
    cases = [case("sum", [int(2 ** rng.uniform(1, 12)), int(2 ** rng.uniform(2, 16))]) for _ in range(30)]

    class Sweep:
        variants = tuple(variant_info("sum", name) for name in ("torch", *names))

        def passes(self, one, variant):
            return variant.name != Modelled.WRONG

        def narrow(self, variants):
            self.variants = variants

    monkeypatch.setattr(search, "Screening", lambda *arguments: made.append(Modelled(*arguments)) or made[0])
    baseline, *kept = search.narrow_families(Sweep(), cases, "torch", time.monotonic() + 999, 0, print)
    right = [name for name in names if name != Modelled.WRONG]
    best = [[min(Modelled.time_us(one, name) for name in pool) for pool in (kept, right)] for one in cases]
    assert baseline == "torch" and len(kept) <= search.MOST_KEPT and Modelled.WRONG not in kept
    assert math.prod(ours / least for ours, least in best) ** (1 / len(cases)) < 1.03
    assert made[0].count < 9 * len(names) * len(cases) / 5  # a measurement takes nine times or more


def test_tune_searches_a_real_family_and_its_table_dispatches(capsys):
    @bakeoff.reference(inputs={"x": "d"}, args={"by": 2.0}, dtypes="float32")
    def scaled(x, by=2.0):
        time.sleep(0.004)
        return x * by

    @bakeoff.variant("scaled", params={"tile": range(20)})
    def tiled(x, by, tile):
        if tile == 0:
            return x
        assert tile != 1
        time.sleep(0.0002 + 0.001 * abs(tile - (5 if len(x) < 100 else 15)))
        return x * by

    table = bakeoff.tune({"op": scaled, "d": [8, 20, 50, 300, 900, 2000]}, budget=12, device="cpu")
    assert [table.choose_params(torch.empty(d)) for d in (10, 1000)] == [
        ("tiled", {"tile": 5}),
        ("tiled", {"tile": 15}),
    ]
    assert table.rows.query("status == 'wrong'")["tile"].tolist() == [0] and table.rows["variant"].nunique() < 8
    assert "1 settings failed: AssertionError" in capsys.readouterr().err and "tiled[tile=5]" in repr(table)
    assert bakeoff.dispatcher(scaled, table)(torch.ones(10), by=3).tolist() == [3] * 10


@pytest.fixture
def shifted():
    @bakeoff.reference(inputs={"x": "rows d", "bias": "d"}, args={"by": 1.0}, backward="x")
    def shifted(x, bias, *, by=1.0):
        return x + by * bias

    def table_of(mine, root, limits="True"):
        entries = {"mine": Entry(mine.source_hash, limits)}
        return Table(
            [Tree(REGISTRY.ops["shifted"].signature, ENVIRONMENT, "eager", entries, "torch", (), "True", root)]
        )

    bakeoff.variant("shifted", name="mine", supports=lambda case: case.d < 50)(lambda x, bias, *, by: "mine")
    return table_of


def test_a_dispatcher_has_the_ops_signature_and_follows_sizes_layouts_and_gradients(shifted):
    root = Split("rows > 1 and bias_contiguous and not backward", Leaf("mine"), Leaf("torch"))
    call = bakeoff.dispatcher("shifted", shifted(family("mine")[0], root))
    assert (call.__name__, str(inspect.signature(call))) == ("shifted", "(x, bias, *, by=1.0)")
    x, bias = torch.ones(2, 3), torch.ones(6)
    for _ in range(2):
        assert call(x, bias=bias[:3]) == "mine"
        others = [call(x[:1], bias[:3], by=2.0), call(x, bias[::2]), call(x.clone().requires_grad_(), bias[:3])]
        assert [one.sum().item() for one in others] == [9, 12, 12]


def test_a_dispatcher_never_oversteps_a_changed_variants_limits(shifted):
    older = dataclasses.replace(family("mine")[0], family="older")
    call = bakeoff.dispatcher("shifted", shifted(older, Leaf("mine")))
    assert call(torch.ones(2, 3), torch.ones(3)) == "mine" and call(torch.ones(2, 99), torch.ones(99)).shape == (2, 99)


def test_a_dispatcher_gives_the_baseline_an_unchecked_gradient_and_autocast(own_registry):
    @bakeoff.reference(inputs={"a": "m k", "b": "k n"}, backward=["a"])
    def product(a, b):
        return a @ b

    bakeoff.variant("product", name="mine")(lambda a, b: "mine")
    call, a, b = bakeoff.dispatcher("product", forced({"product": "mine"})), torch.ones(2, 3), torch.ones(3, 4)
    weight = b.clone().requires_grad_()
    for _ in range(2):
        assert call(a, b) == call(a.clone().requires_grad_(), b) == "mine"
        assert torch.autograd.grad(call(a, weight).sum(), weight)[0].tolist() == [[2] * 4] * 3
        with torch.no_grad():
            assert call(a, weight) == "mine"
        with torch.autocast("cpu", torch.bfloat16):
            assert call(a, b).dtype == torch.bfloat16


def test_a_dispatcher_of_a_built_in_op():
    x = torch.randn(4, 30)
    top, select = (
        bakeoff.dispatcher(op, forced({op: name}))
        for op, name in [("topk", "sort_slice"), ("index_select", "numba_gather")]
    )
    torch.testing.assert_close(top(x, 3), tuple(x.topk(3)))
    assert torch.equal(select(x, -1, torch.tensor([2, 0])), x[:, [2, 0]])
    with pytest.raises(bakeoff.InvalidArgument, match="unknown op"):
        bakeoff.dispatcher("sum", forced({"topk": "sort_slice"}))
