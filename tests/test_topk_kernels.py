"""Every top-k of ours against the oracle. CUDA ones run in the emulator, and on a GPU where there is one."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest
import torch

from bakeoff import cuda, planned
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.values import PATTERNS
from bakeoff.variants.common import many_winners
from bakeoff.variants.common.dtypes import NARROW_INTEGERS, STANDARD
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.rows import rows_of
from bakeoff.variants.common.task import Task, item_bytes
from bakeoff.variants.topk import finish, fused_block, in_cluster, leaders_first, one_read
from bakeoff.variants.topk.cluster import SHAPES, Cluster
from bakeoff.variants.topk.contract import oracle
from tests.helpers import CPU, LAYOUTS, case, check, check_bit_for_bit, check_supported, dtypes_to_try, sample_positions

OURS = [
    v
    for v in REGISTRY.variants_of("topk")
    if v.name not in ("torch", "cub") and v.function.__module__.startswith("bakeoff.")
]
ON_GPU = [v.name for v in OURS if v.devices == ("cuda",)]
ON_CPU = [v.name for v in OURS if v.runs_on("cpu")]

# The examples of known kinds of fault, at sizes that the emulator can take.
KNOWN_TRAPS = [
    *(case("topk", [3, 4, 8], dim=dim, k=2, layout="permuted:1,0,2") for dim in range(3)),
    *(case("topk", [2, 3, 4, 5], dim=dim, k=2, layout="padded") for dim in range(4)),
    case("topk", [2] * 8, dim=3, k=2, layout="permuted"),
    case("topk", [512, 32], k=4, dtype="bfloat16", values="nan"),
    case("topk", [1, 10000], k=50, values="infinite"),
    case("topk", [2, 3000], k=400, values="masked"),
    case("topk", [2, 30000], k=300, values="ties"),
    case("topk", [60452], k=1, dtype="float64"),
    case("topk", [2, 40000], k=2048, values="narrow"),
    case("topk", [2, 40000], k=2048, values="late"),
    case("topk", [1, 50000], k=20000, values="equal"),
    case("topk", [40000, 5], dim=0, k=300, values="late"),
    case("topk", [3000, 45], dim=0, k=3, values="masked"),
    case("topk", [300_000], k=17_000, values="ascending"),
    case("topk", [70, 100], k=1),
    case("topk", [200, 71], k=41),  # no sample is safe, and the k-th value lies just below zero
    case("topk", [11], k=0),
    case("topk", [0, 7], k=3),
    case("topk", [3, 0], k=0),
    case("topk", [3, 700], k=700),
    case("topk", [24], k=9, dtype="int64", values="ties"),
    *(case("topk", [3, n], k=n - 1, dtype="int32", values="extremes") for n in (2048, 2049)),
    *(case("topk", [3, 1001], k=5, dtype="float16", layout=f"offset:{by}") for by in range(1, 8)),
]


def random_cases(dtype, longest):
    """One for each value pattern."""
    rng = random.Random(str(dtype))
    for seed, values in enumerate(PATTERNS):
        n = int(longest ** rng.random()) + 1
        shape = [rng.choice([1, 2, 3] if n > 500 else [1, 3, 17, 37]) for _ in range(rng.choice([0, 1, 1, 2]))]
        dim = rng.randint(0, len(shape))
        shape.insert(dim, n)
        flags = {"largest": rng.random() < 0.5, "sorted": rng.random() < 0.7}
        keys = {"dtype": dtype, "values": values, "layout": rng.choice(LAYOUTS), "seed": seed}
        k = 1 if seed % 7 == 0 else int((n + 1) ** rng.random())
        yield case("topk", shape, dim=dim, k=k, **flags, **keys)


@pytest.mark.parametrize("name", ON_GPU)
def test_cuda_variant_avoids_known_traps(name, gpu):
    check_supported(name, KNOWN_TRAPS, gpu)


@pytest.mark.parametrize("name", ON_GPU)
def test_cuda_variant_on_every_pattern(name, gpu):
    for dtype in dtypes_to_try("topk", name, gpu, STANDARD):
        check_supported(name, random_cases(dtype, 40_000), gpu)


@pytest.mark.parametrize("name", ON_CPU)
def test_cpu_variant_avoids_known_traps(name):
    check_supported(name, KNOWN_TRAPS, CPU, check)


@pytest.mark.parametrize("dtype", STANDARD)
@pytest.mark.parametrize("name", ON_CPU)
def test_cpu_variant_on_every_pattern(name, dtype):
    cases = [*random_cases(dtype, 400_000), *random_cases(dtype, 400)]
    check_supported(name, cases, CPU, check)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
@pytest.mark.parametrize("name", ["fused_block[threads=512]", "one_read[chunk_kb=32]"])
def test_a_bound_at_each_special_value(name, dtype, gpu):
    """The filter compares with the bound, or with the next value after it. Ties make each special value the bound."""
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    values = [info.min, -1, 0, 1, info.max]
    if dtype.is_floating_point:
        least = info.smallest_normal * info.eps
        values = [-math.inf, info.min, -least, -0.0, 0.0, least, info.max, math.inf, math.nan]
    values, generator = torch.tensor(values, dtype=dtype), torch.Generator().manual_seed(0)
    for bound, largest in itertools.product(range(len(values)), [True, False]):
        places = torch.arange(len(values))
        weights = torch.where(places > bound if largest else places < bound, 1.0, 500.0)
        x = values[torch.multinomial(weights, 30_003, replacement=True, generator=generator)]
        arguments = x.to(gpu)[1:], 600, 0, largest, False
        oracle(None, *arguments)(*REGISTRY.variants["topk", name].call(*arguments))


@pytest.mark.parametrize("sorted", [True, False])
@pytest.mark.parametrize("sampled", [-1e9, 1e9], ids=["too many survive", "too few survive"])
@pytest.mark.parametrize(
    ("name", "k"),
    [("fused_block[threads=128]", 300), ("one_read[chunk_kb=64]", 300), ("one_read[chunk_kb=64]", 17_000)],
)
def test_a_sample_that_misleads_falls_back_to_an_exact_path(name, k, sampled, sorted, gpu):
    """The very elements that get sampled are made the worst of the row, or the best."""
    n = 100_000
    shapes = finish.fitting_shapes(4, cuda.gpu_of(torch.empty(0, device=gpu)))
    if name.startswith("fused"):
        samples, rank, _ = fused_block.choose_block(n, k, 1, shapes, 128)[1]
    else:
        samples, rank, *_ = one_read.plan_sample(n, k, 1, shapes[-1].capacity)
    x, positions = torch.randn(n, generator=torch.Generator().manual_seed(0)), sample_positions(samples, n)
    x[positions] = sampled * (1 + torch.arange(samples) / samples)
    survivors = int((x >= x[positions].topk(rank).values[-1]).sum())
    assert survivors < k or survivors > n - samples

    arguments = x.to(gpu), k, 0, True, sorted
    oracle(None, *arguments)(*REGISTRY.variants["topk", name].call(*arguments))


@pytest.mark.parametrize("values", ["normal", "ascending", "equal", "narrow", "masked", "sawtooth", "nan"])
@pytest.mark.parametrize(("shape", "dim"), [([3, 200_000], 1), ([200_000, 3], 0)])
def test_no_ordinary_pattern_makes_one_read_fall_back(values, shape, dim, gpu, monkeypatch):
    seen, launch = [], finish.launch
    monkeypatch.setattr(finish, "launch", lambda *arguments: seen.append(arguments[2]) or launch(*arguments))

    @planned
    def with_counts(x, *arguments):
        return *one_read.one_read(x, *arguments, chunk_kb=64), seen[-1].counts

    def checked(*arguments):
        *outputs, counts = with_counts(*arguments)
        counts = counts.view(torch.int32)
        assert counts.min() >= 200 and counts.max() <= seen[-1].length < 10_000
        return outputs

    for largest in (True, False):
        check(checked, case("topk", shape, dim=dim, k=200, values=values, largest=largest), gpu)


def top_k_by(launch, cluster):
    """A top-k with this cluster, whatever the variant would choose."""

    @planned
    def top_k(x, k, dim, largest, sorted):
        task = Task(x, dim, k, largest)
        launch(task, sorted, cluster)
        return task.outputs

    return top_k


@pytest.mark.parametrize("blocks", [1, 2, 8])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
@pytest.mark.parametrize("notes_turns", [False, True], ids=["whole groups", "noting turns"])
def test_a_cluster_of_each_size(blocks, dtype, notes_turns, gpu):
    """Values that repeat with the blocks' period make a block's list too long to send, or too long to hold."""
    in_blocks = top_k_by(in_cluster.launch, Cluster(SHAPES[2], blocks, notes_turns=notes_turns))
    for values, k in itertools.product(["normal", "ascending", "sawtooth", "ties", "equal", "special"], [3, 60, 500]):
        keys = {"dtype": dtype, "values": values, "layout": "offset:1", "sorted": k != 60}
        check_bit_for_bit(in_blocks, case("topk", [2, 30_011], k=k, **keys), gpu)
    x = torch.randn(2, 40_960, generator=torch.Generator().manual_seed(0)).mul(100)
    for period in (128, 1024, 4096):
        in_few_groups = (x + 2000 * (torch.arange(x.shape[1]) % period < period // 8)).to(getattr(torch, dtype))
        arguments = in_few_groups.to(gpu), 300, 1, True, True
        oracle(None, *arguments)(*(outputs := in_blocks(*arguments)))
        assert torch.equal(outputs[1].cpu(), first_of_a_stable_sort(in_few_groups, 300))
    equal = torch.ones(2, 30_012, dtype=getattr(torch, dtype), device=gpu)[:, 1:]
    k = min(SHAPES[2].capacity, blocks * SHAPES[2].threads * 16 // equal.itemsize)
    assert torch.equal(in_blocks(equal, k, 1, True, True)[1].cpu(), torch.arange(k).expand(2, k))
    # The bound has many ties, which lie all along the row, at its end, or in one block's share.
    at = torch.arange(x.shape[1])
    for is_tied, k in itertools.product([at % 3 == 0, at > 30_000, at % 2048 < 128], [3, 90, 500]):
        tied = x.clamp(max=300).masked_fill(is_tied, 290).to(getattr(torch, dtype))
        for row in (tied, tied.clamp(max=290), tied.T.contiguous().T):
            assert torch.equal(in_blocks(row.to(gpu), k, 1, True, True)[1].cpu(), first_of_a_stable_sort(row, k))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("blocks", "k"), [(2, 16), (4, 8), (8, 64), (4, 100), (8, 128), (8, 200), (8, 900)])
def test_one_block_has_any_share_of_the_winners(blocks, k, dtype, gpu):
    """Its list has each length at which the merge takes another way, and the lengths beside that."""
    in_blocks = top_k_by(in_cluster.launch, Cluster(SHAPES[2], blocks))
    generator, at = torch.Generator().manual_seed(0), torch.arange(30_000)
    in_second_block = at[at * dtype.itemsize // 512 % blocks == 1]
    for count in [power + more for power in (8, 16, 32, 64, 128, 256) if power <= 2 * k for more in range(-3, 2)]:
        x = torch.rand(len(at), generator=generator, dtype=dtype)
        x[in_second_block[torch.randperm(len(in_second_block), generator=generator)[:count]]] += 1
        # Without its other elements, winners of the other blocks rank behind its whole list.
        alone = x.index_put([in_second_block], x[in_second_block].where(x[in_second_block] >= 1, -1))
        for row in (x, alone):
            assert torch.equal(in_blocks(row.to(gpu), k, 0, True, True)[1].cpu(), first_of_a_stable_sort(row, k)), count


@pytest.mark.parametrize("turns", [3, 256, 257])
def test_winners_in_each_turn_of_one_group(turns, gpu):
    """A byte numbers the turns. One group's winners lie in several, and another's in the last one alone."""
    in_one_block = top_k_by(in_cluster.launch, Cluster(SHAPES[0], 1, notes_turns=True))
    one_turn = 8 * 4 * SHAPES[0].threads
    x = torch.rand(turns * one_turn, generator=torch.Generator().manual_seed(0))
    x[5 :: one_turn * (turns // 3)] += 1
    x[[-100, -100 - one_turn // 8]] += 2
    assert torch.equal(in_one_block(x.to(gpu), 12, 0, True, True)[1].cpu(), first_of_a_stable_sort(x, 12))


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("name", ["fused_block[threads=128]", "one_read[chunk_kb=32]"])
def test_many_winners_through_transposes(name, dtype, gpu, monkeypatch):
    monkeypatch.setattr(many_winners, "TRANSPOSE_FROM", 0)
    for variant in (fused_block.fused_block, one_read.one_read):
        monkeypatch.setattr(variant, "_plans", {})
    shapes = [([7000, 3], 0, 90), ([2, 300, 35], 1, 280), ([5, 3000], 1, 9), ([70, 3], 0, 0)]
    for (shape, dim, k), layout in itertools.product(shapes, ["contiguous", "transposed", "stepped"]):
        check(name, case("topk", shape, dim=dim, k=k, dtype=dtype, layout=layout), gpu)


@pytest.mark.parametrize("blocks", [1, 8])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_leaders_that_the_whole_device_has_found(blocks, dtype, gpu):
    in_two_launches = top_k_by(leaders_first.launch, Cluster(SHAPES[2], blocks))
    rows = [([2, 150_011], 1, "offset:1"), ([2, 20_011], 1, "stepped"), ([70_001, 3], 0, "contiguous")]
    rows += [([2, 1500, 5], 1, "padded"), ([4099, 35 if blocks == 1 else 9], 0, "contiguous")]
    kinds = itertools.cycle([("normal", 3), ("ascending", 300), ("ties", 40), ("special", 300)])
    for (shape, dim, layout), largest in itertools.product(rows * 2, [True, False]):
        values, k = next(kinds)
        one = case("topk", shape, dim=dim, k=k, dtype=dtype, values=values, layout=layout, largest=largest)
        (x, *_), (_, indices) = check(in_two_launches, one, gpu)
        assert torch.equal(indices.cpu(), first_of_a_stable_sort(x, k, dim, largest)), one


@pytest.mark.parametrize(("capability", "kilobytes"), [(80, 163), (89, 99), (90, 227), (120, 99)])
def test_every_chosen_cluster_meets_its_kernels_needs(capability, kilobytes):
    gpu = type("Gpu", (), {"multiprocessors": 132, "capability": capability, "shared_bytes": kilobytes * 1024})()
    ways = set()
    sizes = itertools.product([1, 3, 17, 60, 5000], [5000, 20_000, 2**17, 2**21, 2**28], [1, 11, 300, 2048, 4096])
    for (rows, n, k), itemsize, dim in itertools.product(sizes, [1, 2, 4, 8], [0, 1]):
        if 2 * k > block.fitting(SHAPES, itemsize, gpu)[-1].capacity:
            continue
        layout = rows_of((rows, n), (n, 1), 1) if dim else rows_of((n, rows), (rows, 1), 0)
        x = SimpleNamespace(itemsize=itemsize)
        task = SimpleNamespace(x=x, gpu=gpu, n=n, k=k, rows=layout, item_bytes=item_bytes(itemsize))
        second = leaders_first.choose_cluster(task)
        if n >= 2**21 and k <= 300 and (rows == 1 or not dim):
            assert second, "one cluster would read such a row at a fraction of the device's rate"
        for cluster in filter(None, [second, in_cluster.choose_cluster(task)]):
            shape, is_whole = cluster.shape, n <= cluster.whole_up_to
            assert k <= shape.capacity and 32 * cluster.blocks <= shape.threads
            assert is_whole or k <= cluster.groups(task)
            assert cluster.blocks == 1 or (capability >= 90 and not is_whole)
            assert cluster._shared_bytes(task, cluster._room(task)) + shape.spare_bytes <= gpu.shared_bytes
            ways.add((cluster is second, is_whole))
    assert ways == {(False, False), (False, True), (True, False)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
def test_buckets_keep_the_order_whatever_the_ends_of_their_range(dtype, gpu):
    """Buckets cut the range of values only where both ends are finite, and else the range of keys."""
    info, generator = torch.finfo(dtype), torch.Generator().manual_seed(0)
    ends = [math.nan, math.inf, -math.inf, info.max, info.min, 0.0]
    for scale, pair in itertools.product([1, info.smallest_normal, info.max / 8], itertools.combinations(ends, 2)):
        x = torch.randn(500, generator=generator, dtype=torch.float64).mul(scale).to(dtype)
        x[[7, 400]] = torch.tensor(pair, dtype=dtype)
        for k, largest in (150, True), (500, True), (500, False):
            indices = in_cluster.in_cluster(x.to(gpu), k, 0, largest, True)[1]
            assert torch.equal(indices.cpu(), first_of_a_stable_sort(x, k, 0, largest)), (scale, pair)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
@pytest.mark.parametrize("name", [name for name in ON_GPU if REGISTRY.variants["topk", name].deterministic])
def test_a_sorted_result_repeats_whatever_the_order_of_threads(name, dtype, gpu):
    """The emulator shuffles its threads. Only `warp_select` prefers other ties than the first, by a fixed rule."""
    variant, sizes = REGISTRY.variants["topk", name], [(200, 1), (300, 9), (5000, 200), (40_001, 7), (40_001, 900)]
    for (n, k), values in itertools.product(sizes, ["ties", "equal", "masked", "normal", "ascending"]):
        if variant.supports(one := case("topk", [2, n], k=k, values=values, dtype=dtype, layout="offset:1")):
            (x, *others), (_, indices) = check(name, one, gpu)
            if name == "warp_select":
                assert torch.equal(indices, variant.call(x, *others)[1]), one
            else:
                assert torch.equal(indices.cpu(), first_of_a_stable_sort(x, k)), one


def first_of_a_stable_sort(x, k, dim=-1, largest=True):
    return x.cpu().sort(dim=dim, descending=largest, stable=True).indices.narrow(dim, 0, k)


@pytest.mark.parametrize("dtype", NARROW_INTEGERS)
@pytest.mark.parametrize("name", ["one_read[chunk_kb=32]", "in_cluster", "warp_select", "thread_each", "best_one"])
def test_cuda_variant_on_narrow_integers(name, dtype, gpu):
    shapes = itertools.product([(200, 1), (200, 9), (20_001, 300)], ["extremes", "normal"], [True, False])
    keys = {"dtype": dtype, "layout": "offset:3"}
    check_supported(name, [case("topk", [2, n], k=k, values=v, largest=big, **keys) for (n, k), v, big in shapes], gpu)


@pytest.mark.parametrize(("n", "k", "parts"), [(222075, 4, 25), (222075, 10000, 15), (262144, 4, 2), (6042452, 1, 13)])
def test_divide_conquer_follows_the_original_rule(n, k, parts, monkeypatch):
    shapes, real = [], torch.Tensor.topk
    monkeypatch.setattr(torch.Tensor, "topk", lambda x, *a, **kw: shapes.append(x.shape) or real(x, *a, **kw))
    check("divide_conquer", case("topk", [n], k=k))
    assert shapes == [(parts, n // parts), (parts * k,)]


def test_divide_conquer_any_cuts_a_prime_and_steps_aside_for_large_k(monkeypatch):
    shapes, real = [], torch.Tensor.topk
    monkeypatch.setattr(torch.Tensor, "topk", lambda x, *a, **kw: shapes.append(x.shape) or real(x, *a, **kw))
    check("divide_conquer_any", case("topk", [200003], k=4))
    assert shapes == [(100, 2000), (403,)]
    check("divide_conquer_any", case("topk", [222075], k=10000))
    assert len(shapes) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_GPU)
def test_cuda_variant_at_full_size(name):
    cases = [
        case("topk", [60, 1000, 1000], k=10),
        case("topk", [70000, 3], k=2),
        case("topk", [70000, 3], k=1),
        case("topk", [64, 262144], k=2048, values="narrow"),
        case("topk", [6042452], k=1, dtype="float64"),
        case("topk", [20_000_000], k=5_000_000),
        *(case("topk", [4, 3_000_001], k=70_000, values=values) for values in PATTERNS),
    ]
    check_supported(name, cases, torch.device("cuda", 0))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_GPU)
def test_cuda_variant_in_graphs_on_several_streams_at_once(name):
    variant, device = REGISTRY.variants["topk", name], torch.device("cuda", 0)
    candidates = [
        case("topk", [3, 900_000], k=500),
        case("topk", [3, 900_000], k=1),
        case("topk", [9000, 200], k=9),
    ]
    one = next(filter(variant.supports, candidates))
    runs = []
    for seed in range(4):
        inputs, stream, graph = (
            Arguments(REGISTRY.ops["topk"], one.replace(seed=seed), device),
            torch.cuda.Stream(),
            torch.cuda.CUDAGraph(),
        )
        with torch.cuda.graph(graph):
            captured = variant.call(*inputs.bound()[0])
        runs.append((inputs, stream, graph, [captured]))
    torch.cuda.synchronize()
    for _ in range(20):
        for inputs, stream, graph, results in runs:
            with torch.cuda.stream(stream):
                graph.replay()
                results.append(variant.call(*inputs.bound()[0]))
    torch.cuda.synchronize()
    for inputs, _, _, results in runs:
        for result in results:
            inputs.judge(result)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [[9, 100], [3, 1000], [2, 50000], [400000]])
@pytest.mark.parametrize("sorted", [True, False])
def test_cub(shape, sorted):
    if reason := REGISTRY.variants["topk", "cub"].unavailable():
        pytest.skip(reason)
    check("cub", case("topk", shape, k=50, sorted=sorted), torch.device("cuda", 0))
