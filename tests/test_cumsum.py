"""The scans against their oracle. The CUDA one runs in the emulator, and on a GPU if any."""

import itertools

import pytest
import torch

from bakeoff import WrongResult
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.variants.cumsum import look_back
from bakeoff.variants.cumsum.contract import oracle
from tests.helpers import CPU, LAYOUTS, case, check

# Rows that end inside a thread's lines, at a tile's edge and past it, in narrow and wide matrices.
SHAPES = [
    *(
        ([rows, n], 1)
        for rows, n in [(0, 4), (4, 0), (1, 1), (5000, 1), (3000, 3), (9, 1000), (3, 8192), (3, 8193), (40, 517)]
    ),
    *(([outer, n, width], 1) for outer, n, width in [(1, 9000, 3), (3, 700, 9), (2, 300, 33), (300, 2, 7)]),
    *(([outer, n, width], 1) for outer, n, width in [(1, 3, 700), (2, 20, 1100), (1, 1300, 130)]),
]
# Several levels of the tree of tiles, with rows that start and end under its nodes.
LONG = [([1, 600_000], 1), ([5, 150_001], 1), ([2, 9000, 32], 1)]


def cases(dtype):
    patterns, layouts = itertools.cycle(PATTERNS), itertools.cycle(LAYOUTS)
    for shape, dim in SHAPES:
        yield case("cumsum", shape, dim=dim, dtype=dtype, values="integers")
        yield case("cumsum", shape, dim=dim, dtype=dtype, values=next(patterns), layout=next(layouts))
    yield from (case("cumsum", shape, dim=dim, dtype=dtype, values="integers") for shape, dim in LONG)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_look_back(dtype, gpu):
    for one in cases(dtype):
        check("look_back", one, gpu)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "float64"])
def test_the_tiles_for_large_inputs(dtype, gpu, monkeypatch):
    """A 16-bit tile then has only two rows of threads to read the tree."""
    monkeypatch.setattr(look_back, "_ELEMENTS_PER_LINE", 1)
    monkeypatch.setattr(look_back.look_back, "_plans", {})
    shapes = [[1, 30_001, 3], [7, 1500, 5], [3000, 7, 3], [2, 1400, 127], [1, 300, 601], [9, 50, 300]]
    for shape, layout in itertools.product(shapes, ["contiguous", "offset:1"]):
        check("look_back", case("cumsum", shape, dim=1, dtype=dtype, values="integers", layout=layout), gpu)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_numba_scan(dtype):
    for one in cases(dtype):
        check("numba_scan", one, CPU)


def test_the_order_in_which_blocks_run_changes_no_bit(gpu):
    x, scan = torch.randn(200_000, device=gpu), REGISTRY.variants["cumsum", "look_back"].call
    first = scan(x, 0)
    assert all(torch.equal(scan(x, 0), first) for _ in range(3))


def test_totals_of_terms_that_are_not_negative_never_fall_on_a_cpu():
    x = torch.rand(300_001, dtype=torch.float64).pow(40)
    assert REGISTRY.variants["cumsum", "numba_scan"].call(x, 0).diff().min() >= 0


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: x.cumsum(0) - x,
        lambda x: x.bfloat16().float().cumsum(0),
        lambda x: torch.cat([part.cumsum(0) for part in x.split(99_000)]),
        lambda x: x.index_fill(0, torch.tensor(90_000), 0).cumsum(0),
    ],
    ids=["exclusive", "rounded", "no carry", "one term less"],
)
def test_the_oracle_rejects(wrong):
    x = torch.randn(100_000, generator=torch.Generator().manual_seed(0)).index_fill(0, torch.tensor(90_000), 1)
    judge = oracle(None, x, 0)
    judge(x.cumsum(0))
    with pytest.raises(WrongResult, match="a total is off"):
        judge(wrong(x))
