"""Our sorts, sums and gathers against their oracles. CUDA ones run in the emulator, and on a GPU if any."""

import random

import pytest
import torch

from bakeoff.harness.core import REGISTRY
from bakeoff.harness.core.case import PATTERNS
from bakeoff.harness.core.dtypes import STANDARD
from bakeoff.harness.cuda import CudaError
from bakeoff.variants.index_select import gather
from bakeoff.variants.sort import kernels
from tests.helpers import CPU, LAYOUTS, case, check, check_bit_for_bit, check_supported

BASELINES = ("torch", "cub", "thrust", "contiguous_first")
OURS = [v for v in REGISTRY.variants.values() if v.op != "topk" and v.name not in BASELINES]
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
    check_all(op, name, gpu, SORT_DTYPES if op == "sort" else STANDARD, 10_000 if op == "sort" else 100_000)


@pytest.mark.parametrize(("op", "name"), ON_CPU)
def test_cpu_variant(op, name):
    check_all(op, name, CPU, STANDARD, 300_000)


@pytest.mark.parametrize("dtype", SORT_DTYPES)
def test_sort_through_transposes(dtype, gpu, monkeypatch):
    monkeypatch.setattr(kernels, "TRANSPOSE_FROM", 0)
    monkeypatch.setattr(kernels.one_block, "_plans", {})
    for shape, dim in [([700, 3], 0), ([2, 300, 45], 1), ([70, 200], 0), ([5, 300], 1)]:
        for layout in ("contiguous", "transposed", "stepped"):
            check_bit_for_bit("one_block", case("sort", shape, dim=dim, dtype=dtype, layout=layout), gpu)


@pytest.mark.parametrize("indices", [3, 700])
def test_gather_from_a_transposed_source_as_for_large_ones(indices, gpu, monkeypatch):
    monkeypatch.setattr(gather, "TRANSPOSE_FROM", 0)
    monkeypatch.setattr(gather.vector_gather, "_plans", {})
    for width in (64, 13):
        check(
            "vector_gather",
            case("index_select", [999, width], dim=0, indices=indices, layout="transposed"),
            gpu,
        )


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
