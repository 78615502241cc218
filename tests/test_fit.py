"""Fits to made-up times, where the best rule is known."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

import bakeoff
from bakeoff.harness.common import Status
from bakeoff.harness.dispatch.fitting.summary import summary
from bakeoff.harness.dispatch.tables import Leaf, Split, Table
from bakeoff.harness.dispatch.tables.staleness import misfits
from bakeoff.harness.ops import Result
from tests.helpers import ROOT, case, run
from tests.made_up import forced, modelled, ok, store, topk_cases

pytestmark = pytest.mark.filterwarnings("ignore::bakeoff.StaleTable")
CASES = topk_cases(300)
MODELS = {
    "torch": lambda c: 1000,
    "short": lambda c: 100 if c.n <= 1024 else 4000,
    "long": lambda c: 200 if c.n > 1024 and c.k <= 64 else 3000,
    "idle": lambda c: 5000,
}


@pytest.fixture
def fitted(tmp_path):
    def fitted(results, supports=None, environment=None, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.db"
        return bakeoff.fit(bakeoff.load(store(path, results, supports, **environment or {})), **options)

    return fitted


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_it_says_when_it_had_too_few_cases(fitted):
    assert "too few cases" in summary(fitted(modelled(CASES[:20], MODELS)))
    assert "too few" not in summary(fitted(modelled(CASES, MODELS)))


def test_it_finds_the_rule_and_reports_on_it(tmp_path):
    done = run(
        "fit", store(tmp_path / "run.db", modelled(CASES, MODELS)), "--out", tmp_path / "table.json", "--verbose"
    )
    table = bakeoff.load_table(tmp_path / "table.json")
    (tree,) = table.trees
    assert {(condition, leaf.variant) for condition, leaf in tree.rules()} == {
        ("n <= 1024", "short"),
        ("n > 1024 and k <= 64", "long"),
        ("n > 1024 and k > 64", "torch"),
    }
    assert table.choose(meta(8, 1024), 5, 1) == table.choose(meta(8, 1024), k=5, sorted=True) == "short"
    assert table.choose(meta(8, 1024), k=5, sorted=False) == "torch"  # no such call was measured
    assert table.choose(meta(8, 1025), 5, -1, True, True) == "long"
    held_out = tree.quality["held_out"]
    assert held_out["cases"] == len(CASES) and held_out["regret_geomean"] < 1.02 and held_out["over_baseline"] > 3
    assert held_out["best_single"] == "short" and 3 < held_out["over_best_single"] < held_out["over_baseline"]
    assert "Never needed: idle." in done.stdout and "95th percentile" in done.stdout
    assert (tree.environment["hardware"], tree.environment["timer"], tree.variants["long"].source_hash) == (
        "Abacus",
        "wall",
        "1",
    )


def test_it_minimises_regret_and_does_not_count_wins(fitted):
    models = {"torch": lambda c: 9000, "often": lambda c: 100 if c.n % 5 else 5000, "safe": lambda c: 110}
    assert fitted(modelled(CASES, models), leaves=1).choose(meta(8, 999), 5) == "safe"


def test_held_out_regret_is_not_the_fitted_one(fitted):
    noise = {"torch": lambda c: 9000, "odd": lambda c: 100 * 9 ** (c.n % 2), "even": lambda c: 900 / 9 ** (c.n % 2)}
    quality = fitted(modelled(CASES, noise)).trees[0].quality
    assert quality["fitted"]["regret_geomean"] < 2 < 2.5 < quality["held_out"]["regret_geomean"]


def test_a_gain_within_noise_keeps_the_fallback(fitted):
    slight = [ok(one, name, us) for one in CASES for name, us in (("torch", 1000), ("mine", 970))]
    unsure = [ok(one, name, us, high_us=1100) for one in CASES for name, us in (("torch", 1000), ("mine", 800))]
    assert [fitted(results).trees[0].names for results in (slight, unsure)] == [["torch"]] * 2


def test_far_from_the_measured_cases_it_falls_back(fitted):
    table = fitted(modelled(CASES, {"torch": lambda c: 1000, "mine": lambda c: 10}))
    assert table.choose(meta(8, 2**20), 5) == "mine"
    far = [meta(8, 2), meta(99, 8).T, meta(0, 99), meta(), meta(8, 99).half()]
    assert {table.choose(x, 1) for x in [*far, meta(8, 99, dtype=torch.uint8)]} == {"torch"}


def test_a_clear_winner_carries_on_within_its_limits(fitted, tmp_path):
    def mine(case):
        return 10 if case.n > 1000 else 850  # on short rows the gain is slight

    supports = {"mine": lambda case: case.n <= 2**30}
    models = {"torch": lambda case: 1000, "mine": mine, "spare": lambda case: 900 if case.n > 1000 else 700}
    bakeoff.save_table(fitted(modelled(CASES, models, supports), supports), tmp_path / "table.json")
    table = bakeoff.load_table(tmp_path / "table.json")
    calls = {(8, 99): "spare", (2**20, 99): "spare", (8, 2**30): "mine", (2**20, 2**12): "mine", (8, 2**31): "torch"}
    assert {shape: table.choose(meta(*shape), 1) for shape in calls} == calls
    assert {shape: table.trees[0].choose_for(case("topk", list(shape), k=1)) for shape in calls} == calls
    assert "and carries on to larger rows, n" in bakeoff.export(table, "markdown")

    slight = fitted(modelled(CASES, {"torch": lambda case: 1000, "mine": lambda case: 850}))
    assert [slight.choose(meta(8, n), 1) for n in (2**20, 2**24)] == ["mine", "torch"]


def test_a_table_of_format_3_opens():
    """Never regenerate the fixture: every later version must read this very file."""
    table = bakeoff.load_table(ROOT / "tests" / "fixtures" / "table-format-3.json")
    assert [table.choose(meta(rows, 4096), 0) for rows in (64, 2**20)] == ["mine", "torch"]  # that was never checked
    assert table.trees[0].open_sizes
    assert table.choose(meta(64, 2**20), 0) == "torch"


def test_limits_hold_where_no_case_showed_them(fitted):
    supports = {"narrow": lambda c: c.n % 4096 != 7 and c.largest}
    models = {"torch": lambda c: 1000, "narrow": lambda c: 10, "wide": lambda c: 20}
    results = modelled(
        [*CASES, case("topk", [4, 4103], k=2), case("topk", [4, 99], k=2, largest=False)], models, supports
    )
    table = fitted(results, supports)
    assert [table.choose(meta(8, n), 5) for n in (8198, 8199, 8200)] == ["narrow", "wide", "narrow"]
    assert table.choose(meta(8, 8200), 5, largest=False) == "wide"


def test_a_variant_that_failed_is_not_picked(fitted):
    failing, notes = CASES[17], []
    for status in (Status.WRONG, Status.ERROR, Status.CRASH, Status.OOM, Status.TIMEOUT, Status.UNSUPPORTED):
        models = {"torch": lambda c: 1000, "mine": lambda c, status=status: status if c == failing else 1}
        tree = fitted(modelled(CASES[:60], models), say=notes.append).trees[0]
        assert tree.choose_for(failing) == "torch"
        assert ("mine" in tree.names) == (status in (Status.OOM, Status.TIMEOUT, Status.UNSUPPORTED))
    assert notes[0] == "topk: mine is left out: it failed (wrong: it failed)" and len(notes) == 3


def test_a_sample_of_a_large_run_keeps_the_failures(fitted, monkeypatch):
    monkeypatch.setattr("bakeoff.harness.dispatch.fitting.learning._AMPLE_CALLS", 30)
    models = {"torch": lambda c: 1000, "mine": lambda c: Status.OOM if c in CASES[:3] else 1}
    tree = fitted(modelled(CASES, models)).trees[0]
    assert sum(leaf.cases for _, leaf in tree.rules()) < 60 and "mine" in tree.names
    assert {tree.choose_for(one) for one in CASES[:3]} == {"torch"}


def test_a_bad_pattern_weighs(fitted):
    models = {"torch": lambda c: 1000, "brittle": lambda c: 1800 if c.values == "ties" else 100, "even": lambda c: 300}
    plain = [one.replace(values=values) for one in CASES[:30] for values in ("normal", "uniform", "negative")]
    assert fitted(modelled(plain, models)).trees[0].names == ["torch", "brittle"]
    with_ties = plain + [one.replace(values="ties") for one in CASES[:30]]
    assert fitted(modelled(with_ties, models)).trees[0].names == ["torch", "even"]


def test_calls_weight_the_fit(fitted):
    for hot, winner in ((100, "short"), (5000, "long")):
        cases = [case("topk", [8, n], k=4, calls=1000 if n == hot else 1) for n in (100, 200, 5000, 6000)]
        assert fitted(modelled(cases, MODELS), leaves=1).choose(meta(8, 300), 4) == winner


def test_eager_calls_pay_for_the_host_and_graphs_do_not(fitted):
    times = {"torch": (50, 10), "many_launches": (10, 200), "syncs": (1, 0)}
    results = [ok(one, name, us, host_us=host) for one in CASES[:30] for name, (us, host) in times.items()]
    cold = {"device": "cuda", "timer": "cold"}
    table = fitted(results, environment=cold, variants=["many_launches"])
    assert [table.choose(meta(8, 999), 4, graph=graph) for graph in (False, True)] == ["torch", "many_launches"]
    table = fitted(results, environment=cold)
    assert [table.choose(meta(8, 999), 4, graph=graph) for graph in (False, True)] == ["syncs", "many_launches"]


def test_variants_and_fallback_restrict_a_table(fitted):
    results = modelled(CASES, MODELS)
    table = fitted(results, variants=["short"], fallback="long")
    assert table.trees[0].names == ["long", "torch", "short"] and table.choose(meta(8, 2**30), 1) == "long"
    for options, message in [({"variants": ["shrt"]}, "did you mean 'short'"), ({"fallback": "x"}, "has no time")]:
        with pytest.raises(bakeoff.InvalidArgument, match=message):
            fitted(results, **options)


def test_shards_are_fitted_together_and_other_hardware_apart(tmp_path):
    shards = [store(tmp_path / f"{i}.db", modelled(CASES[i:80:2], MODELS), torch=str(i)) for i in range(2)]
    other = store(tmp_path / "other.db", modelled(CASES[:20], MODELS | {"idle": lambda c: 1}), hardware="Slide rule")
    trees = bakeoff.fit(bakeoff.load(*shards, other)).trees
    assert [(t.environment["hardware"], t.quality["fitted"]["cases"], "idle" in t.names) for t in trees] == [
        ("Abacus", 80, False),
        ("Slide rule", 20, True),
    ]


def test_what_lies_in_the_data_is_no_feature(fitted):
    cases = [
        case("index_select", [99, 8], dim=0, indices=n, order=o) for n in (8, 800) for o in ("sorted", "scattered")
    ]
    models = {"torch": lambda c: 100, "mine": lambda c: 20 if c.indices > 99 else 50 if c.order == "sorted" else 900}
    table = fitted(modelled(cases, models))
    assert [table.choose(meta(99, 8), 0, index=meta(count)) for count in (8, 800)] == ["torch", "mine"]


def test_other_hardware_and_changed_code_get_a_warning_that_says_how_to_refit(recwarn):
    x, table = torch.ones(9, 9), forced({"sum": "numba_tiles"})
    assert table.choose(x, 0) == "numba_tiles" and not recwarn
    (tree, _), changed = table.trees, {"numba_tiles": table.trees[0].variants["numba_tiles"]._replace(source_hash="0")}
    for changes, message, picked in [
        ({"environment": tree.environment | {"hardware": "Abacus"}}, "was fitted on Abacus", "numba_tiles"),
        ({"environment": tree.environment | {"device": "cuda"}}, "has no rules for", "torch"),
        ({"variants": changed}, "before a change to numba_tiles", "numba_tiles"),
    ]:
        with pytest.warns(bakeoff.StaleTable, match=f"{message}.*bakeoff tune"):
            assert forced({"sum": "numba_tiles"}, **changes).choose(x, 0) == picked


def test_a_table_follows_the_architecture_of_a_gpu():
    def fitted_on(name):
        tree = forced({"sum": "torch"}).trees[0]
        return replace(tree, environment=tree.environment | {"device": "cuda", "hardware": f"NVIDIA {name}"})

    a100, h100, h200 = trees = tuple(map(fitted_on, ["A100-SXM4-80GB", "H100 80GB HBM3", "H200"]))
    table = Table(trees)
    for name, wanted in {"H200": h200, "GH200 480GB": h100, "H100 PCIe": h100, "A100 80GB PCIe": a100}.items():
        assert table.find("sum", "eager", "cuda", f"NVIDIA {name}") is wanted
        assert not misfits(wanted, f"NVIDIA {name}")
    for name in ["A100 80GB PCIe", "H100 80GB HBM3 MIG 1g.10gb", "H20", "GeForce RTX 4090"]:
        assert misfits(h100, f"NVIDIA {name}") == [f"was fitted on NVIDIA H100 80GB HBM3, and this is NVIDIA {name}"]


def test_a_table_of_format_1_opens_whole():
    """Never regenerate the fixture: every later version must read this very file."""
    table = bakeoff.load_table(ROOT / "tests" / "fixtures" / "table-format-1.json")
    calls = [(1024, 5), (1023, 5), (2000, 64), (2000, 65), (2**30, 1)]
    assert [table.choose(meta(8, n), k) for n, k in calls] == ["short", "torch", "long", "torch", "torch"]
    assert table.trees[0].quality["never_needed"] == ["idle"] and table.trees[0].environment["hardware"] == "Abacus"


def edited(change):
    def edit(path):
        data = json.loads(path.read_text())
        change(data)
        path.write_text(json.dumps(data))

    return edit


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text(path.read_text()[:500]), "damaged"),
        (lambda path: path.write_text('{"name": "my settings"}'), "not a .*dispatch table"),
        (lambda path: path.write_bytes(b"\xff\x00SQLite"), "not"),
        (edited(lambda data: data.update(version=99)), "format version 99"),
        (edited(lambda data: data["trees"][0].pop("root")), "damaged"),
        (edited(lambda data: data["trees"][0].update(root={"use": "ghost"})), "ghost"),
        (edited(lambda data: data["trees"][0].update(measured="exit()")), "not a condition"),
    ],
)
def test_another_file_is_refused_and_never_overwritten(tmp_path, spoil, message):
    path = tmp_path / "table.json"
    table = bakeoff.load_table(shutil.copy(ROOT / "tests" / "fixtures" / "table-format-1.json", path))
    spoil(path)
    before = path.read_bytes()
    for use in (bakeoff.load_table, lambda path: bakeoff.save_table(table, path)):
        with pytest.raises(bakeoff.InvalidArgument, match=message):
            use(path)
    assert path.read_bytes() == before


def test_a_run_with_nothing_to_fit_is_refused(fitted):
    with pytest.raises(bakeoff.InvalidArgument, match="no time to fit"):
        fitted([Result(CASES[0], "torch", "1", Status.OOM)])
    with pytest.raises(bakeoff.InvalidArgument, match="format 1"):
        bakeoff.fit(bakeoff.load(ROOT / "tests" / "fixtures" / "run-format-1.db"))


def test_alignment_is_told_by_the_address():
    table = forced({"sum": "numba_tiles"}, root=Split("aligned", Leaf("numba_tiles"), Leaf("torch")))
    array = torch.zeros(64).numpy()
    tensors = [torch.from_numpy(array), torch.from_numpy(array[1:]), torch.from_numpy(array[1:])[3:], meta(64)[1:]]
    assert [table.choose(x, 0) for x in tensors] == ["numba_tiles", "torch", "numba_tiles", "torch"]


@pytest.mark.parametrize(("calls", "routed_from"), [(1, 2**16), (1000, 2**11)])
def test_routing_starts_where_a_call_repays_its_interception_and_its_share_of_a_plan(fitted, calls, routed_from):
    cases = [case("topk", [2**power], k=1).replace(calls=calls) for power in range(4, 24)]
    table = fitted(modelled(cases, {"torch": lambda c: 1 + c.n / 100, "mine": lambda c: 1 + c.n / 200}))
    assert table.trees[0].routed_from == routed_from
