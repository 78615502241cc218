"""What the fuzzer tries with no hint, what it says it did not try, and how its findings read."""

import json
import signal
import subprocess

import pytest
import torch

import bakeoff
from bakeoff import Input
from bakeoff.harness.common import Status
from bakeoff.harness.common.machine import Device
from bakeoff.harness.fuzz.cases.guesses import other_values
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.measure.checks.failures import classify
from bakeoff.harness.measure.checks.meaning import meaning_of
from bakeoff.harness.ops import REGISTRY, Meaning
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.workers import Setup, Worker
from tests.helpers import COMMAND, CPU, ROOT, run, wait_until

PLUGIN = str(ROOT / "tests" / "plugins" / "unhinted.py")
# Each wrong variant, with what its finding must say.
WRONG = {
    ("scaled_softmax", "ignores_scale"): "depends on: scale=",
    ("scaled_softmax", "first_tile_masked"): "the values of x (partmask)",
    ("scaled_softmax", "finite_start"): "-30000000",
    ("scaled_softmax", "offsets_in_32_bits"): "the layout of x (strides:",
    ("tail_sum", "one_more"): "n=4097",
    ("prefix_sum", "times_zero"): "the values of cache (poisoned)",
    ("lookup", "wraps"): "slots = [-1]",
    ("by_block_maximum", "divides_by_zero"): "NaN everywhere",
    ("tripled", "gaps_in_the_gradient"): "the layout of grad",
    ("above", "skips_the_last"): "shape",
    ("window_mean", "one_tile"): "n=65",
    ("row_maximum", "finite_mask"): "causal=",
    ("magnitude", "in_eight_bits"): "the values of q",
    ("top_bits", "takes_the_sign"): "the values of words",
    ("with_positions", "key_without_dtype"): "after a call on",
    ("with_positions", "key_without_flag"): "after a call on",
}


class Found(Exception):
    pass


def stop(line):
    raise Found


@pytest.fixture(scope="module")
def worker():
    with Worker(Setup("cpu", (PLUGIN,), threads=1)) as worker:
        yield worker


def hunt_of(worker, op, family, say):
    names = [variant.name for variant in worker.catalogue().select([op], [family])]
    return Hunt(Runner(worker, timeout=60), worker.catalogue().signature(op), names, None, say)


@pytest.mark.parametrize(("op", "name"), WRONG)
def test_a_fault_that_needs_an_unusual_call_is_found_early(worker, op, name):
    hunt = hunt_of(worker, op, name, stop)
    with pytest.raises(Found):
        hunt.run(budget=600, most_trials=60, seed=0)
    text = repr(hunt.findings[0])
    assert WRONG[op, name] in text and "precision" not in text


@pytest.mark.parametrize("op", sorted({"mixture", *(op for op, _ in WRONG)}))
def test_the_right_variant_passes_the_same_calls(worker, op):
    hunt = hunt_of(worker, op, "right", lambda line: None)
    hunt.run(budget=600, most_trials=80, seed=0)
    assert not hunt.findings, hunt.tally.report()
    assert hunt.tally.counts[hunt.variants[0]][Status.OK] >= 60


@pytest.mark.parametrize(
    ("reference", "word", "meaning"),
    [
        (lambda x, i: x[i], "padded", Meaning.REFUSED),  # it counts from the end
        (lambda x, i: x[i.clamp(min=0)], "padded", Meaning.REFUSED),
        (lambda x, i: x[0] * i[:, None], "padded", Meaning.REFUSED),  # a position, and not an index
        (lambda x, i: x.index_select(0, i), "padded", Meaning.REFUSED),
        (lambda x, i: x[i] * (i != -1)[:, None], "padded", Meaning.MEANT),
        (lambda x, i: torch.nn.functional.cross_entropy(x.T[: len(i)], i), "padded-100", Meaning.MEANT),
        (lambda x, i: x[i], "poisoned", Meaning.MEANT),
        (lambda x, i: torch.where(x > 0, x, 0), "poisoned", Meaning.REFUSED),  # it reads what has no gradient
        (lambda x, i: x.softmax(-1), "partmask", Meaning.MEANT),
        (lambda x, i: x.softmax(-1), "rowmask", Meaning.NOT_FINITE),
        (lambda x, i: 2 * x, "partmask", Meaning.NOT_FINITE),
        (lambda x, i: x / x.norm(dim=-1, keepdim=True), "zeroblocks", Meaning.NOT_FINITE),
    ],
)
def test_the_reference_decides_what_is_meant(own_registry, reference, word, meaning):
    bakeoff.reference(inputs={"x": "n d", "i": Input("k", below="n")}, name="asked")(reference)
    op = REGISTRY.ops["asked"]
    case = op.signature.case({"n": 30, "d": 12, "k": 9, "values": {"i" if "padded" in word else "x": word}})
    assert meaning_of(op, case, CPU) == meaning


def test_declared_padding_keeps_the_pattern_of_the_other_indices(own_registry):
    slots = Input("k", below="n", values="distinct", padding="n")
    bakeoff.reference(inputs={"x": "n", "slots": slots}, name="kept")(lambda x, slots: x[slots[slots < len(x)]])
    op = REGISTRY.ops["kept"]
    assert op.signature.patterns_of("slots") == ("distinct", "padded")
    drawn = Arguments(op, op.signature.case({"n": 40, "k": 40, "values.slots": "padded"}), CPU).tensors["slots"]
    assert 0 < (drawn == 40).sum() < 40 and len(drawn.unique()) == (drawn < 40).sum() + 1
    with pytest.raises(bakeoff.InvalidArgument, match="goes with `below`"):
        bakeoff.reference(inputs={"x": Input("n", padding=-1)}, name="other")(lambda x: x)


