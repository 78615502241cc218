"""Ops from references, as a worker runs them: their tensors, their checks and their timing."""

import time
from contextlib import nullcontext

import pytest
import torch
from safetensors.torch import save_file

import bakeoff
from bakeoff import Input, WrongResult
from bakeoff.harness.common import BadDeclaration, DType, Unsupported
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.trials import TrialRun
from bakeoff.harness.measure.timing import timers
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.measure.timing.measurement import Measurement
from bakeoff.harness.ops import REGISTRY, Trial
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.reference.growth import growth
from bakeoff.harness.ops.values import INDEX_PATTERNS, PATTERNS

pytestmark = pytest.mark.usefixtures("own_registry")

CPU = torch.device("cpu")
IN_PLACE = {"x": Input("rows d", inplace=True), "y": "rows d"}


def declare(function, inputs, **options):
    bakeoff.reference(name="tried", inputs=inputs, **options)(function)
    return REGISTRY.ops["tried"]


def case_of(**keys):
    signature = REGISTRY.ops["tried"].signature
    return signature.case(dict.fromkeys(signature.size_names, 5) | keys)


def tensors(**keys):
    return Arguments(REGISTRY.ops["tried"], case_of(**keys), CPU, margin=64).tensors


def variant_of(function, **options):
    name = f"variant{len(REGISTRY.variants)}"
    bakeoff.variant("tried", name=name, **options)(function)
    return REGISTRY.variants["tried", name]


def trial(function=None, **keys):
    variant = variant_of(function or REGISTRY.ops["tried"].function)
    return TrialRun(Trial(case_of(**keys), calls=2, swap=True), Device("cpu")).run(variant)


def measure(variant, device="cpu", timer="wall", **keys):
    rows = []
    floor = Floor(1e9, 0.0)
    Measurement(case_of(**keys), Device(device), timer, floor, 0.05, lambda name: nullcontext(), rows.append).run(
        [variant]
    )
    return rows[0]


@pytest.mark.parametrize("dtype", list(DType))
def test_every_pattern_can_be_drawn_in_every_dtype(dtype):
    declare(lambda x: x.clone(), {"x": "rows d"}, dtypes=[dtype])
    for word in (*PATTERNS, "normal*1e9", "uniform*2-1"):
        plain, strided = (tensors(d=70, values=word, layout=layout)["x"] for layout in ("contiguous", "stepped"))
        assert plain.dtype == dtype.torch
        assert torch.equal(plain.view(torch.uint8), strided.contiguous().view(torch.uint8)), word

    def numbers(**keys):
        return (bakeoff.unpack_float4 if dtype == DType.FLOAT4_E2M1FN_X2 else torch.Tensor.double)(tensors(**keys)["x"])

    assert numbers(d=70).std() > 0.3 and numbers(values="normal*1e9").isfinite().all()
    assert (numbers(d=5000, values="ascending+2" if dtype == DType.FLOAT8_E8M0FNU else "ascending").diff() >= 0).all()
    assert trial().error_ulps in (None, 0)


def test_each_tensor_has_its_own_layout_and_values():
    declare(lambda x, y, scale: x + y * scale, {"x": "rows d", "y": "rows d", "scale": ""})
    plain, changed = tensors(), tensors(layout={"y": "transposed"}, values={"x": "ones*3+1"})
    assert not torch.equal(plain["x"], plain["y"])
    assert torch.equal(changed["y"], plain["y"]) and changed["y"].stride() == (1, 5)
    assert (changed["x"] == 4).all() and changed["scale"].shape == ()


@pytest.mark.parametrize("word", INDEX_PATTERNS)
def test_indices_stay_below_their_axis(word):
    declare(lambda x, index: x[index], {"x": "n", "index": Input("m", below="n", dtype=["int64", "int32"])})
    index = tensors(n=50, m=40, values={"index": word}, index_dtype="i32")["index"]
    assert index.dtype == torch.int32 and 0 <= index.min() <= index.max() < 50
    distinct = {"distinct": [40], "first": [1], "last": [1], "repeated": [1, 2, 3]}.get(word, range(15, 40))
    assert len(index.unique()) in distinct


