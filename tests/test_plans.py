"""Launch plans, replayed by the real launcher against a stand-in driver, and on a GPU if there is one."""

import ctypes
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest
import torch

from bakeoff import cuda, planned
from bakeoff.harness.common import WrongResult
from bakeoff.harness.launch.plans import Planned
from bakeoff.harness.launch.plans.bindings import NATIVE
from bakeoff.harness.measure.checks.guards import Guards
from bakeoff.harness.ops import REGISTRY
from bakeoff.variants.common import rows, task
from bakeoff.variants.common.ordering import block, sample_sort
from bakeoff.variants.sort import counting, radix, two_levels
from bakeoff.variants.sum import cooperative
from bakeoff.variants.topk import fused_block, one_read, radix_multi_block
from tests import emulator
from tests.helpers import ROOT

SOURCE = """
    struct Span { char tag; float* data; int steps[3]; };
    struct Pair { short count; Span span; };
    extern "C" __global__ void scale(const float* x, float* out, int n, float by) {
      if (threadIdx.x < n) out[threadIdx.x] = x[threadIdx.x] * by;
    }
    extern "C" __global__ void fill(Pair pair) {
      if (threadIdx.x < pair.count) pair.span.data[threadIdx.x] += pair.span.tag + pair.span.steps[2];
    }
    extern "C" __global__ void count(unsigned* counter, long long* seen) {
      if (threadIdx.x == 0) *seen = *counter, *counter = 0;
    }"""
SPAN = cuda.Struct(tag="int8", data="pointer", steps="int32[3]")
PAIR = cuda.Struct(count="int16", span=SPAN)


@pytest.fixture
def program(write):
    return cuda.Program(write("plans.cu", SOURCE))


@pytest.fixture
def twice(program):
    """Two launches, through a workspace. `twice.plans` counts how often it has been planned."""

    @planned
    def twice(x, by, beyond=0):
        twice.plans += 1
        module, between, out = program.load(x), x.new_empty(x.shape), x.new_empty(x.shape)
        module.launch("scale", 1, 64, x.to(torch.float32).contiguous(), between, x.numel() + beyond, by)
        module.launch("scale", 1, 64, between, out, x.numel(), by, overlap=x.device.type == "cpu")
        return out.view(-1)

    twice.plans = 0
    return twice


def test_a_plan_is_made_once_and_replayed_on_new_tensors(twice, gpu):
    inputs = [torch.rand(5, 4, device=gpu) for _ in range(3)]
    outputs = [twice(x, 2.0) for x in inputs]
    assert all(torch.equal(out, 4 * x.flatten()) and out._base is None for x, out in zip(inputs, outputs, strict=True))
    assert twice.plans == 1


def test_whatever_a_plan_can_see_is_in_its_key(twice, gpu):
    memory = torch.rand(30, device=gpu)
    calls = [(memory[:20], 2.0), (memory[1:21], 2.0), (memory[:20].view(5, 4).T, 2.0), (memory[:9], 2.0)]
    calls += [(memory[:20], by) for by in (2, 0.0, -0.0, 3.0)]
    for x, by in calls * 2:
        assert torch.equal(twice(x, by=by), x.flatten() * by * by)
    assert twice.plans == len(calls)


def test_a_call_without_a_fingerprint_is_planned_once_too(twice, gpu):
    class Tagged(torch.Tensor):
        pass

    x = torch.rand(20, device=gpu).as_subclass(Tagged)
    assert all(torch.equal(twice(x[:size], 2.0), 4 * x[:size]) for size in (20, 9, 20, 9)) and twice.plans == 2


def test_a_fingerprint_tells_apart_whatever_a_plan_can_see():
    x = torch.zeros(4, 8)
    tensors = [x, x.T, x.view(8, 4), x.view(32), x.view(32)[:8], x.view(32)[1:9], x[0, 0], torch.empty(0)]
    tensors += [x.view(dtype) for dtype in (torch.int32, torch.uint32, torch.float16, torch.bfloat16)]
    tensors += [x.view(dtype) for dtype in (torch.bool, torch.int8, torch.uint8, torch.int4, torch.uint4)]
    calls = [(value,) for value in (*tensors, 0, 1, -1, 2**40, 0.0, -0.0, 1.0, False, True, None)]
    calls += [(), (1, 2), (2, 1), (x, 1), (1, x)]
    assert len({NATIVE.fingerprint(*call) for call in calls} - {None}) == len(calls)
    assert NATIVE.fingerprint(x, 10**6) == NATIVE.fingerprint(torch.nn.Parameter(torch.ones(4, 8)), 1000**2)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_other_values_have_no_fingerprint():
    x = torch.zeros(4, 8)
    before, others = NATIVE.fingerprint(x), [x.to_sparse(), x.to("meta"), torch.nested.nested_tensor([x])]
    others += [x.view(torch.bits8), x.view(1, *[1] * 200, 32), 2**63, "a", (1,), [1]]
    assert [NATIVE.fingerprint(x, value) for value in others * 2] == [None] * 2 * len(others)
    assert NATIVE.fingerprint(*range(200)) is None and NATIVE.fingerprint(x) == before