def test_other_values_stay_of_the_defaults_kind():
    assert all(0 < value < 1 for default in (1e-6, 0.5, 0.999) for value in other_values(default))
    assert all(value < 0 for value in other_values(-1e4))
    assert other_values(4096) == [16, 2048, 8192] and other_values(3) == [1, 2, 4]


def test_a_wide_stride_touches_only_its_elements(own_registry):
    bakeoff.reference(inputs={"x": Input("rows d", inplace=True)}, name="doubled")(lambda x: x.mul_(2))
    op = REGISTRY.ops["doubled"]
    inputs = Arguments(op, op.signature.case({"rows": 3, "d": 5, "layout": f"strides:{2**34},1"}), CPU).protect()
    (x,), before = inputs.tensors.values(), inputs.originals()[0].clone()
    call = inputs.call(op.function)
    assert inputs.judge(call.collect(call())).error_ulps == 0 and torch.equal(x, 2 * before) and not inputs.changed()
    inputs.restore()
    assert torch.equal(x, before) and x.stride(0) == 2**34


def test_the_summary_says_what_was_not_tried_and_where_the_reference_gives_nan():
    fuzz = "fuzz", "scaled_softmax", "--plugin", PLUGIN, "--variant", "right", "--threads", 1
    few = run(*fuzz, "--cases", 1).stdout
    assert "Untried: float16; bfloat16; other values of scale; some strides of x; misaligned x; " in few
    assert "-inf masks" in few and "The reference itself gives NaN on scaled_softmax rows=1 d=1 " in few
    data = json.loads(run(*fuzz, "--cases", 60, "--format", "json").stdout)
    assert data["cases"] == 60 and data["findings"] == [] and data["is_conclusive"]
    assert data["untried"][1:] == ["garbage in unread elements", "NaN inputs", "gradients", "autocast"]
    assert data["variants"]["right"]["passed"]["strides.x"] == ["dense", "gaps", "other"]


SLOW = """
    import pathlib, time, bakeoff
    bakeoff.reference(inputs={"x": "n"}, name="copied")(lambda x: x.clone())
    @bakeoff.variant("copied")
    def stalls(x):
        mark = pathlib.Path(__file__).with_name("called")
        if mark.exists():
            mark.with_name("stalled").touch()
            time.sleep(3600)
        mark.touch()
        return 2 * x
"""


def test_the_budget_ends_a_shrink_and_the_finding_says_so(write):
    fuzz = "fuzz", "copied", "--plugin", write("slow.py", SLOW), "--variant", "stalls", "--timeout", 3000
    data = json.loads(run(*fuzz, "--budget", 1, "--format", "json", expect=1).stdout)
    (finding,) = data["findings"]
    assert (finding["is_shrunk"], finding["rate"], finding["depends_on"]) == (False, None, [])
    assert finding["failure"]["pattern"] == "2x everywhere"


def test_an_interrupt_prints_the_summary(write, tmp_path):
    words = ["fuzz", "copied", "--plugin", write("slow.py", SLOW), "--variant", "stalls", "--timeout", "3000"]
    fuzz = subprocess.Popen(
        [*COMMAND, *words, "--budget", "300"],
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "stalled").exists)
    fuzz.send_signal(signal.SIGINT)
    text = fuzz.communicate(timeout=120)[0]
    assert fuzz.returncode == 130
    assert "smallest case so far" in text and "flaky" not in text and "1 case, 1 finding" in text


def test_a_precision_is_suggested_only_where_ordinary_data_shows_it(write):
    plugin = write(
        "variance.py",
        """
        import bakeoff
        bakeoff.reference(inputs={"x": "rows d"}, dtypes="float32", name="variance")(lambda x: x.var(-1, correction=0))
        bakeoff.variant("variance", name="cancels")(lambda x: x.square().mean(-1) - x.mean(-1).square())
        bakeoff.variant("variance", name="coarse")(lambda x: x.var(-1, correction=0).bfloat16().float())
        """,
    )
    found = bakeoff.fuzz("variance", plugin=plugin, variants=["cancels", "coarse"], cases=25, budget=600, threads=1)
    assert {(one.variant, one.failure.precision) for one in found} == {("cancels", None), ("coarse", "bfloat16")}


KERNEL = """
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def kernel(x):
        first = tl.load(x)
        tl.store(x + tl.arange(0, 3), first)

    def compile():
        triton.compile(triton.compiler.ASTSource(kernel, {"x": "*fp32"}), target=GPUTarget("cuda", 90, 32))
"""


def test_a_triton_error_has_the_compilers_text_and_the_kernels_line(write, monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    write("broken_kernel.py", KERNEL)
    script = (
        "import broken_kernel; from tests.test_reach import *\n"
        "try: broken_kernel.compile()\n"
        "except Exception as error: print(classify(error, Device('cpu')).message)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    message = subprocess.check_output([COMMAND[0], "-c", script], text=True, cwd=ROOT)
    assert "power of 2" in message and "(broken_kernel.py, line 9)" in message


def test_an_error_in_a_library_names_the_callers_line():
    try:
        torch.nn.functional.normalize(torch.ones(2), dim=5)
    except IndexError as error:
        assert classify(error, Device("cpu")).line.startswith("test_reach.py, line ")
