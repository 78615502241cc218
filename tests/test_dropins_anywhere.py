"""A drop-in goes wherever torch goes: into forks, threads and exporters, and onto machines where kernels fail."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import bakeoff
from bakeoff.dropin import choice, failures
from tests.helpers import ROOT
from tests.made_up import forced

PRELUDE = """if True:
    import os, torch, bakeoff
    from tests.made_up import forced
    torch.set_num_threads(2)
    bakeoff.use_table(forced({"topk": "numba_threshold"}))
    x = torch.randperm(64 * 20_000).view(64, -1).float()
    wanted = x.numpy().max(1)
    def check(_=None):
        assert (bakeoff.topk(x, 5).values[:, 0].numpy() == wanted).all()
        return 0
"""


def script(text, **variables):
    command = [sys.executable, "-W", "error::UserWarning", "-c", PRELUDE + text]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def test_in_a_forked_child_and_in_a_data_loader():
    script("""
    check()
    if (child := os.fork()) == 0:
        os._exit(check())
    assert os.waitpid(child, 0)[1] == 0
    assert list(torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=check)) == [0, 0]
    """)


def test_the_kernels_use_a_preloaded_openmp_runtime_as_torch_does(write, tmp_path):
    """This one runs a parallel region on the calling thread, and counts them."""
    text = """
        int regions;
        void GOMP_parallel(void (*body)(void*), void* data) { regions++, body(data); }
        int omp_get_thread_num(void) { return 0; }
        int omp_get_num_threads(void) { return 1; }
    """
    subprocess.run(["gcc", "-shared", "-fPIC", write("omp.c", text), "-o", tmp_path / "omp.so"], check=True)
    text = """
    import ctypes
    regions = ctypes.c_int.in_dll(ctypes.CDLL(None), "regions")
    before = regions.value
    check()
    assert regions.value > before > 0
    """
    script(text, LD_PRELOAD=str(tmp_path / "omp.so"))


def test_a_plugins_numba_kernel_from_several_threads_under_numbas_workqueue():
    text = """
    from concurrent.futures import ThreadPoolExecutor
    import numba, numpy

    @numba.njit(parallel=True, nogil=True)
    def row_sums(x):
        sums = numpy.empty(len(x), x.dtype)
        for row in numba.prange(len(x)):
            sums[row] = x[row].sum()
        return sums

    bakeoff.variant("sum", name="mine")(lambda x, dim: torch.from_numpy(row_sums(x.numpy())))
    bakeoff.use_table(forced({"sum": "mine"}))
    ones = torch.ones(64, 20_000)
    assert all((sums == 20_000).all() for sums in ThreadPoolExecutor(4).map(bakeoff.sum, [ones] * 60, [1] * 60))
    assert numba.threading_layer() == "workqueue"
    """
    script(text, NUMBA_THREADING_LAYER="workqueue")


def test_our_kernels_from_several_threads_and_without_numba():
    bakeoff.variants.topk.numba_threshold.numba_threshold(torch.rand(64, 20_000), 5, 1, True, True)  # fills the cache
    script("""
    import sys
    from concurrent.futures import ThreadPoolExecutor
    list(ThreadPoolExecutor(4).map(check, range(60)))
    assert "numba" not in sys.modules
    """)


@pytest.mark.parametrize("error", [PermissionError(13, "Permission denied", "cache"), RuntimeError("no NVRTC\nmore")])
def test_a_kernel_that_cannot_be_built_gives_torchs_answer_and_one_warning(own_registry, monkeypatch, recwarn, error):
    monkeypatch.setattr(failures, "_warned_of", set())
    tried = []

    def broken(op):
        @bakeoff.variant(op, name="broken")
        def kernel(*_):
            tried.append(op)
            raise error

    broken("topk"), broken("sort")
    x = torch.rand(4, 9)
    with choice.tables_in_front([forced({"topk": "broken", "sort": "broken"})]):
        for _ in range(2):
            assert_close([bakeoff.topk(x, 2), bakeoff.sort(x)], [torch.topk(x, 2), torch.sort(x)])
    (warning,) = (one for one in recwarn if one.category is bakeoff.KernelUnavailable)
    assert tried == ["topk", "sort"] and str(error).partition("\n")[0] in str(warning.message)


ONE_WARNING = """
    import warnings
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for _ in range(2):
            assert torch.equal(bakeoff.index_select(y, 0, index), y.index_select(0, index))
    assert len(heard) == 1 and CAUSE in str(heard[0].message), [str(one.message) for one in heard]
"""
ON_A_CPU = """
    bakeoff.use_table(forced({"index_select": "numba_gather"}))
    y, index = x, torch.tensor([5, 0])
"""
ON_A_GPU = """
    import sys
    from bakeoff.harness.launch.cuda import driver
    from tests import emulator
    emulator.pose_as_cuda("index_select", "vector_gather")
    bakeoff.use_table(forced({"index_select": "vector_gather"}))
    y, index = x[:9, :40], torch.tensor([5, 0])
