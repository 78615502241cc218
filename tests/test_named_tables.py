"""Limits, fits, choices, exports and tuning for ops from references."""

import csv
import dataclasses
import io
import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

import bakeoff
from bakeoff import Input
from bakeoff.harness.common import DType, Status
from bakeoff.harness.dispatch.export.cpp_expressions import DTYPES, literal
from bakeoff.harness.dispatch.fitting.summary import summary
from bakeoff.harness.dispatch.tables import Leaf, Split, Table, Tree
from bakeoff.harness.dispatch.tables.tree import Entry
from bakeoff.harness.dispatch.tuning import tune
from bakeoff.harness.dispatch.tuning.coverage import with_the_spec_in_front
from bakeoff.harness.dispatch.tuning.neighbours import multiples_in, neighbour
from bakeoff.harness.ops import REGISTRY, inputs_of
from bakeoff.harness.ops.rules.conditions import holds
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.ops.rules.limits import trace_limits
from tests.helpers import ROOT, SIGNATURES
from tests.made_up import ENVIRONMENT, modelled, ok, store, topk_cases

pytestmark = pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
FIXTURE = ROOT / "tests" / "fixtures" / "table-format-2.json"
WORDS = ["plain", '"); */ exit(1); //\\', "True é\n"]


def declared(function, **declaration):
    """The signature alone, with nothing left in the registry."""
    bakeoff.reference(**declaration)(function)
    del REGISTRY.variants[function.__name__, "torch"]
    return REGISTRY.ops.pop(function.__name__).signature


def gated(x, w, eps, mode, causal, undeclared=None): ...


def awkward(x, index, scale, min, char, str, x_contiguous, double): ...


def packed(x, ends): ...


GATED = declared(
    gated,
    inputs={"x": "rows 2*d", "w": "d"},
    args={"eps": 1e-6, "mode": WORDS, "causal": False},
    where=["d % 2 == 0"],
    dtypes=["float32", "bfloat16", "e4m3"],
    backward=["x"],
)
# Its names are keywords of C++, macros, Python's built-ins, and names that the exports use themselves.
AWKWARD = declared(
    awkward,
    inputs={
        "x": "new max(EOF,3,rank)+min DType",
        "index": Input("rank", below="new"),
        "scale": Input("EOF new_arg**2 wanted_", dtype=["float32", "int8"]),
    },
    args={"min": 2, "char": WORDS, "str": "any", "x_contiguous": True, "double": 0.5},
    sizes={"DType": [4, 8, 24], "wanted_": range(0, 20, 2)},
    where=["1 <= rank <= 2**16 * 2**16", "EOF % wanted_ != 1 or dtype in ['float16', 'half']", "new / 2 % 4 != 1.5"],
    dtypes=["float32", "float16", "bool"],
)


def gated_cases(count, **fixed):
    rng = random.Random(0)
    for _ in range(count):
        drawn = {
            "rows": int(2 ** rng.uniform(0, 12)),
            "d": rng.choice([2 ** rng.randint(1, 13), 2 * int(2 ** rng.uniform(0, 12))]),
            "eps": rng.choice([0.0, 1e-6]),
            "mode": rng.choice(WORDS),
            "causal": rng.random() < 0.5,
            "dtype": rng.choice(GATED.dtypes),
            "layout": {name: rng.choice(["contiguous", "contiguous", "stepped", "offset"]) for name in "xw"},
        }
        yield GATED.case(drawn | fixed)


CASES = list(gated_cases(400))


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def fitted(path, results, supports=None):
    return bakeoff.fit(bakeoff.load(store(path / "run.db", results, supports, {"gated": GATED})))


@pytest.mark.parametrize(
    "supports",
    [
        lambda c: c.d <= 256 and c.d & (c.d - 1) == 0,
        lambda c: c.mode == WORDS[1] or (c.causal and not c.backward),
        lambda c: c.eps > 0 and c.dtype != torch.bfloat16,
        lambda c: c.inputs["w"].is_contiguous or c.rows**2 < 99,
        lambda c: c.inputs["x"].shape[-1] * c.inputs["x"].dtype.itemsize % 16 == 0,
        lambda c: c.elements < 4096,
    ],
)
def test_limits_carry_over_exactly(supports):
    dtypes, facts = (DType.FLOAT32, DType.BFLOAT16), call_facts(GATED)
    condition, caveat = trace_limits(supports, GATED, dtypes)
    wanted = [one.dtype in dtypes and bool(supports(one)) for one in CASES]
    assert [bool(holds(condition, facts.of_case(one))) for one in CASES] == wanted
    assert facts.checked(condition) == condition and not caveat and len(set(wanted)) == 2


