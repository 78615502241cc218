"""Does the oracle accuse right code? Each of torch's ops is a reference, and its decomposition is the variant.

    python benchmarks/opinfo_oracle.py [--device cuda] [--samples N] [OP]...

The ops and their inputs come from torch's OpInfo database, which needs the package expecttest.
Gradients are judged too. As a control, each first output is also judged with a relative error of 64 roundings.
The exit code is 1 if the oracle makes an accusation that EXPLAINED does not list.
"""

import argparse
import itertools
import re
import sys
import warnings
from collections import Counter

import torch
from torch._decomp import decomposition_table
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from bakeoff.harness.common import WrongResult
from bakeoff.harness.ops.oracle import Expectation

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
FUNCTIONAL = """
    avg_pool2d adaptive_avg_pool2d batch_norm binary_cross_entropy binary_cross_entropy_with_logits celu
    cosine_similarity cross_entropy elu embedding gelu glu grid_sample group_norm hardshrink hardsigmoid hardswish
    hardtanh huber_loss instance_norm interpolate kl_div l1_loss layer_norm leaky_relu linear local_response_norm
    logsigmoid mish mse_loss multi_margin_loss nll_loss normalize pad pairwise_distance pixel_shuffle prelu relu relu6
    rms_norm scaled_dot_product_attention selu silu smooth_l1_loss soft_margin_loss softmin softplus softshrink
    softsign tanhshrink threshold triplet_margin_loss unfold
"""
PLAIN = """
    addcdiv addcmul addmm addmv addr amax atan2 baddbmm cat clamp cross cumprod cumsum deg2rad diag_embed dist div dot
    erf exp2 expm1 flip floor_divide fmod frac heaviside hypot index_add index_copy index_fill index_select lerp
    linalg.vector_norm log1p log_softmax logaddexp logit logsumexp masked_fill matmul mean mv nan_to_num nansum
    native_layer_norm norm pow prod remainder renorm roll rsqrt rsub sigmoid sinc softmax special.entr special.log_ndtr
    special.ndtr special.xlog1py std sum tanh trace tril var var_mean where xlogy
"""
OPS = {f"nn.functional.{name}" for name in FUNCTIONAL.split()} | set(PLAIN.split())
PLUMBING = re.compile("empty|clone|_to_copy")
# The ops whose decompositions are accused, each with the reason.
EXPLAINED = {
    "nn.functional.scaled_dot_product_attention": (
        "The accusation is right. The decomposition of the CPU's flash attention returns the attention weights where "
        "the backward kernel expects their logsumexp, so its gradients are wrong."
    )
}


class Decomposing(TorchDispatchMode):
    """Replaces each operator by torch's decomposition of it, all the way down."""

    def __init__(self):
        super().__init__()
        self.replaced, self.inside = 0, set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_plumbing = operator.is_view or operator._schema.is_mutable or PLUMBING.search(operator.name())
        if operator in decomposition_table and operator not in self.inside and not is_plumbing:
            self.inside.add(operator)
            try:
                with self:
                    result = decomposition_table[operator](*args, **kwargs)
            finally:
                self.inside.remove(operator)
            if result is not NotImplemented:
                self.replaced += 1
                return result
        return operator(*args, **kwargs)


