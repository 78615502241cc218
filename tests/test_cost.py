"""The bytes and FLOPs of a reference, and the floor that they give."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from bakeoff.harness.common import DType, Unsupported
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing import peak
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.ops.reference.cost import trace_cost

ROW, TABLE, INDEX = 8 * 4, 100 * 8 * 4, 3 * 8


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("function", "read", "written"),
    [
        (lambda x, i: (x * x).exp() + x.T.T, TABLE, TABLE),
        (lambda x, i: x[:10].sum(0) + x[5:20].sum(0), 20 * ROW, ROW),
        (lambda x, i: x[0].expand(50, 8) + 1, ROW, 50 * ROW),
        (lambda x, i: x.T, 0, 0),
        (lambda x, i: torch.zeros_like(x), 0, TABLE),
        (lambda x, i: (x + 1).chunk(2), TABLE, TABLE),
        (lambda x, i: x[i], 2 * ROW + INDEX, 3 * ROW),
        (lambda x, i: x.index_select(0, i), 2 * ROW + INDEX, 3 * ROW),
        (lambda x, i: functional.embedding(i, x), 2 * ROW + INDEX, 3 * ROW),
        (lambda x, i: x.gather(0, i[:, None].expand(3, 8)), 2 * ROW + INDEX, 3 * ROW),
        (lambda x, i: x[0].expand(100, 8)[i], ROW + INDEX, 3 * ROW),
        (lambda x, i: x.take(i), 8 + INDEX, 12),
        (lambda x, i: x.index_add(0, i, torch.ones(3, 8)), TABLE + INDEX, TABLE),
        (lambda x, i: x.index_add_(0, i, torch.ones(3, 8)), 2 * ROW + INDEX, 2 * ROW),
        (lambda x, i: x.scatter_add_(0, i[:, None].expand(3, 8), torch.ones(3, 8)), 2 * ROW + INDEX, 2 * ROW),
        (lambda x, i: x.__setitem__(i, 0), INDEX, 2 * ROW),
        (lambda x, i: x.add_(1).sum(), TABLE, TABLE + 4),
        (lambda x, i: x.copy_(torch.ones(8)), 0, TABLE),
    ],
)
def test_each_touched_element_counts_once(function, read, written, mode):
    with mode():
        inputs = [torch.ones(100, 8), torch.tensor([7, 2, 7])]
        assert trace_cost(lambda: [function(*inputs)], inputs) == (read, written, 0)


def test_gaps_and_repeats_in_an_input_do_not_count():
    stepped, expanded, empty = torch.ones(10, 16)[:, 1::2], torch.ones(8).expand(10, 8), torch.ones(0, 8)
    cost = trace_cost(lambda: [stepped + expanded, empty + 1], [stepped, expanded, empty])
    assert cost == (11 * ROW, 10 * ROW, 0)


def test_products_are_counted_forwards_and_backwards():
    a, b = torch.ones(3, 5, requires_grad=True), torch.ones(5, 7, requires_grad=True)
    assert trace_cost(lambda: [a @ b], [a, b]) == (4 * (15 + 35), 4 * 21, 2 * 3 * 5 * 7)
    assert trace_cost(lambda: [a @ b[:, 0]], [a, b]).flops == 2 * 3 * 5
    product, grad = a @ b, torch.ones(3, 7)
    cost = trace_cost(lambda: torch.autograd.grad(product, [a, b], grad), [a, b, grad])
    assert cost == (4 * (15 + 35 + 21), 4 * (15 + 35), 4 * 3 * 5 * 7)


@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])
@pytest.mark.parametrize(("causal", "pairs"), [(False, 6 * 4), (True, 1 + 2 + 3 + 4 + 4 + 4)])
def test_attention_counts_only_the_scores_that_its_mask_leaves(backend, causal, pairs):
    q, k, v = torch.ones(2, 4, 6, 8), torch.ones(2, 2, 4, 8), torch.ones(2, 2, 4, 8)
    with sdpa_kernel(backend):
        cost = trace_cost(
            lambda: [functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)], [q, k, v]
        )
    assert cost == (q.nbytes + k.nbytes + v.nbytes, q.nbytes, 2 * 4 * pairs * 4 * 8)


def test_the_floor_is_the_slower_of_bytes_and_flops_at_the_best_arithmetic(monkeypatch):
    peaks, asked = {"float64": 10, "float32": 20, "tf32": 300, "float16": 600, "bfloat16": 1}, []
    monkeypatch.setattr(peak, "_peak", lambda name, device: asked.append(name) or peaks.get(name, 0))
    floor, device = Floor(bytes_per_us=100, launch_us=2), Device("cpu")
    assert floor.least_us(500, 0, DType.FLOAT32, None, device) == 7 and not asked
    assert floor.least_us(500, 10, DType.FLOAT64, None, device) == 7
    assert floor.least_us(500, 6000, DType.FLOAT64, None, device) == 602
    assert floor.least_us(500, 6000, DType.FLOAT32, None, device) == 62
    assert floor.least_us(500, 6000, DType.FLOAT32, "tf32", device) == 12
    assert floor.least_us(500, 6000, DType.BFLOAT16, "float64", device) == 12
    assert all(floor.least_us(0, 6000, dtype, None, device) > 2 for dtype in DType)


def test_a_peak_is_measured_once_and_leaves_torch_as_it_was():
    here, before = Device("cpu"), torch.backends.cuda.matmul.fp32_precision
    assert peak.peak_flops_per_us("int8", here) >= peak.peak_flops_per_us("bfloat16", here) > 0
    assert peak.peak_flops_per_us("float32", here) == peak.peak_flops_per_us("float32", here) > 0
    assert torch.backends.cuda.matmul.fp32_precision == before


@pytest.mark.parametrize(
    ("microseconds", "sides"),
    [
        (lambda side: side**3 / 1000, [64, 128, 256]),
        (lambda side: 9000 + side**3 / 1e5, [64, 128, 256, 512, 1024, 2048]),
    ],
)
def test_the_probe_stops_at_a_slow_product_but_not_at_a_busy_host(monkeypatch, microseconds, sides):
    tried = []
    monkeypatch.setattr(peak, "_product", lambda arithmetic, side, device: tried.append(side) or int)
    monkeypatch.setattr(peak.WallTimer, "sample", lambda timer, count: [microseconds(tried[-1])])
    assert peak._measure("float16", Device("cpu")) == pytest.approx(2 * sides[-1] ** 3 / microseconds(sides[-1]))
    assert tried == sides


def test_a_reference_with_control_flow_operators_is_unsupported():
    x = torch.ones(4)
    with pytest.raises(Unsupported, match="uses cond"):
        trace_cost(lambda: torch.ops.higher_order.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), [x])


def test_the_weights_that_a_reference_holds_are_read_too():
    layer, table, x, index = torch.nn.Linear(8, 100), torch.randn(100, 8), torch.randn(1, 8), torch.tensor([1, 1, 5])
    assert trace_cost(lambda: layer(x * torch.tensor([2.0] * 8)), [x]).bytes_read == ROW + TABLE + 100 * 4
    assert trace_cost(lambda: table[index], [index]).bytes_read == 2 * ROW + INDEX
