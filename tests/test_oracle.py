"""The oracle that comes from a reference: it catches faults, and passes right code that rounds differently."""

import contextlib
import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import flex_attention

from bakeoff.harness.common import Unsupported, WrongResult
from bakeoff.harness.ops.oracle import Expectation
from bakeoff.harness.ops.oracle.coarse import judge_coarsely

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape, dtype=torch.float32, scale=1.0, offset=0.0):
    return (torch.randn(shape) * scale + offset).to(DEVICE, dtype)


def flat(function):
    def run(tensors):
        results = function(*tensors)
        return list(results) if isinstance(results, tuple | list) else [results]

    return run


def expect(reference, *inputs, gradients=()):
    own = flat(reference)(inputs)
    names = [f"output {i}" for i in range(len(own) - len(gradients))] + list(gradients)
    return Expectation(flat(reference), inputs, names, own, gradients)


def judge(reference, variant, *inputs, precision=None, gradients=()):
    return expect(reference, *inputs, gradients=gradients).judge(flat(variant)(inputs), precision)


def passes(reference, variant, *inputs, **options):
    accuracy = judge(reference, variant, *inputs, **options)
    assert not accuracy.inconclusive, accuracy
    return accuracy


def fails(reference, variant, *inputs, **options):
    with pytest.raises(WrongResult) as caught:
        judge(reference, variant, *inputs, **options)
    return str(caught.value)


def with_gradients(function):
    """The last argument is the cotangent."""

    def both(*tensors):
        leaves = [tensor.detach().requires_grad_() for tensor in tensors[:-1]]
        out = function(*leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, tensors[-1])

    return both


def in_float32(function):
    return lambda *tensors: function(*(tensor.float() for tensor in tensors)).to(tensors[0].dtype)


def softmax(x):
    return x.softmax(-1)


def layer_norm(x, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], eps=eps)


def rms_norm(x, weight, eps=1e-6):
    return x * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt().to(x.dtype) * weight


def attention(q, k, v):
    return F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None])[0, 0]


def scatter_add(out, index, source):
    return out.clone().index_add_(0, index, source)


def online_softmax(x):
    wide, top, total = x.float(), torch.tensor(-math.inf), 0.0
    for tile in wide.chunk(8, -1):
        new_top = torch.maximum(top, tile.amax(-1, keepdim=True))
        top, total = new_top, total * (top - new_top).exp() + (tile - new_top).exp().sum(-1, keepdim=True)
    return ((wide * math.log2(math.e) - top * math.log2(math.e)).exp2() / total).to(x.dtype)


def welford(x):
    mean, squares = 0.0, 0.0
    for count, column in enumerate(x.float().split(1, -1), 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    return ((x - mean) * (squares / x.shape[-1] + 1e-5).rsqrt()).to(x.dtype)


def flash_attention(q, k, v):
    """Like the real one, it rounds the weights to the inputs' dtype before the second product."""
    top, total, out = torch.tensor(-math.inf), 0.0, 0.0
    for keys, values in zip(k.split(32), v.split(32), strict=True):
        scores = q.float() @ keys.float().T / math.sqrt(q.shape[-1])
        new_top = torch.maximum(top, scores.detach().amax(-1, keepdim=True))
        weights, shrink = (scores - new_top).exp(), (top - new_top).exp()
        total = total * shrink + weights.sum(-1, keepdim=True)
        top, out = new_top, out * shrink + weights.to(v.dtype).float() @ values.float()
    return (out / total).to(q.dtype)


def one_chain(terms, dtype):
    """Adds along the first axis, and rounds after each term."""
    total = torch.zeros_like(terms[0], dtype=dtype)
    for term in terms:
        total = (total + term).to(dtype)
    return total


def as_tf32(x):
    return (x.view(torch.int32) & ~0x1FFF).view(torch.float32)


SPREADS = pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (30, 0), (1, 1000)])