@pytest.mark.parametrize(
    ("supports", "condition", "exact"),
    [
        (lambda c: c.str in ("a", "b"), "str == 'a' or str == 'b'", True),
        (lambda c: c.inputs["scale"].dtype == torch.int8, "scale_dtype == 'int8'", True),
        (lambda c: c.inputs["x"].is_contiguous and c.x_contiguous, "x_contiguous_ and x_contiguous", True),
        (lambda c: c.inputs["index"].strides == (1,), "index_contiguous", False),
        (lambda c: c.str.startswith("a"), "False", False),
        (lambda c: c.double % 1 == 0, "False", False),
        (lambda c: c.inputs["x"].values != "nan", "False", False),
    ],
)
def test_limits_are_never_too_wide(supports, condition, exact):
    found = trace_limits(supports, AWKWARD)
    assert (found.condition, not found.caveat) == (condition, exact)


def test_a_fit_finds_rules_in_the_ops_own_sizes(tmp_path):
    models = {
        "torch": lambda c: 1000,
        "small": lambda c: 100 if c.rows * c.d <= 4096 else 4000,
        "dense": lambda c: 200 if c.inputs["w"].is_contiguous and c.mode != WORDS[2] else 3000,
    }
    cases = gated_cases(300, causal=False, dtype="float32")
    table = fitted(tmp_path, modelled(list(cases), models))
    bakeoff.save_table(table, tmp_path / "table.json")
    table = bakeoff.load_table(tmp_path / "table.json")
    assert json.loads((tmp_path / "table.json").read_text())["version"] == 5
    assert table.trees[0].quality["held_out"]["regret_geomean"] < 1.1 and "True é" in summary(table)

    x, w = meta(512, 1024), meta(512)
    assert table.choose(meta(8, 64), meta(32)) == "small"
    assert table.choose(x, w, 1e-5, WORDS[1], False, "ignored") == table.choose(w=w, x=x) == "dense"
    assert table.choose(x, meta(1024)[::2]) == table.choose(x, w, mode=WORDS[2]) == "torch"
    assert table.choose(meta(2**20, 1024), w) == "dense"
    not_measured = [
        table.choose(x, w, causal=True),
        table.choose(x, w, backward=True),
        table.choose(x.bfloat16(), w.bfloat16()),
    ]
    not_declared = [table.choose(x, w.half()), table.choose(meta(8, 62), meta(31)), table.choose(x, w, mode="other")]
    assert set(not_measured + not_declared) == {"torch"}

    regrets = bakeoff.regrets(bakeoff.load(tmp_path / "run.db"), table)
    assert list(regrets) == ["op", "rows", "d", "environment", "case", "variant", "cost_us", "regret", "calls"]
    assert regrets["regret"].quantile(0.95) == 1


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ((meta(8, 64),), {}, r"is given as \(x, w, eps"),
        ((meta(8, 64), meta(32)), {"epsilon": 1}, "is given as"),
        ((meta(8, 64), meta(32), 0.1), {"eps": 0.1}, "is given as"),
        ((meta(8, 64), meta(32), "small"), {}, "eps must be of type float"),
        ((meta(64), meta(32)), {}, r"x has the shape \[64\]"),
        ((meta(8, 64), meta(30)), {}, r"the axis 2\*d of x cannot be 64 long, d = 30"),
    ],
)
def test_a_call_that_does_not_fit_the_op_is_refused(arguments, named, message):
    with pytest.raises(bakeoff.InvalidArgument, match=message):
        bakeoff.load_table(FIXTURE).choose(*arguments, **named)


