"""An unchanged program under `routed`, `bakeoff run` and `bakeoff record`."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import topk as imported_earlier
from torch.testing import assert_close

import bakeoff
from bakeoff.dropin import routing
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.runs.specs import read_specs
from tests.helpers import ROOT, SIGNATURES, case, op_info, run
from tests.made_up import forced
from tests.test_dropins import FURTHER, KERNELS, distinct, everything

pytestmark = pytest.mark.filterwarnings("error::bakeoff.KernelUnavailable")
ROUTES = {route.name: route for route in routing.ROUTES}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def taken():
    """Gives the calls that kernels have answered, by operator."""
    for route in routing.ROUTES:
        route.taken.clear()
    return lambda: {name: route.taken.total() for name, route in ROUTES.items() if route.taken}


def routed(device="cpu"):
    return bakeoff.routed(forced(KERNELS[device] | FURTHER[device], device))


def test_functions_methods_and_what_torch_builds_on_them(device, taken):
    x, ids = distinct(6, 900, device=device), torch.tensor([[5, 0], [2, 2]], device=device)

    def program():
        return (
            *everything(torch, x),
            *(*x.topk(k=2), *imported_earlier(x, 1), *x.sort(0), x.argsort(stable=True), x.msort()),
            *(x.sum(1, keepdims=True), x.sum(), torch.sum(x=x), x.sum(0, dtype=torch.float64), *x.kthvalue(3)),
            torch.nn.functional.embedding(ids, x),
        )

    with routed(device):
        inside = program()
    assert taken() == {"topk": 3, "kthvalue": 1, "sort": 4, "sum": 3, "index_select": 2}
    assert_close(inside, program(), check_stride=True)


@pytest.mark.parametrize("op", ["topk", "sort", "argsort", "msort", "kthvalue", "sum", "index_select"])
def test_on_torchs_own_samples_with_their_strides_gradients_and_errors(op, device):
    info = op_info(op)

    def results(x, sample):
        x = x.detach().requires_grad_()
        outputs = getattr(torch, op)(x, *sample.args, **sample.kwargs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        layouts = [[step for size, step in zip(o.shape, o.stride(), strict=True) if size > 1] for o in outputs]
        return outputs, layouts, outputs[0].requires_grad and torch.autograd.grad((outputs[0] ** 2).sum(), x)

    for sample in info.sample_inputs(device, torch.float64):
        shape = sample.input.shape
        x = distinct(*shape, device=device, dtype=torch.float64) if shape else sample.input
        for one in (x, x.transpose(0, -1).contiguous().transpose(0, -1)):
            with routed(device):
                inside = results(one, sample)
            assert_close(inside, results(one, sample))
    for error in info.error_inputs(device) if info.error_inputs_func else ():
        with routed(device), pytest.raises(error.error_type, match=error.error_regex):
            getattr(torch, op)(error.sample_input.input, *error.sample_input.args, **error.sample_input.kwargs)


def test_a_sort_has_torchs_strides_where_the_table_knows_only_the_callers_layout(taken):
    x = distinct(5, 7).T
    with bakeoff.routed(forced({"sort": "numba_radix"}, measured="not contiguous")):
        inside = x.sort(0)
    assert_close(inside, x.sort(0), check_stride=True)
    assert taken() == {"sort": 1}


class Counting(torch.Tensor):
    """Knows torch's functions by identity, as subclasses do."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return "seen" if function is torch.topk else super().__torch_function__(function, types, args, kwargs)