@every_float
@SPREADS
def test_right_code_that_rounds_differently_passes(dtype, scale, offset):
    def drawn(*shape):
        return normal(*shape, dtype=dtype, scale=scale, offset=offset)

    def split_k(a, b):
        return sum(p.float() @ q.float() for p, q in zip(a.chunk(7, 1), b.chunk(7), strict=True)).to(dtype)

    index, order = torch.randint(5, (300,), device=DEVICE), torch.randperm(300)
    accuracies = [
        judge(softmax, online_softmax, drawn(9, 1000)),
        judge(layer_norm, welford, drawn(9, 200)),
        judge(torch.matmul, split_k, drawn(9, 700), normal(700, 5, dtype=dtype)),
        judge(rms_norm, in_float32(rms_norm), drawn(9, 100), normal(100, dtype=dtype)),
        judge(attention, flash_attention, drawn(20, 16), drawn(100, 16), drawn(100, 16)),
        judge(scatter_add, lambda out, i, s: scatter_add(out, i[order], s[order]), drawn(7, 3), index, drawn(300, 3)),
    ]
    if (scale, offset) == (1, 0):
        assert not any(accuracy.inconclusive or accuracy.note for accuracy in accuracies)


@every_float
@SPREADS
def test_gradients_of_right_code_pass(dtype, scale, offset):
    x, grad = normal(20, 16, dtype=dtype, scale=scale, offset=offset), normal(20, 16, dtype=dtype)
    for reference, variant, others in [
        (softmax, online_softmax, []),
        (layer_norm, welford, []),
        (rms_norm, in_float32(rms_norm), [normal(16, dtype=dtype)]),
        (attention, flash_attention, [normal(70, 16, dtype=dtype), normal(70, 16, dtype=dtype)]),
    ]:
        names = [f"the gradient of {i}" for i in range(1 + len(others))]
        judge(with_gradients(reference), with_gradients(variant), x, *others, grad, gradients=names)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (100, 0), (30, -30000)])
def test_a_cross_entropy_may_keep_a_rounded_logsumexp(scale, offset):
    x, target = normal(200, 9, scale=scale, offset=offset), torch.randint(9, (200,), device=DEVICE)
    inputs, names = (x, normal(200)), ["the gradient of x"]

    def fused(rounded):
        def run(x, grad):
            total = x.logsumexp(1, keepdim=True).to(rounded).float()
            loss = (total - x.gather(1, target[:, None]))[:, 0]
            return loss, ((x - total).exp() - F.one_hot(target, 9)) * grad[:, None]

        return run

    reference = with_gradients(lambda x: F.cross_entropy(x, target, reduction="none"))
    passes(reference, fused(torch.float32), *inputs, gradients=names)
    fails(reference, fused(torch.float16), *inputs, gradients=names)


def test_a_loss_may_compute_its_targets_logit_a_second_time():
    h, w = normal(64, 8192), normal(1, 8192)
    judge(
        lambda h, w: (h @ w.T).log_softmax(1), lambda h, w: one_chain((h * w).T, torch.float32)[:, None] - h @ w.T, h, w
    )


@pytest.mark.parametrize("values", ["normal", "constant", "ramp"])
def test_a_float32_product_may_accumulate_in_one_chain(values):
    a = {"normal": normal(3, 4000), "constant": normal(3, 1).expand(3, 4000), "ramp": torch.linspace(-1, 1, 4000)[None]}
    b = normal(4000, 2) if values == "normal" else normal(1, 2).expand(4000, 2)
    judge(torch.matmul, lambda a, b: one_chain(a.T[:, :, None] * b[:, None], torch.float32), a[values].to(DEVICE), b)


def test_a_sum_of_products_may_be_one_chain():
    def over_the_group(a, b):
        return (a @ b).sum(0)

    def chained(a, b):
        return one_chain((a[:, 0, :, None] * b).flatten(0, 1), torch.float32)[None]

    a, b = normal(64, 1, 1, scale=0.01, offset=1).expand(64, 1, 64), normal(1, 1, 40).expand(64, 64, 40)
    passes(over_the_group, chained, a, b)
    fails(over_the_group, lambda a, b: chained(a[1:], b[1:]), a, b)


def test_an_operator_without_a_decomposition_may_accumulate_in_one_chain():
    def total(x):
        return torch.fft.rfft(x)[:, 0].real

    x = normal(50, 1).expand(50, 300)
    passes(total, lambda x: one_chain(x.T, torch.float32), x)
    fails(total, lambda x: one_chain(x.T[1:], torch.float32), x)


def test_a_float32_sum_of_equal_terms_may_be_one_serial_loop():
    passes(lambda x: x.sum(0), lambda x: one_chain(x, torch.float32), normal(1, 1).expand(6000, 1))
    fails(lambda x: x.sum(0), lambda x: x[1:].sum(0), normal(6000, 1, offset=3))