def test_sizes_that_stand_only_in_expressions_are_worked_out():
    op = declared(packed, inputs={"x": "batch*heads*d", "ends": "batch+1"})
    root = Split("batch == 4 and d == 6", Leaf("mine"), Leaf("torch"))
    table = Table([Tree(op, ENVIRONMENT, "eager", {"mine": Entry("1", "True")}, "torch", (), "True", root)])
    assert [table.choose(meta(48), meta(5), heads=heads) for heads in (2, 3)] == ["mine", "torch"]
    with pytest.raises(bakeoff.InvalidArgument, match="do not show heads, d; give heads="):
        table.choose(meta(48), meta(5))


def test_an_inconclusive_result_wins_nothing(tmp_path):
    def unsure(one, name, time_us):
        return dataclasses.replace(ok(one, name, time_us), status=Status.INCONCLUSIVE)

    cases = CASES[:40]
    results = [result for one in cases for result in (ok(one, "torch", 1000), unsure(one, "hollow", 1))]
    results += [unsure(one, "mine", 1) if at == 0 else ok(one, "mine", 100) for at, one in enumerate(cases)]
    table = fitted(tmp_path, results)
    assert [(leaf.variant, leaf.cases) for leaf in table.trees[0].leaves] == [("mine", len(cases))]
    assert table.trees[0].quality["left_out"] == {"hollow": "its results are all inconclusive"}
    frame = bakeoff.load(tmp_path / "run.db")
    assert bakeoff.regrets(frame, table)["regret"].max() == 1
    with pytest.raises(bakeoff.InvalidArgument, match="inconclusive"):
        bakeoff.fit(frame[frame["variant"] == "hollow"], fallback="hollow")


def test_a_table_says_that_it_may_lose_precision(tmp_path):
    results = [r for one in CASES[:9] for r in (ok(one, "torch", 1000), ok(one, "rough", 100, precision="tf32"))]
    store(tmp_path / "run.db", results, ops={"gated": GATED})
    bakeoff.save_table(bakeoff.fit(bakeoff.load(tmp_path / "run.db"), precision="tf32"), tmp_path / "table.json")
    table = bakeoff.load_table(tmp_path / "table.json")
    for text in (summary(table), *(bakeoff.export(table, format) for format in ("python", "cpp", "markdown"))):
        assert "only as accurate as tf32" in text
    rows = csv.DictReader(io.StringIO(bakeoff.export(table, "csv")))
    assert {(row["variant"], row["precision"]) for row in rows} == {("torch", ""), ("rough", "tf32")}


def test_what_a_table_holds_of_a_plain_variant(tmp_path):
    frame = bakeoff.load(store(tmp_path / "run.db", modelled(topk_cases(3), {"torch": lambda c: 9})))
    bakeoff.save_table(bakeoff.fit(frame), tmp_path / "table.json")
    data = json.loads((tmp_path / "table.json").read_text())
    assert data["version"] == 5 and data["trees"][0]["variants"] == {"torch": {"source_hash": "1", "limits": "True"}}
    assert "kInt32, kInt64, kOther, kInt8," in bakeoff.export(bakeoff.fit(frame), "cpp")


def test_a_stored_table_of_format_2_is_read_without_torch_or_pandas():
    table = bakeoff.load_table(FIXTURE)
    assert [table.choose(meta(rows, 1024), meta(512)) for rows in (2, 512)] == ["small", "dense"]
    code = f"import sys, bakeoff; bakeoff.load_table({str(FIXTURE)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert {"torch", "pandas", "scipy", "rich"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"2*d"', '"exit()"'),
        ('"2*d"', '"2*e"'),
        ('"d % 2 == 0"', '"d.real"'),
        ('"causal"', '"a=exit()"'),
        ('"name": "eps"', '"name": "aligned"'),
        ('"sizes"', '"other"'),
    ],
)
def test_a_table_with_a_spoilt_declaration_is_refused(tmp_path, before, after):
    assert before in FIXTURE.read_text()
    (tmp_path / "table.json").write_text(FIXTURE.read_text().replace(before, after))
    with pytest.raises(bakeoff.InvalidArgument):
        bakeoff.load_table(tmp_path / "table.json")