def test_a_replay_keeps_no_tensor_whether_it_runs_or_fails(program, emulated):
    @planned
    def call(x, height, size):
        out, _ = x.new_empty(4), x.new_empty(size)
        program.load(x).launch("scale", (1, height), 32, x, out, 4, 1.0)
        return out

    x = torch.ones(4)
    references, out = sys.getrefcount(x), weakref.ref(call(x, 1, 4))
    for height, size, error in [(65536, 4, "launching"), (1, 2**60, "allocate")]:
        with pytest.raises(RuntimeError, match=error):
            call(x, height, size)
    gc.collect()
    assert out() is None and sys.getrefcount(x) == references


def test_launches_go_to_each_threads_stream_in_the_devices_context(twice, emulated):
    def on_stream(stream):
        emulator.STREAMS.current, x = stream, torch.rand(20)
        right = all(torch.equal(twice(x, 2.0), 4 * x) for _ in range(50))
        return right, emulator.stand_in_driver().contexts_pushed()

    emulator.journal()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(on_stream, [16, 32, 2**40])) == [(True, 0)] * 3
    lines = emulator.journal()
    for stream in (16, 32, 2**40):
        own = [line for line in lines if line.split()[1] == f"stream={stream}"]
        assert own == [f"scale stream={stream}", f"scale stream={stream} overlap"] * 50


def test_counters_are_kept_for_a_stream_and_cleared_in_a_capture(program, emulated, monkeypatch):
    @planned
    def first_counter(x, count):
        seen = x.new_empty((), dtype=torch.int64)
        program.load(x).launch("count", 1, 32, x.new_counters(count), seen)
        return seen

    def memsets(count):
        emulator.journal()
        assert first_counter(torch.empty(1), count) == 0
        return sum(line.startswith("memset") for line in emulator.journal())

    monkeypatch.setattr(emulator.STREAMS, "current", 4096)
    assert [memsets(8), memsets(8), memsets(100_000)] == [1, 0, 1]
    captured = ctypes.c_void_p.in_dll(emulator.stand_in_driver(), "captured_stream")
    monkeypatch.setattr(captured, "value", 4096)
    assert [memsets(8), memsets(8)] == [1, 1]
    monkeypatch.setattr(captured, "value", None)
    monkeypatch.setattr(emulator.STREAMS, "current", 2)  # cudaStreamPerThread, which is another stream in each thread
    assert [memsets(8), memsets(8)] == [1, 1]


def test_structs_zeros_offsets_and_arguments_written_in_place(program, gpu):
    def fill(target, count):
        program.load(target).launch("fill", 1, 32, PAIR(count=count, span=SPAN(tag=-1, data=target, steps=(0, 0, 4))))

    @planned
    def filled(x):
        zeros = x.new_zeros(6)
        span = SPAN(tag=1, data=zeros.past(8), steps=[0, 0, 1])
        program.load(x).launch("fill", 1, 32, PAIR(count=3, span=span))
        fill(x, 2)
        return zeros, x

    x = torch.ones(3, device=gpu)
    zeros, same = filled(x)
    fill(x, 1)
    assert zeros.tolist() == [0, 0, 2, 2, 2, 0] and same is x and x.tolist() == [7, 4, 1]


def test_guard_bands_lie_around_each_part_of_the_workspace(twice, gpu):
    x = torch.rand(64, device=gpu)[:20]
    twice(x, 2.0, beyond=1)
    with Guards(0xFF) as guards:
        twice(x, 2.0, beyond=1)
    with pytest.raises(WrongResult, match="4 bytes after the end"):
        guards.require_intact()


def test_a_failed_launch_names_its_kernel(program, gpu):
    @planned
    def too_tall(x):
        program.load(x).launch("scale", 1, 32, x, x, 0, 1.0)
        program.load(x).launch("count", (1, 65536), 32, None, None)

    with pytest.raises(cuda.CudaError, match=r"launching count with grid \(1, 65536, 1\)"):
        too_tall(torch.empty(1, device=gpu))


