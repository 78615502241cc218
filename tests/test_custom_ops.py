"""A variant that is a `torch.library` op has its registration checked."""

import pytest

import bakeoff

PLUGIN = """
import torch
import bakeoff

@bakeoff.reference(inputs={"a": "r d", "b": "r d"}, backward=["a", "b"])
def product(a, b):
    return a * b

def registered(name, fake=lambda a, b: a.new_empty(a.shape), kernel=lambda a, b: (a * b).contiguous()):
    op = torch.library.custom_op(f"mine::{name}", kernel, mutates_args=(), schema="(Tensor a, Tensor b) -> Tensor")
    if fake:
        op.register_fake(fake)
    op.register_autograd(
        lambda context, grad: (grad * context.saved_tensors[1], grad * context.saved_tensors[0]),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    return op

ops = {
    "right": registered("right"),
    "no_fake_kernel": registered("no_fake_kernel", None),
    "wrong_shape": registered("wrong_shape", lambda a, b: a.new_empty(a.shape[:1])),
    "wrong_dtype": registered("wrong_dtype", lambda a, b: a.new_empty(a.shape, dtype=torch.float32)),
    "wrong_strides": registered("wrong_strides", kernel=lambda a, b: a * b),
}
ops |= {"packet": torch.ops.mine.wrong_shape, "overload": torch.ops.mine.wrong_shape.default}
for name, op in ops.items():
    bakeoff.variant("product", name=name)(op)
"""


@pytest.fixture
def where(write):
    return {"plugin": write("ops.py", PLUGIN), "device": "cpu", "threads": 1}


def test_the_fuzzer_finds_each_fake_kernel_that_is_wrong_and_no_other(where):
    findings = bakeoff.fuzz("product", cases=30, budget=600, **where)
    assert {finding.variant for finding in findings} == {
        "wrong_shape",
        "wrong_dtype",
        "wrong_strides",
        "packet",
        "overload",
    }
    assert {finding.failure.kind for finding in findings} == {"registration"}


def test_a_sweep_checks_it_too(where, write, tmp_path):
    spec = write("spec.toml", '[[case]]\nop = "product"\nr = 3\nd = 5\n')
    rows = bakeoff.sweep(spec, out=tmp_path / "run.db", variants=["right", "wrong_shape"], **where).set_index("variant")
    assert rows.at["right", "status"] == "ok" and "fake kernel" in rows.at["wrong_shape", "message"]