def test_make_builds_from_the_sizes_and_follows_the_seed():
    offsets = Input("bags+1", dtype="int32", make=lambda bags, x: torch.randint(len(x), [bags + 1]).sort().values)
    declare(lambda offsets, x: x[offsets], {"offsets": offsets, "x": "n"})
    first, again, other = (tensors(n=1000, seed=seed)["offsets"] for seed in (0, 0, 1))
    assert first.dtype == torch.int32 and (first.diff() >= 0).all()
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_a_tensor_comes_from_a_file(tmp_path):
    declare(lambda x: x + 1, {"x": "rows d"})
    data = torch.arange(25.0).view(5, 5)
    save_file({"logits": data}, tmp_path / "x.safetensors")
    word = f"file:{tmp_path}/x.safetensors"
    assert torch.equal(tensors(values=word, layout="transposed", dtype="float16")["x"], data.half())
    topk = REGISTRY.ops["topk"]
    assert torch.equal(
        Arguments(topk, topk.signature.case({"values": word, "dim": 0, "k": 1}), CPU).bound()[0][0], data
    )


def test_a_variant_is_called_as_the_reference_is():
    def scaled(k, x, power=2, *, mode):
        return {"a": x[:k] ** power, "b": [None, x.neg() if mode == "Neg" else x + 1]}

    declare(scaled, {"x": "n"}, args={"mode": ["Neg", "inc"]}, sizes={"k": range(1, 9)})
    seen = []
    trial(lambda *args, **keywords: seen.append((args[0], args[2], keywords)) or scaled(*args, **keywords), k=2)
    assert seen[0] == (2, 2, {"mode": "Neg"})
    with pytest.raises(WrongResult, match="has 1 outputs, not 2"):
        trial(lambda k, x, power, mode: x[:k] ** power)


def test_a_complex_output_is_judged():
    declare(lambda x: torch.fft.rfft(x), {"x": "rows d"}, dtypes="float32", backward="x")
    assert not trial(lambda x: torch.fft.fft(x)[:, :51], d=100).inconclusive
    with pytest.raises(WrongResult, match="output 0"):
        trial(lambda x: torch.fft.rfft(x).conj(), d=100)


def test_a_built_in_function_can_be_a_reference():
    declare(torch.matmul, {"a": "m k", "b": "k n"})
    with pytest.raises(WrongResult, match="output 0"):
        trial(lambda a, b: b @ a)


def test_an_in_place_tensor_is_judged_and_its_surroundings_are_not_the_variants():
    declare(lambda x, y: x.add_(y), IN_PLACE)

    def returns_nothing(x, y):
        x += y

    def writes_the_gaps(x, y):
        x.add_(y).as_strided([2], [1])[1] += 1

    assert not trial(returns_nothing, layout="stepped").inconclusive
    with pytest.raises(WrongResult, match=r"^x is outside"):
        trial(lambda x, y: x + y)
    with pytest.raises(WrongResult, match="changed its input: it wrote to the memory around x"):
        trial(writes_the_gaps, layout="stepped")
    with pytest.raises(WrongResult, match="changed its input: it wrote to y"):
        trial(lambda x, y: x.copy_(y.add_(x)))


def test_each_timed_call_meets_the_in_place_tensor_as_it_was_built():
    declare(lambda x, y: x.add_(y), IN_PLACE)
    seen = []
    row = measure(variant_of(lambda x, y: seen.append(float(x[0, 0])) or x.add_(y)))
    assert row.status == "ok" and len(seen) > 6
    as_built = [float(tensors(seed=seed)["x"][0, 0]) for seed in range(3)]
    assert seen[:8] == [as_built[at] for at in (0, 0, 1, 2, 0, 1, 2, 0)]


class Doubling(torch.autograd.Function):
    """Multiplies by w. Its backward pass is right if `factor` is 1, and its forward pass takes `seconds`."""

    @staticmethod
    def forward(context, x, w, factor, seconds):
        context.save_for_backward(x, w)
        context.factor = factor
        time.sleep(seconds)
        return x * w

    @staticmethod
    def backward(context, grad):
        x, w = context.saved_tensors
        return grad * w, (grad * x).sum(0) * context.factor, None, None


