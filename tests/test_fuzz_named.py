"""The fuzzer on ops from references, and its steering. test_reference_faults.py has the kinds of fault."""

import itertools

import pytest

import bakeoff
from bakeoff.harness.common import InvalidArgument, Status
from bakeoff.harness.fuzz import cliffs
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.cases.steering import Steering
from bakeoff.harness.fuzz.findings import require_current, stored_findings
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.pace import Pace
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import Result, Trial, setting_of
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.workers import Setup, Worker
from tests.helpers import ROOT, batch_of, large_cases, run

PLUGIN = str(ROOT / "tests" / "plugins" / "steered.py")
BUDGET = 600


@pytest.fixture(scope="module")
def worker():
    with Worker(Setup("cpu", (PLUGIN,), threads=1)) as worker:
        yield worker


def space(worker, op, variants=("torch",), pins=(), spec=None):
    catalogue = worker.catalogue()
    steering = Steering.read(catalogue.signature(op), catalogue.ops, dict(pins), spec and [spec], 0)
    return Space.of(worker, catalogue.signature(op), variants, steering)


def drawn(space, count=300):
    return [trial.case for trial in batch_of(space, count).draw()]


@pytest.fixture
def hunt(worker, monkeypatch):
    monkeypatch.setattr("bakeoff.harness.fuzz.hunt._SHRINK_SECONDS", BUDGET)
    monkeypatch.setattr(worker, "retire", lambda: None)  # these faults keep no state, and a fresh worker is slow

    def search(op, name, folder=None, cases=40):
        hunt = Hunt(Runner(worker, timeout=BUDGET), worker.catalogue().signature(op), [name], folder, lambda line: None)
        hunt.run(budget=BUDGET, most_trials=cases, seed=0)
        return hunt

    return search


def test_draws_are_valid_varied_and_bounded_by_the_references_work(worker):
    cases = drawn(space(worker, "scores"), 600)
    assert len(cases) > 590 and all(c.heads % c.groups == 0 for c in cases)
    assert 2**20 < max(c.heads * c.seq**2 for c in cases) <= 2**22
    assert sum(len({1, c.heads, c.groups, c.seq, c.d}) == 5 for c in cases) > 60
    assert any(c.heads > 65535 for c in cases) and any(
        c.heads % 32 == c.seq % 32 == 1 < min(c.heads, c.seq) for c in cases
    )
    for key, word in (("layout", "transposed"), ("values", "normal*0.0001"), ("values", "normal+1000")):
        seen = {(setting_of(c, key, "q") == word, setting_of(c, key, "k") == word) for c in cases}
        assert {(True, False), (False, True)} <= seen


def test_a_finding_names_the_tensor_and_its_reproducer_runs(hunt, tmp_path):
    finding = hunt("scale", "ignores_the_stride", tmp_path).findings[0]
    layout = setting_of(finding.trials[0].case, "layout", "weight")
    assert layout in ("stepped", "sliced") and finding.lines()[1:3] == [
        f"  smallest case: scale rows=1 d=2 negate=false float32 weight={layout} seed=0",
        f"  depends on: the layout of weight ({layout})",
    ]
    assert bakeoff.replay(dict(stored_findings(tmp_path))[finding.path]) == 1


def test_draws_and_shrinking_stay_inside_a_variants_limits(hunt):
    search = hunt("scale", "narrow")
    assert str(search.findings[0].trials[0].case) == "scale rows=300 d=96 negate=true float16"
    assert Status.UNSUPPORTED not in search.runner.tally["narrow"]


def test_sizes_that_constrain_each_other_shrink_together(hunt):
    case = hunt("scores", "wraps_the_groups").findings[0].trials[0].case
    assert (case.heads, case.groups, case.seq, case.d) == (4, 2, 1, 8)


def test_a_reference_that_rejects_its_own_shapes_is_bad_input(hunt):
    with pytest.raises(InvalidArgument, match="misdeclared"):
        hunt("misdeclared", "torch")


