"""Our sorts, sums and gathers against their oracles. CUDA ones run in the emulator, and on a GPU if any."""

import itertools
import random

import pytest
import torch

from bakeoff.harness.launch.cuda import CudaError
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.variants.common import many_winners
from bakeoff.variants.common.dtypes import NARROW_INTEGERS, STANDARD
from bakeoff.variants.index_select import gather
from bakeoff.variants.sort import kernels
from bakeoff.variants.sum import cooperative, short
from tests import emulator
from tests.helpers import CPU, LAYOUTS, case, check, check_bit_for_bit, check_supported, dtypes_to_try

BASELINES = ("torch", "cub", "thrust", "contiguous_first")
OURS = [v for v in REGISTRY.variants.values() if v.op in ("sort", "sum", "index_select") and v.name not in BASELINES]
OURS = [v for v in OURS if v.function.__module__.startswith("bakeoff.")]
ON_GPU = [(v.op, v.name) for v in OURS if v.devices == ("cuda",)]
ON_CPU = [(v.op, v.name) for v in OURS if v.devices == ("cpu",)]
# One of each width and each kind of key. Top-k's tests take the shared sorting kernels through all six.
SORT_DTYPES = ("float32", "bfloat16", "int64")

TRAPS = {
    "sort": [
        *(case("sort", [3, 4, 8], dim=dim, layout="permuted:1,0,2") for dim in range(3)),
        *(case("sort", shape) for shape in ([0, 5], [5, 0], [1], [2, 2048], [2, 2049])),
        case("sort", [24], dtype="int64", values="ties", descending=True),
        case("sort", [2, 30000], dtype="int64", values="extremes"),
        case("sort", [2] * 8, dim=3, layout="permuted"),
    ],
    "sum": [
        case("sum", [70000], dtype="bfloat16", values="ones"),
        case("sum", [70000, 2], dim=0, dtype="float16", values="integers"),
        *(case("sum", shape, dim=dim) for shape in ([0, 5], [5, 0], [1, 1]) for dim in (0, 1)),
        *(case("sum", [2, 3, 40, 5], dim=dim, layout="padded", values="integers") for dim in range(4)),
        *(
            case("sum", [2, 1001, width], dim=1, dtype=dtype, layout=f"offset:{by}", values="integers")
            for width, by in [
                (1, 1),
                (3, 0),
                (17, 3),
                (32, 0),
                (64, 7),
                (127, 2),
                (129, 0),
                (256, 0),
                (1025, 5),
            ]
            for dtype in ("float32", "bfloat16")
        ),
        case("sum", [601, 3, 5], dim=1, values="integers"),
        case("sum", [600, 8, 64], dim=1, dtype="bfloat16", values="integers"),
        case("sum", [100, 20000], dim=0, values="integers"),
    ],
    "index_select": [
        *(
            case("index_select", shape, dim=0, indices=count)
            for shape, count in [([0, 5], 0), ([5, 0], 3), ([5, 2], 0)]
        ),
        *(case("index_select", [3, 4, 8], dim=dim, indices=9, layout="permuted:1,0,2") for dim in range(3)),
        *(
            case("index_select", [99, 64], dim=0, indices=700, dtype="float16", layout=f"offset:{by}")
            for by in range(8)
        ),
        *(
            case("index_select", [99, width], dim=0, indices=300, layout=layout)
            for width in (64, 65, 1100)
            for layout in LAYOUTS
        ),
        case("index_select", [1, 64], dim=0, indices=5),
        case("index_select", [140, 5003], indices=1500, layout="padded", dtype="float16"),
        case("index_select", [140, 3000], indices=9000, dtype="int64"),
        case("index_select", [140, 70001], indices=20000, layout="padded"),
    ],
}