def test_gradients_are_checked_and_the_wrong_one_is_named():
    declare(lambda x, w: x * w, {"x": "rows d", "w": "d"}, backward=["x", "w"])
    assert not trial(lambda x, w: Doubling.apply(x, w, 1, 0), layout={"grad": "stepped"}).inconclusive
    for backward in (False, True):
        with pytest.raises(WrongResult, match=r"^the gradient of w"):
            trial(lambda x, w: Doubling.apply(x, w, 2, 0), backward=backward)
    with pytest.raises(WrongResult, match="output 0 has no gradient"):
        trial(lambda x, w: (x * w).detach())
    forward_only = variant_of(lambda x, w: (x * w).detach(), supports=lambda case: not case.backward)
    assert measure(forward_only).status == "ok"


class Scaled(torch.autograd.Function):
    last = None

    @staticmethod
    def forward(context, x, w, fault):
        context.fault, Scaled.last = fault, x.detach()
        context.save_for_backward(x, w if context.needs_input_grad[0] or fault != "unsaved" else None)
        return x * w

    @staticmethod
    def backward(context, gradient):
        x, w = context.saved_tensors
        x = Scaled.last if context.fault == "shared" else x
        is_skipped = context.fault == "skipped" and not context.needs_input_grad[1]
        return None if is_skipped else gradient * w, (gradient * x).sum(0), None


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("fault", "status", "occasion"),
    [
        ("shared", "wrong", "when another forward pass came before the backward pass"),
        ("skipped", "wrong", "when no gradient was needed for w"),
        ("unsaved", "error", "when no gradient was needed for x"),
    ],
)
def test_a_backward_pass_is_run_as_a_model_runs_it(fault, status, occasion, backward):
    declare(lambda x, w: x * w, {"x": "rows d", "w": "d"}, backward=["x", "w"])
    with pytest.raises(WrongResult, match=occasion):
        trial(lambda x, w: Scaled.apply(x, w, fault), backward=backward)
    faulty = variant_of(lambda x, w: Scaled.apply(x, w, fault))
    for _ in range(2):
        row = measure(faulty, backward=backward)
        assert row.status == status and occasion in row.message


@pytest.mark.parametrize("layout", ["contiguous", "expanded:1"])
def test_an_output_may_depend_on_frozen_inputs_alone(layout):
    declare(lambda x, w: (x * w, 2 * w), {"x": "rows d", "w": "d"}, backward=["x", "w"])
    assert not trial(lambda x, w: (Scaled.apply(x, w, None), w + w), layout={"x": layout}).inconclusive


def test_supports_must_be_a_function():
    declare(lambda x: x + 1, {"x": "n"})
    with pytest.raises(bakeoff.InvalidArgument, match="supports must be a function"):
        variant_of(lambda x: x + 1, supports="contiguous")


def test_gradients_flow_through_an_in_place_tensor():
    declare(lambda x, y: x.mul_(2).add_(y), IN_PLACE, backward=["x", "y"])
    assert not trial(backward=True).inconclusive
    assert measure(REGISTRY.variants["tried", "torch"]).status == "ok"
    with pytest.raises(WrongResult, match=r"^the gradient of y"):
        trial(lambda x, y: x.mul_(2).add_(y.detach()))


def test_the_time_of_a_backward_pass_leaves_the_forward_pass_out(monkeypatch):
    declare(lambda x, w: x * w, {"x": "rows d", "w": "d"}, backward=["x", "w"])
    clock = [0]
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: clock.append(clock.pop() + 1000) or clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + int(seconds * 1e9)))
    slow_forward = variant_of(lambda x, w: Doubling.apply(x, w, 1, 1))
    assert [measure(slow_forward, backward=flag).time_us for flag in (False, True)] == [1_000_001, 1]


def test_a_row_has_the_error_the_precision_and_the_work():
    declare(lambda a, b: a @ b, {"a": "m k", "b": "k n"})

    def in_bfloat16(a, b):
        return (a.bfloat16() @ b.bfloat16()).float()

    exact, rough = (
        measure(REGISTRY.variants["tried", "torch"]),
        measure(variant_of(in_bfloat16, precision=torch.bfloat16)),
    )
    assert (exact.flops, exact.bytes_moved, exact.precision) == (250, 300, None)
    assert (rough.status, rough.precision) == ("ok", "bfloat16")
    assert rough.error_ulps > 100 * exact.error_ulps
    assert measure(variant_of(in_bfloat16)).status == "wrong"
    assert measure(variant_of(in_bfloat16, dtypes="bfloat16")).status == "unsupported"


