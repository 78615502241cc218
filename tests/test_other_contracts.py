"""The oracles of sort, sum and index_select: they take sound answers, and see the usual faults."""

import numpy as np
import pytest
import torch

from bakeoff import WrongResult
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.variants.sort.contract import oracle as sort_oracle
from tests.helpers import case, check


@pytest.mark.parametrize(
    ("indices", "descending", "message"),
    [
        ([1, 2, 0, 3], False, None),
        ([0, 3, 1, 2], True, None),
        ([2, 1, 0, 3], False, "not stable"),
        ([3, 0, 1, 2], True, "not stable"),
        ([0, 3, 1, 2], False, "out of order"),
        ([1, 1, 0, 3], False, "repeated"),
    ],
)
def test_sort_is_stable_across_zeros_and_nans(indices, descending, message):
    x, indices = torch.tensor([torch.nan, 0.0, -0.0, -torch.nan]), torch.tensor(indices)
    judge = sort_oracle(None, x, 0, descending)
    if message is None:
        judge(x[indices], indices)
    else:
        with pytest.raises(WrongResult, match=message):
            judge(x[indices], indices)


def one_by_one(x, dim, lanes=1):
    """A float32 running total in each of `lanes` interleaved lanes."""
    terms = x.float().movedim(dim, 0).numpy()
    with np.errstate(all="ignore"):
        totals = [np.add.accumulate(terms[lane::lanes], dtype=np.float32)[-1] for lane in range(lanes)]
        return torch.as_tensor(np.add.accumulate(totals, dtype=np.float32)[-1]).to(x.dtype)


def in_blocks(x, dim, size):
    """Running totals of `size` neighbours, and then one of those."""
    terms = x.float().movedim(dim, 0)
    terms = torch.cat([terms, terms.new_zeros(-len(terms) % size, *terms.shape[1:])])
    return one_by_one(one_by_one(terms.unflatten(0, (-1, size)), 1), 0).to(x.dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("shape", [[32, 3000], [5000, 50], [1_000_000, 2]])
def test_a_blocked_sum_passes_in_any_order(shape, dtype):
    for values in PATTERNS:
        one = case("sum", shape, dim=0, dtype=dtype, values=values)
        check(lambda x, dim: in_blocks(x, dim, 128), one)
        check(lambda x, dim: in_blocks(x, dim, min(len(x), 8192)), one)
        check(lambda x, dim: one_by_one(x.flip(dim), dim, lanes=min(len(x), 128)), one)


@pytest.mark.parametrize(
    ("faulty", "keys"),
    [
        (lambda x, dim: x.sum(dim) * 0, {"shape": [10_000_000]}),
        (lambda x, dim: x[1:].sum(dim), {"shape": [10_000_000], "values": "integers"}),
        (lambda x, dim: x[1:].sum(dim), {"shape": [10_000, 8]}),
        (lambda x, dim: x.new_tensor(256), {"shape": [70000], "dtype": "bfloat16", "values": "ones"}),
        (lambda x, dim: x.new_tensor(69632), {"shape": [70000], "dtype": "bfloat16", "values": "ones"}),
        (lambda x, dim: x.half().float().sum(dim), {"shape": [1000, 8]}),
        (lambda x, dim: x.float().sum(dim).double(), {"shape": [1000], "dtype": "float64"}),
        (
            lambda x, dim: x.sum(dim, dtype=x.dtype).long(),
            {"shape": [1000], "dtype": "int32", "values": "adjacent"},
        ),
        (lambda x, dim: x.nansum(dim), {"shape": [1000], "values": "nan"}),
        (lambda x, dim: x.sum(dim).nan_to_num(), {"shape": [1000], "values": "masked"}),
    ],
)
def test_a_faulty_sum_is_seen(faulty, keys):
    with pytest.raises(AssertionError, match="a sum is off"):
        check(faulty, case("sum", dim=0, **keys))


def test_a_long_sum_of_one_huge_float64_may_drift():
    one = case("sum", [1, 4690173], dtype="float64", layout="expanded:1", values="bits")
    for seed in range(4):
        check(lambda x, dim: sum(part.cumsum(dim)[:, -1] for part in x.split(8192, dim)), one.replace(seed=seed))


def test_70000_bfloat16_ones_are_70144():
    check(lambda x, dim: x.new_tensor(70144), case("sum", [70000], dtype="bfloat16", values="ones"))


def test_index_select_is_exact_and_reaches_both_ends():
    one = case("index_select", [4, 1000], indices=50, values="zeros", order="sorted")
    (_, _, index), _ = check("torch", one)
    assert (index[0], index[-1]) == (0, 999) and (index.diff() >= 0).all()
    with pytest.raises(AssertionError, match=r"is 0\.0, and x\[\d, \d+\] is -0\.0"):
        check(lambda x, dim, index: x.index_select(dim, index) + 0.0, one)
