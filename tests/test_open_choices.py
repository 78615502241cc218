"""The oracle accepts what a valid order of ties or of roundings could give, and nothing else."""

import pytest
import torch

from bakeoff.harness.common import Kind, WrongResult
from bakeoff.harness.ops.oracle.error_patterns import pattern_of
from tests.test_oracle import expect

TIED = torch.tensor([[1.0, 3, 3, 0, 3, 2], [5, 4, 4, 4, 1, 0]])
PAYLOAD = torch.tensor([10.0, 20, 40, 80, 160, 320])


def routed(x, payload):
    top, chosen = x.topk(2)
    return chosen.int(), top.softmax(-1) * payload[chosen]


def following(chosen):
    chosen = torch.tensor(chosen)
    return [chosen.int(), TIED.gather(1, chosen.clamp(0, 5)).softmax(-1) * PAYLOAD[chosen.clamp(0, 5)]]


@pytest.mark.parametrize("chosen", [[[1, 2], [0, 1]], [[4, 1], [0, 3]], [[2, 4], [0, 2]]])
def test_any_order_of_ties_passes_and_the_other_outputs_must_follow_it(chosen):
    expectation, (indices, values) = expect(routed, TIED, PAYLOAD), following(chosen)
    assert expectation.judge([indices, values]).unjudged == 0
    with pytest.raises(WrongResult, match="output 1"):
        expectation.judge([indices, following([[2, 1], [0, 3]])[1]])


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ([[1, 5], [0, 1]], r"row \[0\] puts index 5 before 2, despite a difference of 1"),
        ([[1, 2], [1, 0]], r"row \[1\] puts index 1 before 0"),
        ([[2, 2], [0, 1]], "has 2 twice"),
        ([[1, 6], [0, 1]], "out of range"),
        ([[1, -1], [0, 1]], "out of range"),
    ],
)
def test_an_index_that_no_order_gives_is_wrong(chosen, message):
    with pytest.raises(WrongResult, match=message):
        expect(routed, TIED, PAYLOAD).judge(following(chosen))


@pytest.mark.parametrize(
    ("reference", "other", "is_open"),
    [
        (lambda x: x.argsort(descending=True)[:, :2], [[4, 2], [0, 3]], True),
        (lambda x: x.argsort(descending=True, stable=True)[:, :2], [[4, 2], [0, 3]], False),
        (lambda x: x.topk(3, sorted=False).indices, [[4, 2, 1], [3, 0, 1]], True),
        (lambda x: torch.stack([row.topk(1).indices for row in x]), [[4], [0]], True),
        (lambda x: x.T.kthvalue(5, dim=0).indices, [1, 3], True),
        (lambda x: x.argmax(-1), [4, 0], False),
        (lambda x: x.max(-1).indices, [2, 0], False),
    ],
)
def test_ties_are_open_where_torch_leaves_them_open(reference, other, is_open):
    expectation = expect(reference, TIED)
    if is_open:
        assert expectation.judge([torch.tensor(other)]).unjudged == 0
    else:
        with pytest.raises(WrongResult, match="first of equal values"):
            expectation.judge([torch.tensor(other)])


def test_rounding_may_swap_near_values_but_not_pick_what_lies_between_their_indices():
    x = torch.tensor([[1.0, 0.2, -torch.inf, 0.2, 1.0]], dtype=torch.bfloat16)
    expectation = expect(lambda x, y: (x * y).argmax(-1), x, torch.tensor([1, 1, 1, 1, 1 - 2**-8]).bfloat16())
    assert expectation.judge([torch.tensor([4])]).unjudged == 0
    for index in (1, 2, 3):
        with pytest.raises(WrongResult, match="not the one to choose"):
            expectation.judge([torch.tensor([index])])


def test_a_hidden_tie_leaves_only_its_own_row_unjudged():
    x = torch.tensor([[3.0, 3, 3, 3, 3, 3], [0, 1, 2, 3, 4, 5]])
    expectation = expect(lambda x, payload: payload[x.topk(2).indices].sum(-1), x, PAYLOAD)
    for by_index in (30.0, 480.0):
        assert expectation.judge([torch.tensor([by_index, 480])]).unjudged == 0
    accuracy = expectation.judge([torch.tensor([10.0 + 320, 480])])
    assert accuracy.unjudged == 0.5 and "order of ties" in accuracy.note
    with pytest.raises(WrongResult, match=r"at \[1\]"):
        expectation.judge([torch.tensor([30.0, 400])])