def test_an_oracle_replaces_the_comparison():
    def oracle(case, x):
        def check(index):
            assert x[index] == x.max(), "the index is not that of a largest element"

        return check

    declare(lambda x: x.argmax(), {"x": "n"}, oracle=oracle)
    assert not trial(lambda x: len(x) - 1 - x.flip(0).argmax(), values="ones").inconclusive
    with pytest.raises(WrongResult, match="not that of a largest"):
        trial(lambda x: x.argmin())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ x, "fails on a case that its declaration allows, tried rows=5 d=3 float32: RuntimeError"),
        (lambda x: x.relu_(), "writes to x; declare it with inplace=True"),
        (lambda x: x.sum().item(), "must return tensors, not float"),
        (lambda x: None, "returns nothing"),
    ],
)
def test_a_reference_that_breaks_its_declaration_is_refused(function, message):
    declare(function, {"x": "rows d"})
    with pytest.raises(BadDeclaration, match=message):
        trial(d=3)


def test_a_layout_or_a_dtype_that_the_reference_lacks_is_unsupported():
    declare(lambda x: x.view(-1).cumsum(0), {"x": "rows d"}, dtypes=["float32", "float8_e5m2"])
    with pytest.raises(Unsupported, match="does not take this layout"):
        trial(layout="transposed")
    assert measure(REGISTRY.variants["tried", "torch"], dtype="float8_e5m2").status == "unsupported"


def test_values_on_which_alone_the_reference_fails_are_unsupported():
    declare(lambda x: torch.linalg.inv(x), {"x": "rows rows"})
    assert not trial().inconclusive
    with pytest.raises(Unsupported, match=r"does not take these values: .*singular"):
        trial(values="ones")


def test_growth_shows_work_that_the_inputs_do_not():
    op = declare(lambda q, k: (q @ k.T).sum(1), {"q": "m d", "k": "n d"})
    assert growth(op, case_of(m=10**6, n=10**6, d=2)) == 10**12


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["cold", "graph", "wall"])
@pytest.mark.parametrize("backward", [False, True])
def test_every_timer_takes_in_place_tensors_and_gradients(timer, backward):
    declare(lambda x, y: x.add_(y).softmax(-1), IN_PLACE, backward=["x", "y"])
    row = measure(REGISTRY.variants["tried", "torch"], "cuda", timer, backward=backward)
    assert (row.status, row.message) == ("ok", "")


@pytest.mark.parametrize(("step", "status"), [(1, "wrong"), (2, "ok")])
def test_a_time_is_impossible_only_for_the_bytes_that_the_result_is_shown_to_need(step, status, own_registry):
    @bakeoff.reference(inputs={"x": "n"}, args={"step": [1, 2]}, dtypes=["float32"])
    def masked_sum(x, step):
        return (x * (torch.arange(len(x)) % step == 0)).sum()

    device, rows, slow_memory = Device("cpu"), [], Floor(bytes_per_us=1e-6, launch_us=0)
    device.keep_settings()
    case = REGISTRY.ops["masked_sum"].signature.case({"n": 1000, "step": step})
    measurement = Measurement(case, device, "wall", slow_memory, 0.01, lambda name: nullcontext(), rows.append)
    measurement.run(REGISTRY.variants_of("masked_sum"))
    assert [(row.status, "below what memory bandwidth allows" in row.message) for row in rows] == [(status, step == 1)]


def test_a_declaration_may_name_its_outputs_its_reads_and_its_determinism(own_registry):
    def declare(name, shape):
        def outputs(case):
            return [bakeoff.Output("totals", shape(case), case.dtype.torch)]

        options = {"outputs": outputs, "reads": lambda case: 7, "deterministic": True}
        bakeoff.reference(inputs={"x": "rows d"}, name=name, **options)(lambda x: x.sum(1))
        return Arguments(op := REGISTRY.ops[name], op.signature.case({"rows": 3, "d": 4}), CPU)

    arguments = declare("right", lambda case: (case.rows,))
    assert (arguments.work.bytes_read, arguments.op.deterministic) == (7, True)
    with pytest.raises(AssertionError, match="totals is outside its tolerance"):
        arguments.judge([torch.zeros(3)])
    with pytest.raises(bakeoff.InvalidArgument, match="does not return what `outputs` declares"):
        declare("mistaken", lambda case: (case.d,))