def awkward_table():
    limits = {
        "a": "new_arg & new_arg - 1 == 0 or not x_contiguous_",
        "b": f"char != {WORDS[1]!r} and (min - 5) // 2 % 3 != 1",
        "c": "scale_dtype == 'int8' or aligned and x_contiguous",
        "d": f"str in ('any', {WORDS[2]!r}) and scale_contiguous",
        "e": "index_contiguous",
    }
    low = Split("new / rank <= 0.75", Leaf("a"), Split("double <= 0.25", Leaf("b"), Leaf("torch")))
    root = Split("elements * itemsize <= 20000", low, Split("dtype == 'bool'", Leaf("c"), Leaf("d")))
    variants = {name: Entry("1", rule) for name, rule in limits.items()}
    eager = Tree(AWKWARD, ENVIRONMENT, "eager", variants, "e", ("c",), "EOF * wanted_ <= 200", root)
    return Table([eager, dataclasses.replace(eager, mode="graph", root=low)])


def awkward_calls(table, count):
    """An exported function's arguments, and the answer of the tree, which is that of `choose` too."""
    rng = random.Random(0)
    for _ in range(count):
        new, eof, rank, side = (rng.randint(1, 12) for _ in range(4))
        last, wanted = rng.choice([4, 8, 24, 24, 5]), rng.choice([0, 2, 4, 6, 10, 18, 18, 3, 20])
        dtype, own = rng.choice(["float32", "float16", "bool"] * 3 + ["int16"]), rng.choice(["float32", "int8"])
        args = [rng.randint(0, 9), rng.choice(WORDS * 3 + ["new"]), rng.choice(["any", *WORDS]), rng.random() < 0.7]
        args.append(rng.choice([0.25, 0.5, -1e-9]))
        shapes = [(dtype, (new, max(eof, 3, rank) + args[0], last)), ("int64", (rank,)), (own, (eof, side**2, wanted))]
        tensors = [meta(*shape, dtype=getattr(torch, name)) for name, shape in shapes]
        for at, x in enumerate(tensors):
            step, offset = rng.choice([(1, 0)] * 4 + [(2, 0), (1, 1)])
            tensors[at] = x.as_strided(x.shape, [stride * step for stride in x.stride()], offset)
        layout = [*(x.is_contiguous() for x in tensors), not any(x.storage_offset() for x in tensors)]
        call, graph = [new, eof, rank, last, side, wanted, dtype, *args, own, *layout], rng.random() < 0.5
        tree = table.find("awkward", "graph" if graph else "eager")
        known = tree.facts.evaluate({one.name: value for one, value in zip(tree.facts.parameters, call, strict=True)})
        assert known["elements"] == sum(x.numel() for x in tensors)
        assert table.choose(*tensors, *args, graph=graph) == tree.decide(known)
        yield [*call, graph], tree.decide(known)


def test_python_and_cpp_agree_with_the_table(tmp_path):
    bakeoff.save_table(awkward_table(), tmp_path / "table.json")
    table = bakeoff.load_table(tmp_path / "table.json")
    calls, answers = zip(*awkward_calls(table, 1000), strict=True)
    assert set(answers) == {"torch", *"abcde"}

    # Beside an op with a dim, as one table may hold both.
    along_dim = Tree(SIGNATURES["topk"], ENVIRONMENT, "eager", {}, "torch", (), "True", Leaf("torch"))
    table, module = Table([*table.trees, along_dim]), {}
    exec(bakeoff.export(table, "python"), module)
    assert tuple(module["choose_awkward"](*call) for call in calls) == answers
    assert module["choose_awkward"](2, 2, 4, 8, 2, 2, torch.float32) == "a"
    assert table.choose(meta(9), 2, op="topk") == "torch"

    def spelt(call):
        return ", ".join(f"DType({DTYPES.index(value)})" if value in DTYPES else literal(value) for value in call)

    (tmp_path / "table.h").write_text(bakeoff.export(table, "cpp"))
    (tmp_path / "main.cpp").write_text(f"""
        #include <cstdio>
        #include "table.h"
        using namespace bakeoff;
        static_assert(choose_awkward(2, 2, 4, 8, 2, 2, DType::kFloat32) == AwkwardVariant::kA);
        constexpr AwkwardVariant chosen[] = {{{", ".join(f"choose_awkward({spelt(call)})" for call in calls)}}};
        int main() {{
          for (auto one : chosen) std::puts(kAwkwardVariantNames[int(one)]);
        }}""")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["g++", *flags, "main.cpp"], cwd=tmp_path, check=True)
    assert tuple(subprocess.check_output([tmp_path / "a.out"], text=True).split()) == answers


