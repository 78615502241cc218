"""The kernels that put items in order, each on the paths that ordinary data seldom takes."""

from functools import partial

import pytest
import torch

from bakeoff import planned
from bakeoff.harness.ops import REGISTRY
from bakeoff.variants.common.ordering import block, merge_path, ranges, registers, sample_sort
from bakeoff.variants.common.task import Lists, Task
from bakeoff.variants.sort import kernels, radix, two_levels
from tests.helpers import case, check_bit_for_bit, sample_positions


def check_order(order, device, shape, **keys):
    """As a top-k of the whole row, and stable besides."""

    @planned
    def ordered(x, k, dim, largest):
        task = Task(x, dim, k, largest)
        order(task, Lists(task.n))
        return task.outputs

    def by_sorting(x, k, dim, largest, sorted):
        outputs = ordered(x, k, dim, largest)
        stable = torch.sort(x.cpu(), dim=dim, descending=largest, stable=True).indices.narrow(dim, 0, k)
        assert torch.equal(outputs[1].cpu(), stable)
        return outputs

    check_bit_for_bit(by_sorting, case("topk", shape, **{"k": "n"} | keys), device)


@pytest.mark.parametrize("n", [1, 2, 3, 8, 13, 32, 33, 128, 200, 512])
def test_registers(n, gpu):
    for values in ("normal", "special", "ties"):
        check_order(registers.order, gpu, [70, n], values=values)
        check_order(registers.order, gpu, [3, n, 23], dim=1, k=max(n // 3, 1), values=values, largest=False)


@pytest.mark.parametrize("run", [2, 3, 50])
def test_registers_on_runs_of_keys_that_differ_only_in_their_last_bits(run, gpu):
    """The network sees only the leading bits of each key, and k ends inside such a run."""
    generator = torch.Generator().manual_seed(run)
    leading = torch.randn(9, 200 // run, generator=generator).repeat_interleave(run, 1)
    close = leading.view(torch.int32) & -8 | torch.randint(8, leading.shape, generator=generator, dtype=torch.int32)
    x = close.view(torch.float32)[:, torch.randperm(close.shape[1], generator=generator)].contiguous()
    for k in (1, 17, x.shape[1]):
        indices = REGISTRY.variants["topk", "warp_sort"].call(x.to(gpu), k, 1, True, True)[1]
        assert torch.equal(indices.cpu(), x.sort(dim=1, descending=True, stable=True).indices[:, :k])


@pytest.mark.parametrize("n", [513, 1024, 2049, 8192, 16384])
def test_block(n, gpu):
    for values in ("normal", "special", "ties", "equal", "masked"):
        check_order(block.order, gpu, [2, n], values=values)
        check_order(block.order, gpu, [n, 2], dim=0, k=n // 3, values=values, largest=False)


@pytest.mark.parametrize("values", ["normal", "ties", "ascending", "special"])
@pytest.mark.parametrize("oversampling", [32, 1])
def test_sample_sort_also_with_buckets_that_overflow(values, oversampling, gpu):
    order = partial(sample_sort.order, oversampling=oversampling)
    check_order(order, gpu, [2, 50001], values=values)
    check_order(order, gpu, [20000, 2], dim=0, k=7777, values=values, largest=False)


@pytest.mark.parametrize("values", ["normal", "ties", "ascending", "special"])
@pytest.mark.parametrize("count", [9, 2])
def test_ranges_also_with_too_few_to_fit_a_block(values, count, gpu):
    order = partial(ranges.order, setting=(ranges.SHAPES[0], count))
    check_order(order, gpu, [2, 20001], values=values)
    check_order(order, gpu, [9, 2], dim=0, values=values)
    check_order(order, gpu, [20000, 2], dim=0, k=7777, values=values, largest=False)


@pytest.mark.parametrize("setting", merge_path.SETTINGS)
def test_merge_path(setting, gpu):
    tile = setting[0] * setting[1]
    for n, values in [
        (1, "normal"),
        (tile, "special"),
        (tile + 1, "ties"),
        (5 * tile + 77, "normal"),
        (3 * tile, "ascending"),
    ]:
        check_order(partial(merge_path.order, setting=setting), gpu, [2, n], values=values)


def in_two_levels(parts):
    return lambda task, _: two_levels.sort(task, (two_levels.SHAPES[0], parts))


@pytest.mark.parametrize("values", ["normal", "ties", "ascending", "special", "equal"])
@pytest.mark.parametrize("parts", [2, 32])
def test_two_levels_with_parts_of_many_buckets_and_of_one(values, parts, gpu):
    check_order(in_two_levels(parts), gpu, [2, 50001], values=values)
    check_order(in_two_levels(parts), gpu, [20000, 2], dim=0, values=values, largest=False, dtype="int64")


def test_two_levels_on_rows_in_batches(gpu, monkeypatch):
    monkeypatch.setattr(two_levels, "BATCH_ELEMENTS", 30_000)
    check_order(in_two_levels(8), gpu, [5, 17_001])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("experts", [1, 8, 512, 1022, 1023])
def test_two_levels_on_keys_with_a_small_range_and_outliers_that_the_sample_misses(experts, descending, gpu):
    n = 40_000
    ids = torch.randint(experts, [n], generator=torch.Generator().manual_seed(0))
    unsampled = torch.ones(n, dtype=torch.bool).index_fill_(0, sample_positions(32 * 64, n), False).nonzero()[:, 0]
    for outliers in (0, 3, 9000):
        ids[unsampled[: 2 * outliers]] = torch.cat([-2000 - torch.arange(outliers) % 7, 2**40 - torch.arange(outliers)])
        values, indices = kernels.by_two_levels(ids.to(gpu), 0, descending)
        wanted = ids.sort(descending=descending, stable=True)
        assert torch.equal(values.cpu(), wanted.values) and torch.equal(indices.cpu(), wanted.indices)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("distinct", "others"), [(1, 0.5), (2, 0), (7, 0.001), (40, 0.2), (200, 0)])
def test_two_levels_on_frequent_floats_with_other_values_between_them(distinct, others, descending, gpu):
    generator, n = torch.Generator().manual_seed(distinct), 40_000
    frequent = torch.cat([torch.tensor([0.0, -0.0, -torch.nan, torch.inf]), torch.randn(196, generator=generator)])
    x = frequent[torch.randint(distinct, [n], generator=generator)]
    x = torch.where(torch.rand(n, generator=generator) < others, torch.randn(n, generator=generator), x)
    for parts in (64, 256):
        ordered = planned(lambda x, parts=parts: in_parts(Task(x, 0, n, descending), parts))
        values, indices = ordered(x.to(gpu))
        wanted = x.sort(descending=descending, stable=True).indices
        assert torch.equal(indices.cpu(), wanted)
        assert torch.equal(values.cpu().view(torch.int32), x[wanted].view(torch.int32))


def in_parts(task, parts):
    in_two_levels(parts)(task, None)
    return task.outputs


@pytest.mark.parametrize("dtype", radix.DTYPES)
@pytest.mark.parametrize("values", ["normal", "ties", "ascending", "special", "extremes"])
def test_radix(values, dtype, gpu):
    for shape, dim, largest in ([70_001], 0, True), ([4096 * 3, 2], 0, False), ([5, 4097], 1, False):
        check_order(lambda task, _: radix.sort(task), gpu, shape, dim=dim, values=values, dtype=dtype, largest=largest)
