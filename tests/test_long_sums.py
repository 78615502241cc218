"""On long rows, the sum's oracle takes a blocked sum and nothing worse."""

import pytest
import torch

from tests.helpers import case, check
from tests.test_other_contracts import one_by_one


@pytest.mark.parametrize(
    ("faulty", "n", "values"),
    [
        (lambda x, dim: x[: len(x) * 4 // 5].sum(dim), 2**22, "uniform"),
        (lambda x, dim: x[:-1024].sum(dim), 2**22, "uniform"),
        (lambda x, dim: x.new_zeros(()), 17_825_792, "uniform"),
        (lambda x, dim: x[: len(x) * 99 // 100].sum(dim), 2**22, "ascending"),
        (one_by_one, 2**22, "narrow"),
        (one_by_one, 2**22, "equal"),
    ],
)
def test_worse_than_a_blocked_sum_is_wrong(faulty, n, values):
    with pytest.raises(AssertionError, match="a sum is off"):
        check(faulty, case("sum", [n], values=values))


LONG = [
    case("sum", [2**21], layout="stepped", values="narrow"),
    case("sum", [2**21], layout="expanded:0", values="uniform"),
    case("sum", [2**21 + 5], values="equal"),
    case("sum", [2**18 + 3, 3], dim=0, layout="padded", values="adjacent"),
]


@pytest.mark.parametrize("name", ["torch", "numba_tiles"])
def test_cpu_sums_are_blocked(name):
    for one in LONG:
        check(name, one)


@pytest.mark.parametrize("name", ["cooperative", "block_per_outputs"])
def test_cuda_sums_are_blocked(name, gpu):
    for one in LONG:
        check(name, one, gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cooperative", "block_per_outputs"])
@pytest.mark.parametrize("values", ["uniform", "narrow", "adjacent", "ascending", "equal"])
def test_the_longest_chains_on_a_gpu(name, values):
    """One row, and just enough rows that no two blocks share one."""
    for shape, dim, layout in [
        ([2**28], 0, "contiguous"),
        ([132, 2**21], 1, "stepped"),
        ([2**16, 4224], 0, "stepped"),
        ([2**21, 128], 0, "contiguous"),
        ([132, 2**21], 1, "expanded:1"),
    ]:
        check(name, case("sum", shape, dim=dim, layout=layout, values=values), torch.device("cuda", 0))