def test_pinned_keys_hold_and_the_rest_varies(worker):
    cases = drawn(space(worker, "scores", pins={"groups": 3, "dtype": "fp16", "layout.k": "stepped"}))
    assert {(c.groups, c.dtype, setting_of(c, "layout", "k")) for c in cases} == {(3, "float16", "stepped")}
    assert len({c.heads for c in cases}) > 20 and len({setting_of(c, "layout", "q") for c in cases}) > 5
    cases = drawn(space(worker, "topk", pins={"k": 100, "dim": 1, "values": "ties"}), 100)
    assert {(c.k, c.dim, c.values) for c in cases} == {(100, 1, "ties")} and len({c.shape for c in cases}) > 30


@pytest.mark.parametrize(
    ("op", "pins", "words"),
    [
        ("scores", {"haeds": 4}, "heads"),
        ("scores", {"heads": 4, "groups": 3}, "heads % groups == 0"),
        ("scores", {"d": 9}, "one of 8, 24"),
        ("scores", {"layout.v": "stepped"}, "unknown tensor"),
        ("topk", {"shape": "4x5", "k": 6}, "k <= n"),
    ],
)
def test_pins_that_no_case_has_are_refused(worker, op, pins, words):
    with pytest.raises(InvalidArgument, match=f"--set.*{words}"):
        space(worker, op, pins=pins)


def test_a_spec_gives_the_sizes(worker, write):
    spec = str(
        write("two.toml", '[[grid]]\nop = "scale"\nrows = [3, 5]\nd = 7\n[[case]]\nop = "topk"\nshape = [2, 9]\nk = 4')
    )
    cases = drawn(space(worker, "scale", spec=spec), 60)
    assert {(c.rows, c.d, c.dtype, c.negate) for c in cases} == {(3, 7, "float32", False), (5, 7, "float32", False)}
    old = drawn(space(worker, "topk", spec=spec), 60)
    assert {(c.shape, c.k, c.dtype) for c in old} == {((2, 9), 4, "float32")}
    assert all(len({c.layout for c in some}) > 5 and len({c.values for c in some}) > 5 for some in (cases, old))
    with pytest.raises(InvalidArgument, match="no case of scores"):
        space(worker, "scores", spec=spec)


def test_large_cases_pass_2_to_the_31_bytes(worker):
    cases = large_cases(space(worker, "scale"), 40)
    assert all(max(x.placement.length * x.dtype.itemsize for x in c.inputs.values()) > 2**31 for c in cases)
    assert {c.elements > 2**28 for c in cases} == {True, False}


def test_a_slow_variant_is_spared_what_it_could_not_finish(worker):
    scale = space(worker, "scale")
    pace = Pace(scale, seconds=3)

    def trial(rows):
        return Trial(scale.op.case({"rows": rows, "d": 4}))

    for rows in (1, 2, 3, 5, 20):
        pace.record("loops", trial(rows), 0.01 * rows)
        pace.record("quick", trial(rows * 100), 0.001)
    assert pace.allows("loops", trial(200)) and pace.allows("quick", trial(70_000))
    assert not pace.allows("loops", trial(70_000))


def test_a_case_on_which_the_reference_crawls_is_given_up_and_is_no_finding(write, monkeypatch):
    plugin = """
        import time, bakeoff
        @bakeoff.reference(inputs={"x": "n"}, dtypes=["float32"])
        def crawls(x):
            time.sleep(600 * (not x.is_meta and len(x) > 5000))
            return x + 1
    """
    monkeypatch.setattr("bakeoff.harness.fuzz.runner._LEAST_REFERENCE_TIMEOUT", 0.5)
    with Worker(Setup("cpu", (write("crawls.py", plugin),), threads=1)) as worker:
        op, said = worker.catalogue().signature("crawls"), []
        hunt = Hunt(Runner(worker, timeout=BUDGET), op, ["torch"], None, said.append)
        for n in (10, 40_000, 20_000, 100):
            hunt.runner.timeout = 0.5 if n == 40_000 else BUDGET
            if names := hunt._takers(trial := Trial(op.case({"n": n}))):
                hunt._take_in(trial, hunt.runner.report(trial, names))
    assert said == ["the reference is too slow on crawls n=40000 float32, so such cases are left out"]
    assert hunt.tally.report()[0] == "torch: 2 ok, 1 unsupported, 1 left out as maybe too slow"