def random_cases(op, dtype, longest):
    """One for each value pattern."""
    rng = random.Random(f"{op} {dtype}")
    for seed, values in enumerate(PATTERNS):
        n = int(longest ** rng.random()) + 1
        sizes = [1, 2, 3] if op == "sort" or n > 2000 else [1, 2, 3, 8, 33]
        shape = [rng.choice(sizes) for _ in range(rng.choice([0, 1, 1, 2]))]
        dim = rng.randint(0, len(shape))
        shape.insert(dim, n)
        own = {"sort": {"descending": rng.random() < 0.5}, "index_select": {"indices": rng.randint(1, 600)}}
        keys = {"dtype": dtype, "values": values, "layout": rng.choice(LAYOUTS), "seed": seed}
        yield case(op, shape, dim=dim, **keys, **own.get(op, {}))


def check_all(op, name, device, dtypes, longest):
    cases = TRAPS[op] + [one for dtype in dtypes for one in random_cases(op, dtype, longest)]
    check_supported(name, cases, device, check_bit_for_bit if op == "sort" else check)


@pytest.mark.parametrize(("op", "name"), ON_GPU)
def test_cuda_variant(op, name, gpu):
    dtypes, longest = (SORT_DTYPES, 10_000) if op == "sort" else (STANDARD, 100_000)
    if name == "radix":
        check_supported(name, random_cases(op, "float16", 100_000), gpu)
    else:
        check_all(op, name, gpu, dtypes_to_try(op, name, gpu, dtypes), longest)


@pytest.mark.parametrize(("op", "name"), ON_CPU)
def test_cpu_variant(op, name):
    check_all(op, name, CPU, STANDARD, 300_000)


@pytest.mark.parametrize("dtype", SORT_DTYPES)
def test_sort_through_transposes(dtype, gpu, monkeypatch):
    monkeypatch.setattr(many_winners, "TRANSPOSE_FROM", 0)
    monkeypatch.setattr(kernels.one_block, "_plans", {})
    for shape, dim in [([700, 3], 0), ([2, 300, 45], 1), ([70, 200], 0), ([5, 300], 1)]:
        for layout in ("contiguous", "transposed", "stepped"):
            check_bit_for_bit("one_block", case("sort", shape, dim=dim, dtype=dtype, layout=layout), gpu)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "int8"])
def test_the_gathers_for_large_outputs(dtype, gpu, monkeypatch):
    monkeypatch.setattr(gather, "SMALL_OUTPUT", 0)
    monkeypatch.setattr(gather.vector_gather, "_plans", {})
    cases = [
        *(([99, width], 0, count, "transposed") for width in (64, 13, 45) for count in (3, 700)),
        *(
            ([7, 3, 50], 2, count, layout)
            for count in (1, 33, 1500)
            for layout in ("contiguous", "permuted", "stepped")
        ),
        ([999, 13], 0, 100, "transposed"),
        *(([7, n], 1, count, layout) for n, count in [(1031, 2500), (5008, 1500)] for layout in ("offset:1", "padded")),
        ([5, 3, 8208], 2, 9000, "permuted:1,0,2"),
        ([99, 65], 0, 300, "offset:1"),
        ([99, 3], 0, 3000, "contiguous"),
        ([3, 9, 5001], 1, 4, "stepped"),
        ([3, 99, 4], 1, 2100, "contiguous"),
    ]
    for shape, dim, count, layout in cases:
        check("vector_gather", case("index_select", shape, dim=dim, indices=count, layout=layout, dtype=dtype), gpu)


@pytest.mark.parametrize(("kernel", "n"), [("gather_from_shared", 9001), ("gather_many_rows", 30_000)])
def test_rows_go_through_99_kb_of_shared_memory_if_they_fit(kernel, n, emulated, monkeypatch):
    monkeypatch.setattr(emulated, "shared_bytes", 99 * 1024)
    monkeypatch.setattr(gather.vector_gather, "_plans", {})
    emulator.journal()
    check("vector_gather", case("index_select", [20, n], indices=32_000), CPU)
    assert kernel in " ".join(emulator.journal()).split()


