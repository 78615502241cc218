"""Each fault re-created from a public report is real, and its control is free of it. The fuzzer takes no part."""

import runpy
from pathlib import Path

import pytest
import torch
from torch import randn

from bakeoff.harness.ops import REGISTRY

PLUGIN = Path(__file__).parent / "plugins" / "reported_faults.py"


def qkv(queries, keys, scale=1):
    return randn(2, queries, 16) * scale, randn(2, keys, 16) * scale, randn(2, keys, 16)


def trained(*shapes):
    return [randn(shape, requires_grad=True) for shape in shapes]


def packed(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


TRIGGERS = {
    "softcap_attention": lambda: (*qkv(4, 70, scale=100), 50.0),
    "window_attention": lambda: (*qkv(100, 100), 32),
    "attention_with_lse": lambda: (*qkv(5, 3), True),
    "decode_attention": lambda: (randn(4, 16), randn(2, 70, 16), randn(2, 70, 320)),
    "layer_norm_rows": lambda: (randn(3, 48) + 1, randn(48), randn(48), 1e-5),
    "rms_norm_inference": lambda: (randn(3, 8) * 3, randn(8), 1e-6),
    "rms_norm_training": lambda: (*trained((2049, 8), 8), 1e-6),
    "layer_norm_training": lambda: (*trained((2, 3, 8), 8, 8), 1e-5),
    "int4_matmul": lambda: (randn(1, 128), packed(3, 64), randn(3, 2), randn(3, 2)),
    "q4_q8_matmul": lambda: (randn(2, 64) + 2100, packed(3, 32), torch.rand(3, 2), torch.rand(3, 2)),
    "asymmetric_quantize": lambda: (torch.rand(2, 64) + 3, 32, 8),
    "rms_norm_to_fp8": lambda: (randn(3, 32), randn(32), 0.001, 1e-6, "e5m2"),
    "grouped_router": lambda: (randn(3, 16), torch.full([16], -2.0), 4, 2, 3),
    "sigmoid_router": lambda: (randn(3, 8) - 120, randn(8), 2, 2.5),
    "expert_weight_gradient": lambda: (randn(5, 4), randn(5, 3), torch.tensor([2, 0, 3])),
}


@pytest.fixture
def reports(own_registry):
    return runpy.run_path(str(PLUGIN))["REPORTS"]


def observe(op, variant):
    """The outputs for the op's trigger, the inputs as the call leaves them, and their gradients."""
    torch.manual_seed(0)
    arguments = TRIGGERS[op]()
    result = REGISTRY.variants[op, variant].call(*arguments)
    outputs = list(result) if isinstance(result, tuple) else [result]
    inputs = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    if outputs[0].requires_grad:
        (outputs[0] * randn(outputs[0].shape)).sum().backward()
    return outputs + inputs + [tensor.grad for tensor in inputs if tensor.requires_grad]


def agree(got, expected):
    assert [(t.shape, t.dtype) for t in got] == [(t.shape, t.dtype) for t in expected]
    return all(torch.allclose(a.double(), b.double(), 1e-4, 1e-4) for a, b in zip(got, expected, strict=True))


def test_every_report_has_a_trigger(reports):
    assert reports.keys() == TRIGGERS.keys()
    assert len(set(reports.values())) == 15


@pytest.mark.parametrize("op", TRIGGERS)
def test_only_the_faulty_variant_is_wrong(op, reports, monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *args, **kwargs: empty(*args, **kwargs).fill_(7))  # used memory
    expected = observe(op, "torch")
    assert agree(observe(op, "control"), expected)
    assert not agree(observe(op, "faulty"), expected)