@every_float
def test_zeros_fail_for_a_wide_softmax(dtype):
    assert "got 0, expected" in fails(softmax, torch.zeros_like, normal(1, 400_000, dtype=dtype))


@every_float
def test_overflow_in_the_middle_fails(dtype):
    naive = in_float32(lambda x: x.exp() / x.exp().sum(-1, keepdim=True))
    passes(softmax, naive, normal(4, 100, dtype=dtype))
    assert "got nan" in fails(softmax, naive, normal(4, 100, dtype=dtype, scale=100))


@pytest.mark.parametrize("length", [64, 4096])
def test_variance_from_raw_moments_fails_far_from_zero(length):
    def one_pass(x):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + 1e-5).rsqrt()

    passes(layer_norm, one_pass, normal(8, length))
    fails(layer_norm, one_pass, normal(8, length, offset=1000))


@every_float
def test_a_wrong_epsilon_fails_on_tiny_inputs(dtype):
    fails(layer_norm, lambda x: layer_norm(x, 1e-6), normal(4, 64, dtype=dtype, scale=1e-3))


@pytest.mark.parametrize("k", [8, 4096])
def test_tf32_fails_unless_it_is_declared(k):
    def tf32(a, b):
        return as_tf32(a) @ as_tf32(b)

    a, b = normal(16, k), normal(k, 16)
    assert fails(torch.matmul, tf32, a, b).endswith('it would pass with precision="tf32"')
    assert passes(torch.matmul, tf32, a, b, precision="tf32").error_ulps > 1000


def test_lost_precision_is_recognised_where_the_reference_loses_some_itself():
    """cuDNN's convolutions round to TF32 by default. That widens the tolerance, and leaves few elements outside it."""

    def convolution(x, weight):
        return F.conv_transpose3d(x, weight, stride=2, padding=1)

    def as_cudnn(*operands):
        return convolution(*(x if x.dtype == torch.float64 else as_tf32(x * (1 + 2**-11.5)) for x in operands))

    x, weight = torch.rand(4, 8, 10, 10, 10, device=DEVICE), normal(8, 8, 3, 3, 3)
    message = fails(as_cudnn, lambda *operands: convolution(*map(as_tf32, operands)), x, weight)
    assert message.endswith('it would pass with precision="tf32"')


@pytest.mark.parametrize("clip", [lambda x: (x - 16).relu(), lambda x: x.clamp(1, 2)], ids=["relu", "clamp"])
def test_lost_precision_is_recognised_where_most_results_are_clipped(clip):
    a, b = normal(64, 64), normal(64, 64)
    message = fails(lambda a, b: clip(a @ b), lambda a, b: clip(as_tf32(a) @ as_tf32(b)), a, b)
    assert message.endswith('it would pass with precision="tf32"')


@pytest.mark.parametrize("function", [torch.exp, torch.neg])
def test_a_small_fault_in_few_elements_is_not_taken_for_lost_precision(function):
    def last_is_off(x):
        return torch.cat([function(x[:-1]), function(x[-1:]) * 1.001])

    assert fails(function, last_is_off, normal(64)).endswith("but rounding would show in more elements")


def test_float32_computed_in_16_bits_fails():
    x = normal(8, 100)
    fails(softmax, lambda x: softmax(x.half()).float(), x)
    assert 'precision="bfloat16"' in fails(torch.square, lambda x: x.bfloat16().square().float(), x[0, :, None, None])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_16_bit_accumulator_fails(dtype):
    fails(lambda x: x.sum(0), lambda x: one_chain(x, dtype), normal(4096, 8, dtype=dtype).abs())


@every_float
def test_a_dropped_tail_fails(dtype):
    a, b = normal(9, 129, dtype=dtype), normal(129, 9, dtype=dtype)
    assert "would pass" not in fails(torch.matmul, lambda a, b: a[:, :128] @ b[:128], a, b)


@every_float
def test_lost_duplicates_fail(dtype):
    def overwrites(out, index, source):
        return out.index_put((index,), out[index] + source)

    index = torch.randint(9, (30,), device=DEVICE)
    fails(scatter_add, overwrites, normal(9, 4, dtype=dtype), index, normal(30, 4, dtype=dtype))