def test_a_threshold_may_fall_either_way_only_within_rounding():
    a = torch.tensor([0.9, 0.70703125, 0.1, 0.8, 0.70703125, 0.2, 0.95], dtype=torch.bfloat16)
    expectation = expect(lambda a, b: (a * b > 0.5).nonzero(), a, a.clone())

    def judged(*indices):
        return expectation.judge([torch.tensor(indices)[:, None]])

    assert not any(judged(*valid).inconclusive for valid in [(0, 3, 6), (0, 1, 3, 6), (0, 3, 4, 6), (0, 1, 3, 4, 6)])
    assert judged(0, 2, 3, 6).inconclusive and judged(6, 3, 1, 0).inconclusive
    with pytest.raises(WrongResult, match="other entries"):
        judged(2, 5)
    with pytest.raises(WrongResult) as caught:
        expect(lambda a: (a > 0.5).nonzero(), a).judge([torch.tensor([[0], [3], [6]])])
    assert caught.value.failure.kind == Kind.SHAPE


def test_an_integer_made_from_nan_is_not_judged():
    def quantised(x):
        return (x / x.abs().amax(-1, keepdim=True) * 127).round().to(torch.int8)

    assert expect(quantised, torch.zeros(1, 4)).judge([torch.full((1, 4), 77, dtype=torch.int8)]).inconclusive
    with pytest.raises(WrongResult):
        expect(quantised, torch.ones(1, 4)).judge([torch.full((1, 4), 77, dtype=torch.int8)])


def on_narrow_tensor_cores(a, b, promoted_every):
    """32 products at a time and the sum so far are cut to 13 bits below the leading bit of the largest of them."""

    def cut(x, like):
        unit = 2.0 ** (like.abs().clamp(min=1e-30).log2().floor() - 13)
        return (x / unit).trunc() * unit

    total = torch.zeros(len(a), len(b), dtype=torch.float64)
    for part in (a.double()[:, None] * b.double()).split(promoted_every, -1):
        partial = torch.zeros_like(total)
        for products in part.split(32, -1):
            terms = torch.cat([products, partial[..., None]], -1)
            partial = cut(terms, terms.abs().amax(-1, keepdim=True)).sum(-1)
            partial = cut(partial, partial)
        total += partial
    return total.float()


@pytest.mark.parametrize("promoted_every", [128, 2**20])
@pytest.mark.parametrize(("k", "mean"), [(16, 0), (512, 0), (4096, 0), (512, 3), (4096, 3)])
def test_a_product_of_float8_may_have_a_narrow_accumulator(k, mean, promoted_every):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(16, k, generator=generator).add(mean).to(torch.float8_e4m3fn) for _ in range(2))
    expectation = expect(lambda a, b: a.float() @ b.float().T, a, b)
    result = on_narrow_tensor_cores(a, b, promoted_every)
    assert not expectation.judge([result]).inconclusive
    with pytest.raises(WrongResult):
        expectation.judge([on_narrow_tensor_cores(a[:, k // 2 :], b[:, k // 2 :], promoted_every)])
    with pytest.raises(WrongResult):  # float32 inputs have no such excuse
        expect(lambda a, b: a @ b.T, a.float(), b.float()).judge([result * (1 + 2**-11)])


@pytest.mark.parametrize(
    ("spoil", "pattern"),
    [
        (lambda x: x.mul_(2), "2x everywhere"),
        (lambda x: x[64:70].zero_(), "rows 64 to 69, all 0"),
        (lambda x: x[:, 1::2].add_(0.5), "columns 1 to 15 in steps of 2, all off by 0.5"),
        (lambda x: x[3, 4:].fill_(torch.nan), "row 3, columns 4 to 15, all NaN"),
        (lambda x: x[3, 4].zero_(), ""),
    ],
)
def test_the_pattern_of_the_errors(spoil, pattern):
    expected = torch.randn(70, 16, generator=torch.Generator().manual_seed(0))
    spoil(got := expected.clone())
    assert pattern_of(got, expected, torch.full_like(got, 1e-6), got != expected) == pattern


def test_a_small_error_to_one_side_is_not_put_down_to_rounding():
    x = torch.randn(64, 2048, generator=torch.Generator().manual_seed(0))
    expectation, failures = expect(lambda x: x.logsumexp(-1), x), []
    for result in (x[:, 1:].logsumexp(-1), x.logsumexp(-1).half().float()):
        with pytest.raises(WrongResult) as caught:
            expectation.judge([result])
        failures.append(caught.value.failure)
    assert [(one.precision, one.is_imprecision) for one in failures] == [("float16", False), ("float16", True)]
