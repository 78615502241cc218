"""The k-th value's kernels against its oracle. The CUDA ones run in the emulator, and on a GPU if any."""

import itertools
import math

import pytest
import torch

from bakeoff import WrongResult
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.values import PATTERNS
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


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int64"])
def test_bracket(dtype, gpu):
    for one in cases([[2, 1], [2, 2049], [13, 4099], [2, 16385], [1, 20_000, 2], [1, 300_000], [7, 50_001]], dtype):
        check_bit_for_bit("bracket", one, gpu)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_numba_bracket(dtype):
    for one in cases([*SHORT, [3, 769], [2, 5000, 3], [1, 300_000]], dtype):
        check_bit_for_bit("numba_bracket", one, CPU)


@pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
def test_numba_lanes(dtype):
    for one in cases([*SHORT, [3, 5, 37], [5000, 7]], dtype):
        check_bit_for_bit("numba_lanes", one, CPU)


def misleading(n, sampled):
    return torch.randn(1, n).index_fill(1, sample_positions(256, n), sampled)


def clustered(n):
    """Each histogram leaves most of the row in one bin."""
    scales = 2 ** torch.randint(0, 60, (1, n)).where(torch.rand(1, n) < 0.1, 1)
    return (torch.randint(-2, 3, (1, n)) * scales).index_fill(1, sample_positions(256, n), 2**62)


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize(
    "make",
    [lambda n: misleading(n, -1e9), lambda n: misleading(n, 1e9), lambda n: torch.randn(1, n).relu(), clustered],
    ids=["a low sample", "a high sample", "half zeros", "clustered"],
)
def test_a_bin_that_is_too_full_to_list_is_narrowed_down(make, rows, gpu):
    torch.manual_seed(0)
    x = make(n := 70_000).expand(rows, n).to(gpu)
    oracle(None, x, n // 2, 1, False, False)(*REGISTRY.variants["kthvalue", "bracket"].call(x, n // 2, 1, False, False))


@pytest.mark.parametrize("n", [6, 7])
def test_the_rules_for_nan_are_torchs(n):
    x = torch.randn(n + 1, n).masked_fill(torch.ones(n + 1, n).triu() == 1, math.nan)
    for function, flags in [(torch.median, (True, False)), (torch.nanmedian, (False, True))]:
        judge = oracle(None, x, (n + 1) // 2, 1, *flags)
        judge(*function(x, 1, keepdim=True))
        with pytest.raises(WrongResult, match="another rank"):
            judge(*torch.kthvalue(x, (n + 1) // 2, 1, keepdim=True))