"""


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (ON_A_CPU + "    import sys; sys.modules['numba'] = None", "numba"),
        (ON_A_CPU + "    os.environ['BAKEOFF_CACHE'] = '/dev/null/cache'", "/dev/null/cache"),
        (
            ON_A_GPU
            + """    driver._driver = lambda: emulator.stand_in_driver("-DBEFORE_CUDA_12_4")
    driver.GPUS[-1], driver.Gpu = None, lambda index: emulator.EmulatedGpu()""",
            "CUDA 12.4",
        ),
        (
            ON_A_GPU + "    del emulator.EmulatedGpu.load; sys.modules['cuda.bindings'] = None",
            "NVRTC was not found",
        ),
    ],
    ids=["no numba", "an unwritable cache", "an old driver", "no NVRTC"],
)
def test_a_machine_that_cannot_build_or_load_gets_torchs_answer(trouble, cause, tmp_path):
    script(f"{trouble}\n    CAUSE = {cause!r}{ONE_WARNING}", BAKEOFF_CACHE=str(tmp_path))


def test_a_damaged_cache_is_built_again(tmp_path):
    script(ON_A_CPU + "    bakeoff.index_select(y, 0, index)", BAKEOFF_CACHE=str(tmp_path))
    (kernel,), launcher = set(tmp_path.glob("*.o")) - set(tmp_path.glob("plans-*")), next(tmp_path.glob("plans-*.o"))
    for built in (kernel, launcher):
        built.write_bytes(built.read_bytes()[:500])
        script(f"{ON_A_CPU}    CAUSE = 'damaged'{ONE_WARNING}", BAKEOFF_CACHE=str(tmp_path))
        assert built.stat().st_size > 500


ON_THE_CPU = {"topk": "numpy_packed", "sort": "numba_radix", "sum": "numba_tiles", "index_select": "numba_gather"}


def each_drop_in(x):
    index = torch.tensor([1, 0], device="cpu")
    return [*bakeoff.topk(x, 2), *bakeoff.sort(x), bakeoff.sum(x, 0), bakeoff.index_select(x, 0, index), index]


@pytest.mark.filterwarnings("error::bakeoff.KernelUnavailable")
def test_inputs_and_outputs_can_be_resized():
    x = torch.rand(5, 9)
    with choice.tables_in_front([forced(ON_THE_CPU)]):
        assert all(one.resize_(1000).numel() == 1000 for one in [*each_drop_in(x), x])


@pytest.mark.filterwarnings("error::bakeoff.KernelUnavailable")
def test_under_another_default_device():
    x = torch.rand(5, 9)
    with choice.tables_in_front([forced(ON_THE_CPU)]):
        with torch.device("meta"):
            inside = each_drop_in(x)
        assert_close(inside, each_drop_in(x))


def test_subnormal_halves_are_added_even_where_subnormal_floats_are_flushed():
    x = torch.full((100_000, 8), 3e-5).half()
    try:
        torch.set_flush_denormal(True)
        with choice.tables_in_front([forced(ON_THE_CPU)]):
            assert bakeoff.sum(x, 0).tolist() == [2.998046875] * 8
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("keepdim", [False, True])
def test_a_result_is_not_a_view(keepdim):
    with choice.tables_in_front([forced({"sum": "numba_tiles"})]):
        assert bakeoff.sum(torch.ones(5, 3), 0, keepdim=keepdim).detach_().sum() == 15


@pytest.mark.filterwarnings("ignore")
def test_torch_gets_the_overload_that_the_caller_meant():
    sparse = torch.eye(3).to_sparse_csr()
    with bakeoff.routed():
        assert sparse.sum() == bakeoff.sum(sparse) == 3


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_a_trace_holds_the_overload_that_the_caller_meant():
    x = torch.rand(4)

    def traced(function):
        return torch.jit.trace(lambda x: function(x), x).graph

    for name in ("sort", "argsort", "sum"):
        graphs = (traced(getattr(home, name)) for home in (bakeoff, torch))
        ours, theirs = ([node.schema() for node in graph.nodes() if name in node.kind()] for graph in graphs)
        assert ours == theirs != []


def test_a_tangent_survives_torch_compile():
    x, compiled = torch.rand(9), torch.compile(lambda x: bakeoff.topk(x, 2).values, backend="eager")
    compiled(x)
    with forward_ad.dual_level():
        values, tangent = forward_ad.unpack_dual(compiled(forward_ad.make_dual(x, 2 * x)))
    assert_close(tangent, 2 * values)


def test_each_thread_has_its_own_routed_tables():
    x, steps = torch.rand(64, 99), threading.Barrier(2, timeout=60)

    def picked():
        found = choice.choice_for("topk", x, 3, 1, True, True)
        return found and found.name

    def route(name, leaves_first):
        with bakeoff.routed(forced({"topk": name})):
            steps.wait()
            if not leaves_first:
                steps.wait()
            inside = picked()
        if leaves_first:
            steps.wait()
        return inside

    before, names = picked(), ["numba_network", "numba_threshold"]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(route, names, [True, False])) == names
    assert picked() == before
