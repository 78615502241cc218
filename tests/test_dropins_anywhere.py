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


def test_from_several_threads_under_numbas_workqueue():
    text = """
    from concurrent.futures import ThreadPoolExecutor
    import numba
    list(ThreadPoolExecutor(4).map(check, range(60)))
    assert numba.threading_layer() == "workqueue"
    """
    script(text, NUMBA_THREADING_LAYER="workqueue")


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


def test_kernels_that_cannot_be_imported_leave_everything_to_torch():
    text = """if True:
        import sys, warnings, torch, bakeoff
        sys.modules["numba"] = None
        x = torch.rand(64, 20_000)
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            assert torch.equal(bakeoff.topk(x, 5)[0], x.topk(5)[0]) and torch.equal(bakeoff.sum(x, 0), x.sum(0))
        assert [one.category for one in heard] == [bakeoff.KernelUnavailable]"""
    subprocess.run([sys.executable, "-c", text], cwd=ROOT, check=True)


@pytest.mark.parametrize("keepdim", [False, True])
def test_a_result_is_not_a_view(keepdim):
    with choice.tables_in_front([forced({"sum": "numba_tiles"})]):
        assert bakeoff.sum(torch.ones(5, 3), 0, keepdim=keepdim).detach_().sum() == 15


@pytest.mark.filterwarnings("ignore")
def test_torch_gets_the_overload_that_the_caller_meant():
    sparse, x = torch.eye(3).to_sparse_csr(), torch.rand(4)
    with bakeoff.routed():
        assert sparse.sum() == bakeoff.sum(sparse) == 3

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
        found = choice.plan_for("topk", x, 3, 1, True, True)
        return found and found.eager.__name__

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
