"""Dense inputs past 2^31 or 2^32 elements, too large for the oracles. They repeat a block, and so do the results.

The emulator runs the same tests on a few repeats.
"""

import pytest
import torch

import bakeoff.variants  # noqa: F401
from bakeoff.harness.ops import REGISTRY

# Prime, so that an offset which wraps around lands on other values.
PERIOD = 251


@pytest.fixture
def repeats(gpu, worker_id):
    """How often a block must be repeated to pass this many elements."""
    if gpu.type == "cpu":
        yield lambda block, elements: 3
        return
    if worker_id != "master" or torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("needs 60 GB of the GPU to itself")
    yield lambda block, elements: int(1.01 * elements) // block.numel() + 1
    torch.cuda.empty_cache()


def call(op, name, x, **settings):
    results = REGISTRY.variants[op, name].call(x, *settings.values())
    return results if isinstance(results, tuple) else (results,)


def shuffled(rows, n, device):
    """Whole numbers whose totals are exact, with no ties among a row's best."""
    x = torch.randint(-99, 100, (rows, n), generator=torch.Generator().manual_seed(0))
    x[:, :50] = 100 + torch.arange(50)
    return torch.stack([row.roll(37 * number) for number, row in enumerate(x)]).half().to(device)


def kth(dim):
    return {"k": 200, "dim": dim, "nan_wins": False, "skips_nan": False}


def best(dim):
    return {"k": 40, "dim": dim, "largest": True, "sorted": True}


@pytest.mark.parametrize("dim", [1, 0])
@pytest.mark.parametrize(
    ("op", "name", "n", "settings"),
    [
        ("cumsum", "look_back", 5003, lambda dim: {"dim": dim}),
        ("kthvalue", "bracket", 5003, kth),
        ("kthvalue", "in_lanes[each=16]", 301, kth),
        ("topk", "in_cluster", 5003, best),
        ("topk", "one_read[chunk_kb=32]", 20_011, best),
    ],
)
def test_many_rows(op, name, n, settings, dim, gpu, repeats):
    block = shuffled(7, n, gpu).movedim(1, dim).contiguous()
    times = repeats(block, 2**32)
    x = block.repeat((times, 1) if dim else (1, times))
    (values, *indices), (expected, *_) = (call(op, name, one, **settings(dim)) for one in (x, block))
    assert (values.unflatten(1 - dim, (times, -1)) == expected.unsqueeze(1 - dim)).all()
    assert all(torch.equal(x.gather(dim, one), values) for one in indices)


@pytest.mark.parametrize("name", ["in_cluster", "rejection"])
def test_many_rows_of_logits(name, gpu, repeats):
    block = shuffled(7, 5003, gpu)
    times = repeats(block, 2**32)
    (tokens,) = call("sample", name, block.repeat(times, 1), temperature=5.0, k=3, top_p=0.99, min_p=0.0)
    assert block.gather(1, tokens.view(times, -1).T).min() >= 147


@pytest.mark.parametrize("width", [1, 3, 301])
def test_the_totals_of_a_long_dim(width, gpu, repeats):
    block = (torch.arange(PERIOD, device=gpu)[:, None] + torch.arange(width, device=gpu)) % PERIOD - PERIOD // 2
    times = repeats(block, 2**32)
    (totals,) = call("cumsum", "look_back", block.half().repeat(times, 1), dim=0)
    assert (totals.view(times, PERIOD, width) == block.cumsum(0).half()).all()


def test_the_median_of_a_long_row(gpu, repeats):
    block = torch.arange(PERIOD, device=gpu).half()
    x = block.repeat(times := repeats(block, 2**31))
    x[-1] = 99.5
    value, index = call("kthvalue", "bracket", x, **kth(0) | {"k": 100 * times + 1})
    assert (value.item(), index.item()) == (99.5, len(x) - 1)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_radix_sort_of_long_rows(rows, gpu, repeats):
    block = torch.arange(PERIOD, device=gpu).half().repeat(rows, 30)
    x = block.repeat(1, repeats(block, 2**31))
    values, indices = (one.view(rows, PERIOD, -1) for one in call("sort", "radix", x, dim=1, descending=False))
    keys, steps = torch.arange(PERIOD, device=gpu)[:, None], PERIOD * torch.arange(values.shape[2], device=gpu)
    assert (values == keys.half()).all() and (indices.sub_(keys) == steps).all()


@pytest.mark.parametrize("width", [3, 1001])
def test_a_gather_of_many_slices(width, gpu, repeats):
    block = shuffled(PERIOD, 1001, gpu)[:, -width:].contiguous()
    index = torch.arange(PERIOD, device=gpu).flip(0).repeat(times := repeats(block, 2**32))
    (slices,) = call("index_select", "vector_gather", block, dim=0, index=index)
    assert (slices.view(times, PERIOD, width) == block.flip(0)).all()