def test_the_thresholds_of_a_limit_are_drawn(write):
    plugin = """
        import bakeoff
        bakeoff.reference(inputs={"x": "rows d"}, name="plus")(lambda x: x + 1)
        bakeoff.variant("plus", name="mine", supports=lambda c: c.d < 3001 or c.d > 70_000)(lambda x: x + 1)
    """
    with Worker(Setup("cpu", (write("plus.py", plugin),), threads=1)) as worker:
        assert {3000, 70_001} <= {case.d for case in drawn(space(worker, "plus", ["mine"]))}


def test_a_reproducer_of_an_older_declaration_is_refused(worker):
    scale = worker.catalogue().signature("scale")
    with pytest.raises(InvalidArgument, match="no longer a case of scale"):
        require_current(
            [Trial(worker.catalogue().signature("scores").case({"heads": 1, "groups": 1, "seq": 1, "d": 8}))], scale
        )


@pytest.mark.parametrize(
    ("slowdown", "cause"),
    [
        (lambda case: 0.1, None),
        (lambda case: 0.9 if case.rows % 2 and case.rows > 32 else 0.1, "rows + 1"),
        (lambda case: 0.9 if case.d > 1024 else 0.1, "large d"),
        (lambda case: 0.9 if "stepped" in setting_of(case, "layout", "weight") else 0.1, "the layout of weight"),
    ],
)
def test_cliffs_are_found_along_any_size_or_tensor(worker, tmp_path, monkeypatch, slowdown, cause):
    catalogue, scale = worker.catalogue(), space(worker, "scale", ["ignores_the_stride"])

    def measure(search, variant, case, effort):
        times = {"torch": case.elements, variant.name: case.elements * slowdown(case)}
        return {
            name: Result(case, name, "", Status.OK, time_us=us, low_us=us, high_us=us) for name, us in times.items()
        }

    variants = catalogue.select(["scale"], ["ignores_the_stride"])
    search = cliffs.CliffSearch(worker, scale.op, variants, 2, 60, tmp_path, lambda line: None)
    monkeypatch.setattr(worker, "request", lambda job, **arguments: None)
    monkeypatch.setattr(worker, "retire", lambda: None)
    monkeypatch.setattr(Space, "of", lambda *arguments: scale)
    monkeypatch.setattr(cliffs.CliffSearch, "_measure", measure)
    monkeypatch.setattr(cliffs.time, "monotonic", itertools.count().__next__)
    search.run(budget=1000, seed=0)
    monkeypatch.undo()
    found = {name: cliff for (_, name), cliff in search.cliffs.items()}
    assert cause in found if cause else not found
    pairs = {case for cliff in found.values() for case in (cliff.slow.case, cliff.fast.case)}
    assert set(read_specs(map(str, tmp_path.glob("*.toml")), catalogue.ops)) == pairs


def test_a_named_variant_that_ran_no_case_is_exit_3():
    options = ["--plugin", PLUGIN, "--device", "cpu", "--cases", 5, "--budget", BUDGET, "--set", "d=3"]
    report = run("fuzz", "scale", *options, "--variant", "torch", "--variant", "takes_nothing", expect=3).stdout
    assert "torch: 5 ok" in report and "takes_nothing: 5 unsupported\n  no case was checked" in report


def test_assert_correct_takes_an_op_of_the_calling_process(own_registry):
    @bakeoff.reference(inputs={"x": "rows d", "bias": "d"})
    def shifted(x, bias):
        return x + bias

    with pytest.raises(AssertionError, match="smallest case: shifted rows=1 d=5 float32"):
        bakeoff.assert_correct(
            "shifted", lambda x, bias: x + bias[0], set={"d": 5}, device="cpu", cases=3, budget=BUDGET
        )