@pytest.mark.filterwarnings("ignore:.*(torch.jit|[Ss]parse|nested)")
def test_the_rest_of_torch_goes_on_working(taken):
    x, scripted = distinct(6, 9), getattr(torch.jit, "script", lambda function: function)

    def first_two(x: torch.Tensor):
        return torch.topk(x, 2)[0].sum(0)

    def program():
        nested = torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged)
        with torch.autograd.forward_ad.dual_level():
            dual = first_two(torch.autograd.forward_ad.make_dual(x, 2 * x))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        with torch.inference_mode():
            inferred = x.sum(0, keepdim=True), x.T.sort()
        with torch._subclasses.FakeTensorMode():
            shape = first_two(torch.empty(6, 9)).shape
        assert torch.topk(x.as_subclass(Counting), 1) == "seen"
        return (
            *(scripted(first_two)(x), torch.compile(first_two, backend="aot_eager", fullgraph=True)(x)),
            *(torch.vmap(first_two)(x.view(2, 3, 9)), torch.func.grad(lambda x: first_two(x)[0])(x), tangent, inferred),
            *(x.to_sparse().sum(0).to_dense(), x.to_sparse().index_select(0, torch.tensor([1])).to_dense(), shape),
            *(nested.sum(-1).values(), x.to("meta").sort()[0].shape, first_two(x.as_subclass(torch.nn.Parameter))),
            torch.export.export(torch.nn.Embedding.from_pretrained(x), (torch.tensor([1]),)).module()(
                torch.tensor([3])
            ),
        )

    with routed():
        inside = program()
    assert taken()["topk"] >= 3
    assert_close(inside, program())


def test_a_variant_that_calls_torchs_op_is_not_routed_to_itself(taken):
    x = distinct(2, 4000)
    with bakeoff.routed(forced({"topk": "divide_conquer"})):
        inside = x.topk(3)
    assert taken() == {"topk": 1}
    assert_close(inside, x.topk(3))


def test_other_threads_are_left_to_torch_while_blocks_come_and_go(taken):
    x, done, table = distinct(6, 9), threading.Event(), forced(KERNELS["cpu"])
    wanted = x.topk(2)

    def outside():
        while not done.is_set():
            assert torch.equal(x.topk(2).values, wanted.values)

    def inside(_):
        with bakeoff.routed(table):
            return x.sort()

    with ThreadPoolExecutor(4) as pool:
        others = [pool.submit(outside) for _ in range(2)]
        try:
            sorts = list(pool.map(inside, range(100)))
        finally:
            done.set()
    assert [other.result() for other in others] == [None, None]
    assert set(taken()) == {"sort"}
    assert_close(sorts, [x.sort()] * 100)


def python_calls_during(program):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        program()
    finally:
        sys.setprofile(None)
    return calls[1:]


def test_only_the_calls_that_a_kernel_may_gain_on_reach_python(device, taken):
    x, ids = distinct(8, 128, device=device), torch.arange(8, device=device)

    def program(rows):
        part, index = x[:rows], ids[:rows]
        return lambda: (part.topk(2), part.sort(), part.sum(0), x.index_select(0, index), x.sum(), x.sum((0, 1)))

    small, large = program(7), program(8)
    with bakeoff.routed(forced(KERNELS[device], device, routed_from=1024)):
        assert not python_calls_during(small) and not taken()
        assert python_calls_during(large) and taken() == {"topk": 1, "sort": 1, "sum": 1, "index_select": 1}
    assert not python_calls_during(large)


def test_use_table_reaches_an_open_block(taken):
    x = distinct(2, 30)
    try:
        with bakeoff.routed():
            x.topk(2)
            bakeoff.use_table(forced(KERNELS["cpu"]))
            x.topk(2)
    finally:
        bakeoff.use_table()
    assert taken() == {"topk": 1}


def test_a_block_that_is_entered_again_keeps_its_choices_until_the_file_changes(tmp_path):
    path, seen = tmp_path / "table.json", []
    for name in ("numba_threshold", "numba_threshold", "numba_network"):
        bakeoff.save_table(forced({"topk": name}), path)
        with bakeoff.routed(path):
            seen.append(routing.choice_for("topk", distinct(16, 30), 2, 1, True, True))
    assert seen[0] is seen[1] and seen[2].name == "numba_network"


