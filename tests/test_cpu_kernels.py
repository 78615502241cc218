"""The paths of the CPU kernels that take several threads, long rows or unusual keys."""

import pytest
import torch

from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.workers import Setup, Worker
from tests.helpers import CPU, case, check, check_bit_for_bit

PATTERNS = ["normal", "ties", "equal", "ascending", "descending", "sawtooth", "special", "late"]


@pytest.fixture(params=[1, 5])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_threads_share_a_long_row(dtype, threads):
    for values in PATTERNS:
        for shape, dim in [([30_011], 0), ([20_000, 2], 0)]:
            keys = {"dim": dim, "dtype": dtype, "values": values}
            check_bit_for_bit("numba_radix", case("sort", shape, descending=dim == 0, **keys))
            check_bit_for_bit("numba_merge_path", case("sort", shape, **keys))
        for k in (1, 300, 9000):
            check("numba_threshold", case("topk", [2, 200_003], k=k, dtype=dtype, values=values, sorted=k != 300))


@pytest.mark.parametrize("run", [3, 20, 5000])
def test_64_bit_keys_that_differ_only_in_their_last_bits(run):
    generator = torch.Generator().manual_seed(run)
    x = (torch.randint(-(2**22), 2**22, (10_000 // run, 1), generator=generator) << 40).expand(-1, run)
    x = (x + torch.randint(2**30, x.shape, generator=generator)).flatten()
    x = x[torch.randperm(len(x), generator=generator)]
    assert torch.equal(REGISTRY.variants["sort", "numba_radix"].call(x, 0, False)[1], x.argsort(stable=True))


def test_short_rows_in_every_direction(threads):
    for n in (1, 2, 5, 16, 33, 150):
        for shape, dim in [([700, n], 1), ([n, 700], 0), ([9, n, 50], 1)]:
            for values in ("ties", "ascending", "special"):
                check_bit_for_bit("numba_radix", case("sort", shape, dim=dim, values=values))
                check("numba_threshold", case("topk", shape, dim=dim, k=n // 2 + 1, values=values))


@pytest.mark.parametrize("shape", [[2, 64], [16, 65], [17, 2049], [5, 30_001], [32, 6145], [33, 6145], [3, 7, 127]])
def test_sums_over_a_few_long_lines(shape, threads):
    for dtype in ("float32", "int32"):
        check("numba_tiles", case("sum", shape, dim=len(shape) - 2, dtype=dtype, values="integers"))


def test_sums_at_every_short_length(threads):
    for n in [*range(1, 20), 63, 64, 65, 40_000]:
        for shape, dim in [([300_000 // n, n], 1), ([n, 300_000 // n], 0)]:
            check(
                "numba_tiles", case("sum", shape, dim=dim, dtype="bfloat16" if n % 2 else "float32", values="integers")
            )


def test_bytes_and_other_forms_of_an_index():
    for dtype in ("int8", "uint8"):
        check_bit_for_bit("numba_radix", case("sort", [40, 100], dtype=dtype, values="bits"), CPU)
    forms = {"index_dtype": "int32", "index_layout": "stepped"}
    check("numba_gather", case("index_select", [50, 70], dim=0, indices=90, dtype="uint8", **forms))


def test_a_worker_runs_the_kernels_on_all_its_threads(write):
    plugin = write("threads.py", "from bakeoff import cpu\nprint('threads', cpu.threads_for(100, 1))")
    with Worker(Setup("cpu", (plugin,), threads=3)) as worker:
        worker.start()
        assert "threads 3" in worker.take_output()
