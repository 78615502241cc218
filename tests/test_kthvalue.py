"""The k-th value's kernels against its oracle. The CUDA ones run in the emulator, and on a GPU if any."""

import itertools
import math

import pytest
import torch

from bakeoff import WrongResult
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.variants.kthvalue import kernels
from bakeoff.variants.kthvalue.contract import oracle
from tests.helpers import CPU, LAYOUTS, case, check_bit_for_bit, sample_positions

FLAGS = [{}, {"nan_wins": True}, {"skips_nan": True}]


def cases(shapes, dtype):
    """Each pattern once, and NaN under each rule."""
    shapes, layouts, shares = map(itertools.cycle, (shapes, LAYOUTS[:5], [0.5, 0, 1, 0.5, 0.01, 0.9, 0.3]))
    kinds = [*zip(PATTERNS, itertools.cycle(FLAGS)), *itertools.product(["nan", "special"], FLAGS)]
    for values, flags in kinds:
        shape = next(shapes)
        k = 1 + round(next(shares) * (shape[1] - 1))
        yield case("kthvalue", shape, dim=1, k=k, dtype=dtype, values=values, layout=next(layouts), **flags)


SHORT = [[40, 1], [70, 9], [9, 32], [3, 33, 5], [5, 256], [3, 257], [2, 1024]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize("each", [8, 32])
def test_in_lanes(each, dtype, gpu):
    for one in cases(SHORT, dtype):
        check_bit_for_bit(f"in_lanes[each={each}]", one, gpu)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_bracket(dtype, gpu):
    for one in cases([[2, 1], [2, 2049], [1, 16384], [2, 16385], [1, 20_000, 2], [1, 300_000], [1, 50_001]], dtype):
        check_bit_for_bit("bracket", one, gpu)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_numba_bracket(dtype):
    for one in cases([*SHORT, [3, 769], [2, 5000, 3], [1, 300_000]], dtype):
        check_bit_for_bit("numba_bracket", one, CPU)


@pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
def test_numba_lanes(dtype):
    for one in cases([*SHORT, [3, 5, 37], [5000, 7]], dtype):
        check_bit_for_bit("numba_lanes", one, CPU)


@pytest.mark.parametrize("sampled", [-1e9, 1e9])
def test_a_row_that_misleads_the_sample_gets_the_right_answer(sampled, gpu):
    n = 300_000
    first, _ = kernels.narrowings(n, 1, 16)
    x = torch.randn(1, n).index_fill(1, sample_positions(first.samples, n), sampled).to(gpu)
    oracle(None, x, n // 2, 1, False, False)(*REGISTRY.variants["kthvalue", "bracket"].call(x, n // 2, 1, False, False))


@pytest.mark.parametrize("n", [6, 7])
def test_the_rules_for_nan_are_torchs(n):
    x = torch.randn(n + 1, n).masked_fill(torch.ones(n + 1, n).triu() == 1, math.nan)
    for function, flags in [(torch.median, (True, False)), (torch.nanmedian, (False, True))]:
        judge = oracle(None, x, (n + 1) // 2, 1, *flags)
        judge(*function(x, 1, keepdim=True))
        with pytest.raises(WrongResult, match="another rank"):
            judge(*torch.kthvalue(x, (n + 1) // 2, 1, keepdim=True))