def test_neighbours_are_valid_and_no_larger(tmp_path):
    np.save(tmp_path / "w.npy", np.ones(96, np.float32))
    given = {"rows": 40, "layout": {"x": "strides:1,50"}, "values": {"w": "file:w.npy"}, "mode": WORDS[1]}
    parent, rng = GATED.case(given, tmp_path), random.Random(0)
    drawn = {neighbour(GATED, parent, parent.elements, rng) for _ in range(100)}
    assert len(drawn) > 30 and min(one.d for one in drawn) < parent.d < max(one.d for one in drawn)
    for one in drawn:
        assert GATED.case(one.to_data()) == one and one.elements <= parent.elements and one.mode == WORDS[1]
        assert inputs_of(one)["x"].strides == (1, one.rows)


def test_neighbours_keep_a_multiple_that_many_of_a_specs_sizes_share():
    cases, rng = [GATED.case({"rows": 16 * at + 1, "d": 64 * at}) for at in range(1, 7)], random.Random(0)
    multiples = multiples_in(GATED, cases)
    drawn = {neighbour(GATED, cases[3], cases[-1].elements, rng, multiples) for _ in range(100)}
    assert (multiples["rows"], multiples["d"]) == (1, 64) and multiples_in(GATED, cases[:5]) == {}
    assert len({one.d for one in drawn}) > 5 and all(one.d % 64 == 0 for one in drawn)


def test_a_table_tells_multiples_of_16_from_other_sizes(tmp_path):
    cases = [GATED.case({"rows": rows, "d": 64}) for rows in range(8, 800, 8)]
    models = {"torch": lambda case: 100.0, "vectors": lambda case: 300.0 if case.rows % 16 else 50.0}
    (tree,) = bakeoff.fit(
        bakeoff.load(store(tmp_path / "r.db", modelled(cases, models), ops={GATED.name: GATED}))
    ).trees
    picks = [tree.decide(tree.facts.of_case(GATED.case({"rows": rows, "d": 64}))) for rows in (100, 112, 1001, 1008)]
    assert picks == ["torch", "vectors"] * 2


def test_a_specs_own_cases_weigh_as_much_as_the_new_shapes(tmp_path):
    cases = [GATED.case({"rows": rows, "d": 64}) for rows in range(1, 41)]
    rows = bakeoff.load(
        store(tmp_path / "r.db", [ok(c, name, 9.0) for c in cases for name in "ab"], ops={GATED.name: GATED})
    )
    for asked, weight in [(30, 1), (10, 3), (1, 8)]:
        weighed = with_the_spec_in_front(rows, cases[:asked]).set_index("case")["weight"]
        assert [set(weighed[case.key]) for case in cases] == [{weight}] * asked + [{1}] * (40 - asked)


class ModelledSweep:
    """Each case takes a second on a clock of its own."""

    def __init__(self, out, models):
        self.out, self._models, self._held = out, models, set()

    def monotonic(self):
        return len(self._held)

    def cases_held(self):
        return set(self._held)

    def measure(self, cases, deadline=float("inf")):
        new = [one for one in cases if one.key not in self._held][: max(int(min(deadline - self.monotonic(), 99)), 1)]
        store(self.out, modelled(new, self._models), ops={"gated": GATED})
        self._held |= {one.key for one in new}


def test_tune_narrows_a_boundary_that_the_spec_leaves_open(tmp_path, monkeypatch):
    sweep = ModelledSweep(tmp_path / "run.db", {"torch": lambda c: 1000, "mine": lambda c: 100 if c.d < 90 else 9000})
    monkeypatch.setattr(tune, "time", sweep)
    cases = [GATED.case({"rows": 16, "d": d}) for d in (48, 200)]
    tune.Tuner(sweep, {"gated": GATED}, 0).run(cases, deadline=50)
    frame = bakeoff.load(sweep.out)
    assert frame["case"].nunique() > 40 and not (frame["d"] % 2).any()
    table = bakeoff.fit(frame)
    assert [table.choose(meta(16, 2 * d), meta(d)) for d in (76, 104)] == ["mine", "torch"]