def as_reference(op, sample, backward):
    """The sample as the oracle takes it: a function of tensors, the tensors, and which results are gradients."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    inputs = [leaves[i].detach() for i in places]
    wanted = [n for n, i in enumerate(places) if backward and leaves[i].requires_grad]

    def forward(tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], structure)
        return [leaf for leaf in tree_leaves(op.op(first, *args, **kwargs)) if isinstance(leaf, torch.Tensor)]

    def run(tensors):
        copies = [tensor.clone().requires_grad_(n in wanted) for n, tensor in enumerate(tensors[:-1])]
        outputs = forward(copies)
        if wanted and outputs[0].requires_grad:
            leaves, cotangent = [copies[n] for n in wanted], tensors[-1].to(outputs[0].dtype)
            outputs += torch.autograd.grad(outputs[0], leaves, cotangent, materialize_grads=True)
        return [output.detach() for output in outputs]

    outputs = forward([tensor.clone() for tensor in inputs])
    cotangent = torch.randn_like(outputs[0]) if outputs[0].is_floating_point() else outputs[0]
    return run, [*inputs, cotangent], len(outputs)


def judge(op, sample, backward):
    """The verdicts on the decomposition and on the control, and the accusation if there is one."""
    run, inputs, outputs = as_reference(op, sample, backward)
    own = run(inputs)
    try:
        with Decomposing() as mode:
            results = run(inputs)
    except (RuntimeError, AssertionError, TypeError, ValueError, IndexError):
        return ["not decomposed"], ""
    if not mode.replaced or [(t.shape, t.dtype) for t in results] != [(t.shape, t.dtype) for t in own]:
        return ["not decomposed"], ""
    names = [f"output {i}" if i < outputs else f"gradient {i - outputs}" for i in range(len(own))]
    expectation = Expectation(run, inputs, names, own, names[outputs:])
    try:
        accuracy = expectation.judge(results)
    except WrongResult as error:
        return ["accused"], str(error)
    if accuracy.note.startswith("the reference"):
        return [f"passed, but {accuracy.note}"], ""
    if accuracy.inconclusive:
        return ["inconclusive"], ""
    is_same = all(map(torch.equal, results, own))
    passed, first = ["passed"] if is_same else ["passed", "passed with other bits"], own[0]
    if not first.is_floating_point() or not (first.isfinite() & (first != 0)).any():
        return passed, ""
    try:
        expectation.judge([first * (1 + 64 * max(torch.finfo(first.dtype).eps / 2, 2**-21))])
    except WrongResult:
        return [*passed, "control caught"], ""
    return [*passed, "control missed"], ""


def samples_of(op, device, dtype, most):
    torch.manual_seed(0)
    backward = op.supports_autograd and dtype in op.supported_backward_dtypes(device)
    samples = list(itertools.islice(op.sample_inputs(device, dtype, requires_grad=backward), 200))
    samples = [sample for sample in samples if not sample.kwargs.get("dropout_p")]
    return [(sample, backward) for sample in samples[:: max(1, -(-len(samples) // most))]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ops", nargs="*", default=sorted(OPS), metavar="OP")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, default=6, help="the most for each op and dtype")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    totals, judged, differing, accused = {dtype: Counter() for dtype in DTYPES}, set(), set(), {}
    for op in (op for op in op_db if op.name in options.ops):
        counts = Counter()
        for dtype in (dtype for dtype in DTYPES if op.supports_dtype(dtype, options.device)):
            for sample, backward in samples_of(op, options.device, dtype, options.samples):
                verdicts, message = judge(op, sample, backward)
                counts.update(verdicts)
                totals[dtype].update(verdicts)
                if message:
                    accused.setdefault(op.name, []).append(f"{op.full_name}, {dtype}: {message}")
        if counts["passed"] or counts["accused"]:
            judged.add(op.name)
        if counts["passed with other bits"]:
            differing.add(op.name)
        print(f"{op.full_name}: {dict(counts)}", flush=True)
    print(f"\ntorch {torch.__version__} on {options.device}: {len(judged)} ops judged, {len(accused)} accused")
    print(f"{len(differing)} ops passed with a result that differs from the reference's")
    for dtype, counts in totals.items():
        print(f"{dtype}: {dict(sorted(counts.items()))}")
    for name, messages in accused.items():
        print(f"\n{name}, {len(messages)} cases: {EXPLAINED.get(name, 'NOT EXPLAINED')}", *messages[:3], sep="\n  ")
    return int(not accused.keys() <= EXPLAINED.keys())


if __name__ == "__main__":
    sys.exit(main())