ELSEWHERE = torch.empty(4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda module, x: x.data_ptr(), "but no `data_ptr`"),
        (lambda module, x: torch.empty_like(x), "cannot call torch's `empty_like`"),
        (lambda module, x: module.launch("scale", 1, 32, x, ELSEWHERE, 4, 1.0), "only on its own arguments"),
        (lambda module, x: module.launch("scale", 1, 32, x, x, x, 1.0), "Buffer does not fit parameter 3"),
        (lambda module, x: ELSEWHERE, "returns its own tensors"),
        (lambda module, x: x.view(2, 2), "each of its allocations once"),
        (lambda module, x: x.new_empty(4).to(torch.int32), "not what it allocates"),
        (lambda module, x: SPAN(tag=300, data=x, steps=(0, 0, 0)), "tag=300"),
        (lambda module, x: SPAN(tag=0, data=x, steps=(0, 0)), "steps does not have"),
        (lambda module, x: SPAN(tag=0, data=x), "has the members tag, data, steps"),
        (lambda module, x: cuda.Struct(size="size_t"), "size: 'size_t' is not"),
    ],
)
def test_what_a_plan_cannot_hold_is_an_error(body, message, program, emulated):
    with pytest.raises((TypeError, AttributeError), match=message):
        planned(lambda x: body(program.load(x), x))(torch.empty(4))


def test_a_planned_function_travels_without_its_plans():
    zeros = planned(lambda x: x.new_zeros(2, 3))
    zeros(torch.empty(1))
    assert cloudpickle.loads(cloudpickle.dumps(zeros))(torch.empty(1)).tolist() == [[0] * 3] * 2


@pytest.mark.parametrize(
    ("program", "structs"),
    [
        (block.PROGRAM, {"Rows": rows.ROWS, "Task": task.TASK, "Lists": task.LISTS}),
        (fused_block.PROGRAM, {"Sampling": fused_block.SAMPLING}),
        *((home.PROGRAM, {"Plan": home.PLAN, "Segments": counting.SEGMENTS}) for home in (two_levels, radix)),
        *((home.PROGRAM, {"Plan": home.PLAN}) for home in (sample_sort, cooperative, one_read, radix_multi_block)),
    ],
    ids=lambda value: value.path.stem if isinstance(value, cuda.Program) else "",
)
def test_our_structs_are_as_their_kernels_declare_them(program, structs):
    checks = [f"static_assert(sizeof({name}) == {struct.size});" for name, struct in structs.items()]
    for name, struct in structs.items():
        checks += [f"static_assert(__builtin_offsetof({name}, {key}) == {at});" for key, at in struct.offsets.items()]
    text = "\n".join([f'#include "{emulator.HEADER}"', f'#include "{program.path}"', *checks])
    macros = [f"-D{name}={value}" for name, value in program.ahead[0].items()]
    subprocess.run(
        ["g++", "-std=c++17", "-w", "-fsyntax-only", *macros, "-xc++", "-"], input=text, text=True, check=True
    )


def test_every_cuda_variant_of_ours_is_planned():
    """A sampler has torch draw its seeds first, and plans the rest."""
    ours = (v for v in REGISTRY.variants.values() if v.function.__module__.startswith("bakeoff.variants"))
    unplanned = (v for v in ours if v.devices == ("cuda",) and not isinstance(v.function, Planned))
    assert {v.name for v in unplanned if v.op not in ("sample", "sample_per_row")} == {"cub", "thrust"}


def test_a_cuda_call_imports_no_numba():
    script = """if True:
        import sys, torch, bakeoff
        from tests import emulator, made_up
        emulator.pose_as_cuda("topk", "best_one")
        bakeoff.use_table(made_up.forced({"topk": "best_one"}))
        print(bakeoff.topk(torch.arange(9.0), 1).indices.item(), *emulator.journal(), "numba" in sys.modules)"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "8 find_best stream=0 False\n"
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["best_one", "one_read[chunk_kb=32]", "radix_multi_block"])
def test_plans_on_several_streams_and_in_graphs(name):
    call, k = REGISTRY.variants["topk", name].call, 1 if name == "best_one" else 50

    def on_its_own_stream(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.randn(3, 500_000, device="cuda", generator=torch.Generator("cuda").manual_seed(seed))
            outputs = [call(x, k, 1, True, True)[0] for _ in range(200)]
            return all(torch.equal(values, x.topk(k).values) for values in outputs)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(on_its_own_stream, range(4)))
    x, graph = torch.randn(3, 500_000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values = call(x, k, 1, True, True)[0]
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(values, x.topk(k).values)