@pytest.mark.parametrize("index_layout", ["contiguous", "stepped", "offset", "expanded"])
@pytest.mark.parametrize(("dtype", "index_dtype"), [("bool", "int32"), ("float8_e4m3fn", "int64"), ("int16", "int32")])
def test_a_gather_of_any_dtype_by_any_index(dtype, index_dtype, index_layout, gpu):
    keys = {"dtype": dtype, "index_dtype": index_dtype, "index_layout": index_layout, "indices": 300}
    for shape, dim in [([99, 64], 0), ([99, 7], 0), ([5, 99], 1), ([3, 99, 5], 1)]:
        check("vector_gather", case("index_select", shape, dim=dim, **keys), gpu)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_the_sums_of_short_rows_for_large_inputs(dtype, gpu, monkeypatch):
    monkeypatch.setattr(cooperative, "SMALL_BYTES", 0)
    monkeypatch.setattr(short, "MANY_OUTPUTS", 0)
    monkeypatch.setattr(cooperative.cooperative, "_plans", {})
    for n, layout in itertools.product(
        [2, 3, 4, 8, 9, 13, 27, 32, 63, 100, 300, 1025, 2047], ["contiguous", "offset:1", "padded:4"]
    ):
        check("cooperative", case("sum", [9001 // n, n], dtype=dtype, layout=layout, values="integers"), gpu)
    for shape, layout in itertools.product([[7, 16_411], [40, 4101], [2, 150_001]], ["offset:1", "padded:4"]):
        check("cooperative", case("sum", shape, dtype=dtype, layout=layout, values="integers"), gpu)
    check("cooperative", case("sum", [301, 24, 3], dim=1, dtype=dtype, layout="offset:1", values="integers"), gpu)
    for shape in ([1100, 3], [1100, 40], [50, 300], [773, 3], [300, 33]):
        check("cooperative", case("sum", shape, dim=0, dtype=dtype, layout="padded:4", values="integers"), gpu)


@pytest.mark.parametrize("dtype", NARROW_INTEGERS)
@pytest.mark.parametrize("name", ["in_registers", "one_block", "sample_sort", "two_level_sample_sort"])
def test_cuda_sorts_of_narrow_integers(name, dtype, gpu):
    n = {"in_registers": 200, "one_block": 1000}.get(name, 20_001)
    for values, descending in [("extremes", False), ("normal", True), ("ties", False)]:
        check_bit_for_bit(name, case("sort", [2, n], dtype=dtype, values=values, descending=descending), gpu)


@pytest.mark.parametrize("index", [-1, 5])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("gpu", ["emulated"], indirect=True)
def test_an_index_out_of_range_is_never_followed(index, dim, gpu):
    for name, error in [("numba_gather", IndexError), ("vector_gather", CudaError)]:
        with pytest.raises(error, match="out of range"):
            REGISTRY.variants["index_select", name].call(torch.ones(5, 5), dim, torch.tensor([0, index]))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cub", "thrust"])
def test_library_sorts(name):
    if reason := REGISTRY.variants["sort", name].unavailable():
        pytest.skip(reason)
    for shape in ([9, 100], [2, 50000], [400000]):
        check(name, case("sort", shape, values="ties", descending=len(shape) == 1), torch.device("cuda", 0))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("kernel", "shape", "dim", "layout"),
    [
        ("sum_pairs", [1027, 2], 1, "contiguous"),
        ("sum_triples", [4099, 3], 1, "contiguous"),
        ("sum_rows_end_to_end", [999, 37], 1, "offset:3"),
        ("sum_rows_in_vectors", [999, 37], 1, "padded:4"),
        ("sum_long_rows", [3, 200_001], 1, "offset:1"),
        ("sum_scalar_strips", [3, 301, 77], 1, "contiguous"),
        ("sum_vector_strips", [3, 101, 1400], 1, "contiguous"),
        ("sum_column_vectors", [5, 2**20], 0, "contiguous"),
        ("sum_column_half_vectors", [4, 3, 2**16 + 4], 1, "contiguous"),
        ("sum_vector_tiles", [70_001, 3], 0, "contiguous"),
        ("sum_scalar_tiles", [9000, 70], 0, "contiguous"),
    ],
)
def test_each_sum_kernel_is_reached_and_keeps_a_nan_to_its_own_row(kernel, shape, dim, layout, dtype, emulated):
    emulator.journal()
    for values in ("integers", "nan"):
        check("cooperative", case("sum", shape, dim=dim, dtype=dtype, layout=layout, values=values), CPU)
    assert kernel in " ".join(emulator.journal()).split()