def test_a_task_that_outlives_its_block_is_not_routed_by_another(taken):
    async def later():
        distinct(6, 9).topk(2)

    async def main():
        with routed():
            task = asyncio.create_task(later())
        with routed():
            await task

    asyncio.run(main())
    assert not taken()


def in_a_new_process(text, **variables):
    done = subprocess.run(
        [sys.executable, "-c", f"if True:{text}"], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.skipif(not hasattr(torch.jit, "fork"), reason="only TorchScript starts such a thread")
def test_blocks_come_and_go_beside_a_thread_that_python_does_not_know():
    in_a_new_process("""
    import torch, bakeoff
    unit = torch.jit.CompilationUnit('''
def work(x):
    total = x
    for _ in range(300000):
        total = x.sum(0) + x.topk(1)[0]
    return total
def start(x):
    return torch.jit.fork(work, x)
''')
    future, blocks = unit.start(torch.ones(10)), 0
    while not future.done():
        with bakeoff.routed():
            blocks += 1
    assert blocks > 10 and future.wait() == 11
    """)


def test_without_a_compiler_the_cheap_operators_are_left_alone(tmp_path):
    text = """
    import torch, bakeoff
    from bakeoff.dropin import routing
    from tests.made_up import forced
    import bakeoff.variants
    x = torch.rand(4, 9)
    with bakeoff.routed(forced({"topk": "sort_slice", "sum": "torch"})):
        x.topk(2), x.sum(0)
    x.topk(2)
    print(*routing.summary())
    """
    done = in_a_new_process(text, BAKEOFF_CACHE=str(tmp_path), CXX="no-such-compiler")
    assert done.stdout.startswith("topk: 1 of") and "sum" not in done.stdout
    assert done.stderr.count("KernelUnavailable") == 1 and "no-such-compiler" in done.stderr


@pytest.mark.gpu
def test_a_small_call_is_routed_only_into_a_graph(taken):
    x, graph = torch.rand(2**15, 2, device="cuda"), torch.cuda.CUDAGraph()
    with bakeoff.routed(forced(KERNELS["cuda"], "cuda", routed_from=2**20)):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert not python_calls_during(lambda: x.sum(1))
        with torch.cuda.graph(graph):
            x.sum(1)
    assert taken() == {"sum": 1}


PROGRAM = """
    import os, sys, threading
    os.environ["OMP_NUM_THREADS"] = "1"
    import torch

    x = torch.rand(8, 600)
    x.topk(5), x.bool().sort()
    threading.Thread(target=lambda: x.topk(2)).start()
    print(__name__, sys.argv[1:], torch.get_num_threads())
    if sys.argv[1:] == ["fail"]:
        raise OSError("its own")
    sys.exit(7)
"""


def test_run_routes_every_thread_and_says_what_it_routed(write, tmp_path, monkeypatch):
    table, script = tmp_path / "table.json", write("program.py", PROGRAM)
    bakeoff.save_table(forced(KERNELS["cpu"]), table)
    done = run("run", "--table", table, "--", script, "--table", "-m", expect=7)
    assert done.stdout == "__main__ ['--table', '-m'] 1\n"
    assert done.stderr.splitlines()[-2:] == [
        "bakeoff: topk: 2 of 2 calls ran on a kernel (numba_threshold 2)",
        "bakeoff: sort: 0 of 1 calls ran on a kernel",
    ]
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert run("run", "--", "-m", "program", "x", expect=7).stdout == "__main__ ['x'] 1\n"


def test_run_without_torch_and_with_bad_input(write):
    done = run("run", "-m", "json.tool", write("a.json", "[1]"))
    assert done.stdout.split() == ["[", "1", "]"] and "made no call" in done.stderr
    assert "no such script" in run("run", "python", "a.py", expect=2).stderr
    assert "no module named nothing" in run("run", "-m", "nothing", expect=2).stderr
    assert "a.json" in run("run", "--table", write("a.json", "[1]"), write("a.py", ""), expect=2).stderr


SCRIPT = """
    import sys, torch, bakeoff

    x = torch.rand(int(sys.argv[2]), 600)
    for _ in range(3):
        x.topk(5), bakeoff.topk(x, k=5, dim=1)
    torch.sort(x.half().T, 0, True), x[:, 1::2].sum(axis=0), x.sum(), x.bool().sum(0)
    torch.index_select(x, 1, torch.arange(7)), torch.nn.functional.embedding(torch.ones(2, 3).long(), x)
    x.kthvalue(596), x.half().T.argsort(0, True), x.median(), x.mode(), x[torch.arange(2)]
    sys.exit(sys.argv[1] != "--rows")
"""


def test_record_then_tune_then_route(tmp_path, write, recwarn):
    spec, table = tmp_path / "calls.toml", tmp_path / "table.json"
    said = run("record", "--out", spec, "--", write("a.py", SCRIPT), "--rows", 8).stderr
    assert "2 calls of sum are left" in said and "mode (1), x[index] (1)" in said
    cases = read_specs([str(spec)], SIGNATURES)
    assert [(one, one.calls) for one in cases] == [
        (case("topk", [8, 600], k=5), 6),
        (case("sort", [600, 8], dim=0, descending=True, dtype="half", layout="transposed"), 2),
        (case("sum", [8, 300], dim=0, layout="strides:600,2+offset:1"), 1),
        (case("index_select", [8, 600], indices=7), 1),
        (case("index_select", [8, 600], dim=0, indices=6), 1),
        (case("kthvalue", [8, 600], k=596), 1),
        (case("kthvalue", [4800], k=2400, nan_wins=True), 1),
    ]

    run("tune", spec, "--budget", 12, "--out", table, "--device", "cpu", "--variant", "contiguous_first")
    frame = bakeoff.load(table.with_suffix(".db"))
    assert {one.key for one in cases} <= set(frame["case"]) and frame["calls"].max() == 6
    assert (frame["rows"] * frame["n"]).max() == 8 * 600 and set(frame["status"]) == {"ok"}
    assert sorted(tree.op.name for tree in bakeoff.load_table(table).trees) == sorted([*KERNELS["cpu"], "kthvalue"])
    with bakeoff.routed(table):
        assert torch.arange(4.0).topk(1).values == 3
    assert not [warning for warning in recwarn if warning.category is bakeoff.StaleTable]


PLUGIN = """
    import bakeoff

    @bakeoff.reference(inputs={"x": "rows d", "weight": "d"}, args={"eps": 1e-6}, backward="x")
    def scaled(x, weight, eps=1e-6):
        return x * weight + eps

    @bakeoff.variant("scaled")
    def through_the_reference(a, b, eps):
        return scaled(a, b, eps)
"""
CALLER = """
    import torch
    from scaling import scaled, through_the_reference

    x, weight = torch.rand(3, 8), torch.rand(16)
    scaled(x, weight[:8]), through_the_reference(x, weight[:8], 1e-6)
    scaled(x.requires_grad_(), weight[::2], eps=0.5), scaled(x[None], weight[:8])
"""


def test_record_sees_a_plugins_op(tmp_path, write, own_registry, monkeypatch):
    plugin, spec = write("scaling.py", PLUGIN), tmp_path / "calls.toml"
    said = run("record", "--plugin", plugin, "--out", spec, "--megabytes", 0, write("caller.py", CALLER)).stderr
    assert "1 calls of scaled are left out" in said
    monkeypatch.syspath_prepend(tmp_path)
    load_plugins([plugin])
    signature = REGISTRY.ops["scaled"].signature
    assert [(one, one.calls) for one in read_specs([str(spec)], {"scaled": signature})] == [
        (signature.case({"rows": 3, "d": 8}), 2),
        (signature.case({"rows": 3, "d": 8, "eps": 0.5, "backward": True, "layout": {"weight": "strides:2"}}), 1),
    ]
