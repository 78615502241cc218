"""The drop-ins against torch. Their tables are made to pick our kernels wherever those can run."""

import contextlib
import dataclasses
import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import bakeoff
from bakeoff.dropin import choice, compiled, launch, operators, ops, order_statistics
from tests.helpers import ROOT, op_info
from tests.made_up import forced

KERNELS = {
    "cpu": {"topk": "numba_threshold", "sort": "numba_radix", "sum": "numba_tiles", "index_select": "numba_gather"},
    "cuda": {
        "topk": "fused_block[threads=128]",
        "sort": "merge_path[block=256,work=8]",
        "sum": "cooperative",
        "index_select": "vector_gather",
    },
}
FURTHER = {
    "cpu": {"kthvalue": "numba_bracket", "cumsum": "numba_scan"},
    "cuda": {"kthvalue": "bracket", "cumsum": "look_back"},
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with choice.tables_in_front([forced(KERNELS[request.param] | FURTHER[request.param], request.param)], alone=True):
        yield request.param


@pytest.fixture
def answered(monkeypatch):
    """Counts the calls that a kernel answered (True), and those that it passed on to torch."""
    counts, real = Counter(), launch.launch

    def counted(*arguments):
        outputs = real(*arguments)
        counts[outputs is not None] += 1
        return outputs

    for module in (ops, operators, compiled, order_statistics):
        monkeypatch.setattr(module, "launch", counted)
    return counts


def distinct(*shape, device="cpu", dtype=torch.float32):
    order = torch.randperm(torch.Size(shape).numel(), generator=torch.Generator().manual_seed(0))
    return order.view(shape).to(device, dtype)


def everything(home, x):
    index = torch.arange(5, device=x.device) % 2 * 2
    return (
        *home.topk(x, 3, 0),
        *home.sort(x, descending=True),
        home.sum(x, [-1], keepdim=True),
        home.sum(x, axis=0),
        home.index_select(x, -1, index.int()),
    )


@pytest.mark.parametrize("op", KERNELS["cpu"])
def test_on_torchs_own_samples(op, device, answered):
    info = op_info(op)
    ours, theirs = getattr(bakeoff, op), getattr(torch, op)
    for dtype in (torch.float32, torch.int64, torch.bool if op != "topk" else torch.uint8):
        for sample in info.sample_inputs(device, dtype):
            for one in (sample, sample.noncontiguous()):
                got, wanted = (f(one.input, *one.args, **one.kwargs) for f in (ours, theirs))
                assert type(got) is type(wanted)
                if op in ("sum", "index_select") or one.kwargs.get("stable"):
                    assert_close(got, wanted, atol=1e-4, rtol=1e-4)
                    continue
                assert_close(got.values, wanted.values)
                dim = one.kwargs.get("dim", [*one.args[op == "topk" :], -1][0])
                assert_close(one.input.gather(dim, got.indices), got.values)
    assert answered[True] >= 4
    for error in info.error_inputs(device) if info.error_inputs_func else ():
        with pytest.raises(error.error_type, match=error.error_regex):
            ours(error.sample_input.input, *error.sample_input.args, **error.sample_input.kwargs)


BAD_CALLS = [
    lambda home, x: home.topk(x, 9),
    lambda home, x: home.topk(x, -1),
    lambda home, x: home.topk(x, 2.0),
    lambda home, x: home.topk(x, [2]),
    lambda home, x: home.topk(x, 2, 2),
    lambda home, x: home.topk(x, 2, 1, 1),
    lambda home, x: home.topk(x.tolist(), 2),
    lambda home, x: home.sort(x, -3),
    lambda home, x: home.kthvalue(x, 9),
    lambda home, x: home.kthvalue(x, 0),
    lambda home, x: home.median(x, 2),
    lambda home, x: home.median(x[:, :0], 1),
    lambda home, x: home.quantile(x, 1.5),
    lambda home, x: home.quantile(x.long(), 0.5),
    lambda home, x: home.quantile(x, 0.5, interpolation="cubic"),
    lambda home, x: home.cumsum(x, 2),
    lambda home, x: home.sum(x, (0, 0)),
    lambda home, x: home.sum(x, 0, 1),
    lambda home, x: home.index_select(x, 0, x[0]),
    lambda home, x: home.index_select(x, 0, x.long() * 0),
    *(lambda home, x, at=at: home.index_select(x, at % 2, torch.tensor([0, at])) for at in (-1, 8, 2**40)),
]


@pytest.mark.parametrize("call", BAD_CALLS)
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_errors_are_torchs(call, device):
    x = distinct(4, 8)
    bakeoff.topk(x, 2, 1, True)  # a remembered choice must not let an equal of the wrong type through
    with pytest.raises(Exception) as theirs:
        call(torch, x)
    with pytest.raises(theirs.type) as ours:
        call(bakeoff, x)
    assert str(ours.value).partition(" - got")[0] == str(theirs.value).partition(" - got")[0]


@pytest.mark.parametrize("op", ["argsort", "msort", "kthvalue"])
def test_the_relatives_of_sort_and_top_k_on_torchs_own_samples(op, device):
    info = op_info(op)
    for sample in info.sample_inputs(device, torch.float32):
        x = distinct(*sample.input.shape, device=device) if sample.input.ndim else sample.input
        got, wanted = (getattr(home, op)(x, *sample.args, **sample.kwargs) for home in (bakeoff, torch))
        assert type(got) is type(wanted)
        assert_close(got, wanted)
    for error in info.error_inputs(device) if info.error_inputs_func else ():
        with pytest.raises(error.error_type, match=error.error_regex):
            getattr(bakeoff, op)(error.sample_input.input, *error.sample_input.args, **error.sample_input.kwargs)


def test_the_relatives_reach_the_kernels_with_torchs_gradients(device, answered):
    def program(x):
        kth = [x.kthvalue(2), torch.kthvalue(x, 1999, 1, True), x.T.kthvalue(1, 0), x.kthvalue(1000)]
        outputs = [*(part for pair in kth for part in pair), x.argsort(descending=True), torch.msort(x)]
        return outputs, torch.autograd.grad(sum((output**2).sum() for output in outputs), x)

    x = distinct(3, 2000, device=device, dtype=torch.float64).requires_grad_()
    with bakeoff.routed():
        inside = program(x)
    assert_close(inside, program(x))
    assert answered[True] == 6


ORDER_STATISTICS = {
    "median": lambda home, x: home.median(x, 1),
    "median with its dim": lambda home, x: home.median(x, dim=0, keepdim=True),
    "median of all": lambda home, x: home.median(x),
    "nanmedian": lambda home, x: home.nanmedian(x, -1),
    "nanmedian of all": lambda home, x: home.nanmedian(x),
    "quantile": lambda home, x: home.quantile(x, 0.37, 1),
    "quantile of all": lambda home, x: home.quantile(x, 0.99, keepdim=True),
    "midpoint": lambda home, x: home.quantile(x, 0.5, 0, True, interpolation="midpoint"),
    "nearest": lambda home, x: home.quantile(x, 0.3, -1, interpolation="nearest"),
    "cumsum": lambda home, x: home.cumsum(x, 0),
}


@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize("call", ORDER_STATISTICS.values(), ids=ORDER_STATISTICS)
def test_order_statistics_and_scans_have_torchs_bits_and_gradients(call, has_nan, device, answered):
    x = distinct(6, 40, device=device)
    x[1, 7] = torch.nan if has_nan else x[1, 7]

    def program(home):
        leaf = x.clone().requires_grad_()
        result = call(home, leaf)
        values = result if isinstance(result, torch.Tensor) else result.values
        with torch.inference_mode():
            return result, torch.autograd.grad(values, leaf, torch.ones_like(values)), call(home, x)

    wanted = program(torch)
    for home, context in [(bakeoff, contextlib.nullcontext()), (torch, bakeoff.routed())]:
        answered.clear()
        with context:
            assert_close(program(home), wanted, atol=0, rtol=0, equal_nan=True)
        assert answered[True] >= 2 and not answered[False]


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("op", ["median", "nanmedian", "quantile", "cumsum"])
def test_order_statistics_and_scans_on_torchs_own_samples(op, is_routed, device, answered):
    for sample in op_info(op).sample_inputs(device, torch.float32):
        for one in (sample, sample.noncontiguous()):
            wanted = getattr(torch, op)(one.input, *one.args, **one.kwargs)
            with bakeoff.routed() if is_routed else contextlib.nullcontext():
                got = getattr(torch if is_routed else bakeoff, op)(one.input, *one.args, **one.kwargs)
            assert type(got) is type(wanted)
            assert_close(got, wanted)
    assert answered[True] >= 2


def test_results_and_gradients_are_torchs(device, answered):
    def loss(home, x):
        outputs = [output.mul_(1) if output.ndim == 1 else output for output in everything(home, x)]
        return sum((output**3 * distinct(*output.shape, device=device)).sum() for output in outputs)

    found = []
    for home in (bakeoff, torch):
        x = torch.nn.Parameter(distinct(7, 6, device=device, dtype=torch.float64).T)
        (first,) = torch.autograd.grad(loss(home, x), x, create_graph=True)
        found.append((everything(home, x), first, torch.autograd.grad((first**2).sum(), x)))
    assert_close(*found)
    assert [output.requires_grad for output in found[0][0]] == [output.requires_grad for output in found[1][0]]
    assert answered == {True: 10}


def test_another_dtype_goes_to_torch_whatever_the_fallback():
    x = distinct(7, 6)
    with bakeoff.routed(forced({"sort": KERNELS["cpu"]["sort"]}, fallback=KERNELS["cpu"]["sort"])):
        assert choice.choice_for("sort", x, 1, False) and not choice.choice_for("sort", x.bool(), 1, False)


def test_what_no_kernel_covers_goes_to_torch(device, answered):
    x, outs = distinct(4, 8, device=device), [(torch.empty(0, device=device), torch.empty(0, device=device).long())]
    assert bakeoff.topk(x, 2, out=outs[0]).values is outs[0][0] and outs[0][0].shape == (4, 2)
    for call in [
        lambda home: home.topk(x[0, 0], 1),
        lambda home: home.topk(x, 0),
        lambda home: home.sort(x[:0]),
        lambda home: home.sort(x.to(torch.int16)),
        lambda home: home.sum(x),
        lambda home: home.sum(x, dtype=torch.float64),
        lambda home: home.sum(x.to_sparse(), 0).to_dense(),
        lambda home: home.sum(torch._neg_view(x), 0),
        lambda home: home.sum(x.to("meta"), 0).shape,
        lambda home: home.index_select(x, 1, torch.tensor(2, device=device)),
        lambda home: torch.vmap(lambda row: home.topk(row, 2))(x),
        lambda home: torch.func.jvp(lambda y: home.sort(y)[0], (x,), (x * 2,)),
        lambda home: torch.func.grad(lambda y: home.sum(y, 0)[1])(x),
        lambda home: torch.fx.experimental.proxy_tensor.make_fx(lambda y: home.sum(y, 0))(x)(x * 2),
    ]:
        assert_close(call(bakeoff), call(torch))
    with torch.autograd.forward_ad.dual_level():
        total = bakeoff.sum(torch.autograd.forward_ad.make_dual(x, x * 2), 0)
        assert_close(torch.autograd.forward_ad.unpack_dual(total).tangent, 2 * x.sum(0))
    assert not answered[True]


def test_under_torch_compile(device, answered):
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(lambda x: everything(bakeoff, x * 2), fullgraph=True, dynamic=True, backend=backend)
    for shape in ((5, 7), (9, 40)):
        x, found = distinct(*shape, device=device).requires_grad_(), []
        for outputs in (compiled(x), everything(torch, x * 2)):
            found.append((outputs, torch.autograd.grad(sum((o * o).sum() for o in outputs), x)))
        assert_close(*found)
    assert answered == {True: 4}
    torch.library.opcheck(torch.ops.bakeoff.topk, (x, 3, 0, True, True), test_utils=("test_schema", "test_faketensor"))


@pytest.mark.gpu
def test_a_captured_call_follows_the_graph_rules(answered):
    x, graph = distinct(50, 70, device="cuda"), torch.cuda.CUDAGraph()
    with choice.tables_in_front([forced(KERNELS["cuda"], "cuda", modes=["graph"])], alone=True):
        everything(bakeoff, x)
        assert not answered
        with torch.cuda.graph(graph):
            outputs = everything(bakeoff, x)
    x.neg_()
    graph.replay()
    assert_close(outputs, everything(torch, x))
    assert answered[True] == 5


@pytest.mark.gpu
def test_in_the_graphs_of_torch_compile(answered):
    compiled = torch.compile(lambda x: bakeoff.topk(x + 1, 1), mode="reduce-overhead", fullgraph=True)
    with choice.tables_in_front([forced({"topk": "best_one"}, "cuda")], alone=True):
        for shift in range(4):
            x = distinct(2, 500_000, device="cuda").roll(shift)
            assert_close(tuple(compiled(x)), tuple(torch.topk(x + 1, 1)))
    assert 0 < answered[True] < 4 and not answered[False]


def test_a_users_table_comes_first_and_a_stale_one_never_oversteps(tmp_path, monkeypatch):
    def pick(op, *arguments):
        found = choice.choice_for(op, distinct(64, 99), *arguments)
        return found and found.name

    bakeoff.save_table(forced(KERNELS["cpu"]), tmp_path / "mine.json")
    monkeypatch.setenv("BAKEOFF_TABLE", str(tmp_path / "mine.json"))
    network = forced({"topk": "numba_network"})
    too_wide = {"numba_network": network.trees[0].variants["numba_network"]._replace(source_hash="0", limits="True")}
    try:
        bakeoff.use_table(network)
        assert (pick("topk", 5, 1, True, True), pick("sum", 0)) == ("numba_network", "numba_tiles")
        network.trees = [dataclasses.replace(tree, variants=too_wide) for tree in network.trees]
        bakeoff.use_table(network)
        with pytest.warns(bakeoff.StaleTable, match="before a change"):
            assert [pick("topk", k, 1, True, True) for k in (32, 33)] == ["numba_network", None]
    finally:
        monkeypatch.delenv("BAKEOFF_TABLE")
        bakeoff.use_table()


def test_importing_the_drop_ins_loads_and_compiles_nothing_heavy():
    script = """if True:
        import sys, torch, bakeoff
        first = torch.compile(lambda x: bakeoff.topk(x, 1).values, fullgraph=True, backend="eager")
        bakeoff.sum, bakeoff.routed
        print({"pandas", "matplotlib", "numba", "scipy"} & set(sys.modules), first(torch.arange(3)).item())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).strip() == "set() 2"