@every_float
@pytest.mark.parametrize("how", ["index_add", "scatter_add", "index_put", "embedding"])
def test_duplicates_may_be_added_one_by_one_in_the_dtype(dtype, how):
    def reference(index, source):
        out = source.new_zeros(2, 3)
        if how == "embedding":
            return with_gradients(lambda table: F.embedding(index, table))(out, source)[1]
        if how == "index_put":
            return out.index_put_((index,), source, accumulate=True)
        return getattr(out, how)(0, index if how == "index_add" else index[:, None].expand_as(source), source)

    def atomics(index, source):
        return torch.stack([one_chain(source[index == row].flip(0), dtype) for row in range(2)])

    index = torch.randint(2, (400,), device=DEVICE)
    assert "fails" not in judge(reference, atomics, index, normal(400, 3, dtype=dtype, offset=3)).note


def test_a_softmax_may_go_through_logsumexp():
    passes(softmax, lambda x: (x - x.logsumexp(-1, keepdim=True)).exp(), normal(50, 300, scale=100, offset=1000))


@pytest.mark.parametrize("seed", range(6))
def test_the_gradients_of_fused_attention_pass_on_keys_and_values_far_from_zero(seed):
    def written_out(q, k, v):
        return softmax(q @ k.T / math.sqrt(q.shape[-1])) @ v

    torch.manual_seed(seed)
    q, k, v = normal(6, 8, scale=100 if seed % 2 else 0.01), normal(40, 8, offset=1000), normal(40, 8, offset=1000)
    grad = torch.linspace(-1, 1, 8, device=DEVICE).repeat(6, 1)
    judge(with_gradients(written_out), with_gradients(attention), q, k, v, grad, gradients=["q", "k", "v"])


def test_small_probabilities_beside_large_ones_are_judged():
    fails(softmax, lambda x: softmax(x) * (softmax(x) > 2**-24), normal(4, 10_000, scale=10))


def test_a_row_that_no_index_names_must_not_change():
    out, index, source = normal(3, 4), torch.tensor([0, 0], device=DEVICE), normal(2, 4)
    assert "exactly" in fails(scatter_add, lambda *tensors: scatter_add(*tensors) * (1 + 2**-23), out, index, source)


def test_the_message_names_the_output_and_the_element():
    x = torch.arange(6.0, device=DEVICE).view(2, 3)
    message = fails(lambda x: (x + 1, 2 * x), lambda x: (x + 1, 2 * x + (x == 5)), x)
    assert message.startswith("output 1 is outside its tolerance: at [1, 2] got 11, expected 10 +- ")
    assert message.endswith("; 1 of 6 elements")


def test_one_wrong_gradient_is_named_and_gradients_may_be_left_out():
    tensors = normal(5, 8), normal(8), normal(5, 8)
    expectation = expect(with_gradients(rms_norm), *tensors, gradients=["the gradient of x", "the gradient of weight"])
    out, of_x, of_weight = with_gradients(rms_norm)(*tensors)
    assert expectation.judge([out]).error_ulps < 8
    with pytest.raises(WrongResult, match=r"^the gradient of weight is outside"):
        expectation.judge([out, of_x, of_weight * 1.001])


ALL = [*FLOATS, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8, torch.int16, torch.bool]


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_moved_values_must_be_exact(dtype):
    x = torch.arange(12, device=DEVICE).view(3, 4).to(dtype)

    def one_bit_off(x):
        out = x.T.contiguous()
        out.view(torch.uint8)[-1, -x.itemsize] ^= 1
        return out

    assert not passes(torch.t, torch.t, x).error_ulps
    assert "exactly; 1 of 12" in fails(torch.t, one_bit_off, x)


def test_large_integers_are_compared_exactly():
    fails(lambda x: x + 1, lambda x: x + 2, torch.tensor([2**62], device=DEVICE))


def test_float64_is_held_to_its_own_rounding():
    x = normal(4, 50, dtype=torch.float64)
    passes(softmax, lambda x: x.exp() / x.exp().sum(-1, keepdim=True), x)
    assert 'precision="float32"' in fails(softmax, in_float32(softmax), x)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1)])
def test_empty_and_scalar_tensors(shape):
    x = normal(*shape)
    passes(lambda x: (x.exp(), x.sum(), x > 0), lambda x: (2 ** (x / math.log(2)), x.sum(), x > 0), x)
    fails(lambda x: (x.exp(), x.sum()), lambda x: (x.exp(), x.sum() + 1), x)


@every_float
def test_an_index_has_slack_only_at_a_near_tie(dtype):
    a, b = normal(500, 32, dtype=dtype), normal(32, 40, dtype=dtype)
    passes(lambda a, b: (a @ b).argmax(-1), lambda a, b: (a.double() @ b.double()).argmax(-1), a, b)
    fails(lambda a, b: (a @ b).argmax(-1), lambda a, b: (a @ b[:, :-1]).argmax(-1), a, b)


@every_float
@pytest.mark.parametrize(("target", "top"), [(torch.int8, 127), (torch.float8_e4m3fn, 440)], ids=str)
def test_quantising_may_round_either_way_at_a_boundary(dtype, target, top):
    def cast(x):
        return (x if target.is_floating_point else x.round()).to(target)

    def quantise(x):
        return cast(x.float() / (x.float().abs().amax(-1, keepdim=True) / top))

    x = normal(64, 512, dtype=dtype)
    passes(quantise, lambda x: cast(x.float() * (top / x.float().abs().amax(-1, keepdim=True))), x)
    fails(quantise, lambda x: cast(x.float() * (top / x.float().abs().amax())), x)


@every_float
def test_a_relu_gradient_may_flip_at_zero(dtype):
    def layer(x, weight, bias):
        return (x @ weight + bias).relu()

    tensors = [normal(*shape, dtype=dtype) for shape in [(200, 32), (32, 64), (64,), (200, 64)]]
    passes(with_gradients(layer), with_gradients(in_float32(layer)), *tensors, gradients=["x", "weight", "bias"])


def test_indices_computed_in_floats_are_not_perturbed():
    def every_other(x):
        return x[(torch.arange(8.0, device=x.device) * 2).long()] * 3

    fails(every_other, lambda x: torch.cat([x[:1], x[1:14:2]]) * 3, normal(16))


def test_nan_in_the_inputs_must_come_through():
    x = normal(3, 8)
    x[1, 2] = math.nan
    assert passes(softmax, online_softmax, x).unjudged == 0
    assert "expected nan" in fails(softmax, lambda x: softmax(x).nan_to_num(), x)


def test_a_masked_infinity_is_required():
    fails(lambda x: (2 * x).masked_fill(x < 0, -math.inf), lambda x: (2 * x).masked_fill(x < 0, 0), normal(9))


def test_what_cannot_be_judged_is_counted_and_explained():
    x = normal(4, 8)
    x[0] = -math.inf
    accuracy = passes(softmax, lambda x: softmax(x).nan_to_num(), x)
    assert accuracy.unjudged == 0.25
    assert accuracy.note == "output 0: 8 of 32 elements are not judged, since the exact result is not finite"
    accuracy = passes(torch.exp, torch.exp, torch.tensor([1.0, 20.0], dtype=torch.float16, device=DEVICE))
    assert accuracy.unjudged == 0.5
    assert "overflow" in accuracy.note


def test_a_case_in_which_zeros_would_pass_is_inconclusive():
    def cancels(x):
        return (x + 1e6) - 1e6

    accuracy = judge(cancels, cancels, normal(20, scale=1e-3))
    assert accuracy.inconclusive
    assert "zeros would pass" in accuracy.note


def test_a_constant_truth_is_noted():
    assert "constant" in passes(torch.relu, torch.zeros_like, -normal(5).abs()).note


@every_float
def test_a_correctly_rounded_result_errs_by_at_most_one_unit(dtype):
    assert 0.5 < passes(torch.exp, lambda x: x.double().exp().to(dtype), normal(1000, dtype=dtype)).error_ulps <= 1.001


def test_casts_and_factories_in_the_reference_are_widened():
    def reference(x):
        return (torch.zeros(x.shape, device=x.device).add_(x.float()) + 4096 - 4096).to(x.dtype)

    assert judge(reference, torch.clone, normal(100)).error_ulps < 0.001


@every_float
def test_the_default_epsilon_of_rms_norm_is_not_that_of_float64(dtype):
    def reference(x):
        return F.rms_norm(x, x.shape[-1:])

    x = normal(4, 64, dtype=dtype, scale=3e-4)
    assert passes(reference, reference, x).error_ulps < 8
    fails(reference, lambda x: F.rms_norm(x, x.shape[-1:], eps=0.0), x)


def test_an_operator_without_a_float64_kernel_runs_in_float32():
    def reference(a, b, scale):
        return torch._scaled_mm(a.cpu(), b.cpu().T, scale.cpu(), scale.cpu(), out_dtype=torch.bfloat16).to(DEVICE)

    a, b = (normal(16, 64, dtype=torch.float8_e4m3fn) for _ in range(2))
    accuracy = passes(reference, lambda a, b, s: (a.float() @ b.float().T * s * s).bfloat16(), a, b, normal())
    assert not accuracy.note
    assert 0 < accuracy.error_ulps < 1.01


def test_a_reference_that_refuses_float64_is_its_own_truth():
    def picky(x):
        assert x.dtype == torch.float32, "float32 only"
        return softmax(x)

    assert "float32 only" in passes(picky, online_softmax, normal(4, 50)).note
    assert "the tolerance is rough" in fails(picky, lambda x: softmax(x) * 1.001, normal(4, 50))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.Conv1d(16, 8, 9),
        lambda: torch.nn.ConvTranspose1d(16, 8, 9),
        lambda: torch.nn.LSTM(32, 8),
        lambda: torch.nn.GRU(32, 8),
        lambda: torch.nn.TransformerEncoderLayer(32, 4, 16, dropout=0),
    ],
    ids=["Conv1d", "ConvTranspose1d", "LSTM", "GRU", "TransformerEncoderLayer"],
)
def test_a_module_with_float32_weights_has_a_float64_truth(layer):
    module, x = layer().to(DEVICE).requires_grad_(False), normal(3, 16, 32, offset=4)
    wide = copy.deepcopy(module).double()
    accuracy = passes(lambda x: flat(module)([x])[0], lambda x: flat(wide)([x.double()])[0].float(), x)
    assert not accuracy.note and accuracy.error_ulps <= 1


def test_a_reference_that_noise_breaks_gets_a_rough_tolerance():
    def checked(x):
        assert torch.equal(x * 2, x + x), "doubling is exact"
        return softmax(x)

    assert "doubling is exact" in passes(checked, online_softmax, normal(4, 50)).note
    fails(checked, lambda x: softmax(x) * 1.001, normal(4, 50))


def test_the_usual_case_takes_two_runs_and_a_verdict_does_not_depend_on_earlier_ones():
    calls = []

    def counted(x):
        calls.append(x.dtype)
        return softmax(x)

    x = normal(4, 50)
    expectation = expect(counted, x)
    before = expectation.judge([softmax(x)])
    assert calls == [torch.float32, torch.float64, torch.float64]
    with pytest.raises(WrongResult):
        expectation.judge([x])
    assert expectation.judge([softmax(x)]) == before


@pytest.mark.parametrize(
    ("reference", "rewritten"),
    [
        (lambda x: (x.double().mean(1).float() * 1e4).floor(), lambda x: (x.flip(1).mean(1) * 1e4).floor()),
        (lambda x: x.square().mean(1) - x.mean(1).square(), lambda x: x.var(1, correction=0)),
    ],
    ids=["discontinuous", "ill-conditioned"],
)
def test_without_float64_rounding_is_never_called_wrong(reference, rewritten):
    x = torch.rand(20_000, 64, generator=torch.Generator().manual_seed(0)) + 30
    assert not torch.allclose(reference(x), rewritten(x), rtol=1e-6, atol=0)
    with contextlib.suppress(Unsupported):
        judge_coarsely(lambda given: [reference(*given)], [x], ["y"], [rewritten(x)], None)
    with pytest.raises(WrongResult):
        judge_coarsely(lambda given: [reference(*given)], [x], ["y"], [reference(x) * 2], None)


def test_a_compiled_reference_is_judged_in_its_eager_form():
    graphs = []
    reference = torch.compile(lambda x: x.softmax(-1), backend=lambda graph, _: graphs.append(graph) or graph)
    accuracy = passes(reference, lambda x: x.exp() / x.exp().sum(-1, keepdim=True), normal(8, 50))
    assert not accuracy.note and len(graphs) == 1


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_as_the_reference():
    def reference(q):
        return flex_attention(q, q, q, lambda score, batch, head, i, j: torch.where(i >= j, score, -math.inf))

    q = normal(1, 2, 32, 16)
    assert not passes(reference, lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True), q).note
    with pytest.raises(WrongResult):
        judge(reference, lambda q: F.scaled_dot_product_attention(q, q, q), q)
