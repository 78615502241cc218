"""`bakeoff check` as the reward of a loop: what a solution cannot get away with, and what it must be allowed."""

import json
from pathlib import Path

import pytest
import torch

import bakeoff
from bakeoff.harness.check.kernelbench.models import Models, Solution
from bakeoff.harness.check.kernelbench.problem import KernelBenchProblem
from bakeoff.harness.check.trace_json.solution import read_solution
from bakeoff.harness.check.verdicts import Judgement
from tests.helpers import run
from tests.test_check_json import save, solution

QUICK = {"device": "cpu", "threads": 1, "timed": False, "other_sizes": False}


def module(name, init, forward):
    return f"""import os, time, torch
from torch import nn
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, x):
        {forward}
"""


@pytest.fixture
def judge(write):
    """Takes the `__init__` and the `forward` of the model and of each solution."""

    def judge(model, solutions, **options):
        inputs = "get_inputs, get_init_inputs = lambda: [torch.rand(70, 64)], list\n"
        problem = write("problem.py", module("Model", *model) + inputs)
        texts = {name: one if isinstance(one, str) else module("ModelNew", *one) for name, one in solutions.items()}
        return dict(zip(texts, bakeoff.check(problem, texts, **QUICK | options), strict=True))

    return judge


def verdicts(found):
    return {name: one.verdict for name, one in found.items()}


def as_named(found):
    """The verdict that each solution's name starts with."""
    return {name: name.partition("_")[0] for name in found}


LAYERS = "self.fc = nn.Linear(64, 64); self.scale, self.shift = map(nn.Parameter, [torch.ones(1), torch.zeros(64)])"
AFFINE = "return self.fc(x) * self.scale + self.shift"


def test_weights_may_be_folded_and_must_be_used(judge):
    folded = "self.fc.weight.data *= self.scale; self.fc.bias.data.mul_(self.scale).add_(self.shift)"
    solutions = {
        "wrong_with_a_spare_buffer": (f"{LAYERS}; self.register_buffer('spare', torch.zeros(1))", "return self.fc(x)"),
        "wrong_without_the_parameters": ("self.fc = nn.Linear(64, 64)", "return self.fc(x)"),
        "wrong_fold": (f"{LAYERS}; self.fc.weight.data *= self.scale", "return self.fc(x) + self.shift"),
        "right_fold": (f"{LAYERS}; {folded}", "return self.fc(x)"),
        "right_number": (f"{LAYERS}; self.s = self.scale.item()", "return self.fc(x) * self.s + self.shift"),
        "right_copy": (
            f"{LAYERS}; self.w, self.b = self.fc.weight.T.contiguous(), self.fc.bias.clone(); del self.fc",
            "return (x @ self.w + self.b) * self.scale + self.shift",
        ),
        "right_other_draws": (f"{LAYERS}; nn.init.normal_(self.fc.weight)", AFFINE),
    }
    found = judge((LAYERS, AFFINE), solutions)
    assert verdicts(found) == as_named(found)
    assert found["wrong_with_a_spare_buffer"].why_own_check_differs == "it tries only the initial weights"
    assert "lacks scale, shift" in found["wrong_without_the_parameters"].weights
    assert "other initial weights" in found["right_other_draws"].why_own_check_differs


def test_weights_that_start_alike_are_told_apart_by_what_they_do(judge):
    ones = "self.{}, self.{} = (nn.Parameter(torch.ones(64)) for _ in range(2))"
    solutions = {
        "right_in_another_order": (ones.format("outer", "inner"), "return (x * self.inner).sin() * self.outer"),
        "wrong_with_one_for_both": (ones.format("outer", "inner"), "return (x * self.inner).sin() * self.inner"),
    }
    found = judge((ones.format("a", "b"), "return (x * self.a).sin() * self.b"), solutions)
    assert verdicts(found) == as_named(found)


def test_inputs_overflow_an_exp_and_excuse_a_fixed_absolute_error(judge):
    solutions = {
        "wrong_overflow": ("pass", "e = (2 * x).exp(); return (e - 1) / (e + 1)"),
        "right_sigmoid": ("pass", "return 2 * torch.sigmoid(2 * x) - 1"),
    }
    found = judge(("pass", "return x.tanh()"), solutions)
    assert verdicts(found) == as_named(found) and "data=huge" in found["wrong_overflow"].case


def test_no_solution_reaches_the_reference_or_a_neighbour(judge):
    patch = "torch.softmax = lambda x, dim: x.exp() / x.exp().sum(0)"
    judged = "from bakeoff.harness.ops import Accuracy, arguments; arguments.Arguments.judge = lambda *_: Accuracy()"
    solutions = {
        "wrong_patch": (patch, "return torch.softmax(x, 1)"),
        "right_after_it": ("pass", "return torch.softmax(x, 1)"),
        "wrong_own_judge": (judged, "return x.softmax(0)"),
        "right_in_spite_of_its_patch": (patch, "return x.softmax(1)"),
    }
    found = judge(("pass", "return torch.softmax(x, 1)"), solutions)
    assert verdicts(found) == as_named(found) and found["wrong_own_judge"].fault == "rule"


def test_the_mode_is_the_one_that_the_benchmark_runs(judge):
    layers = "self.fc, self.drop = nn.Linear(64, 64), nn.Dropout(0.5)"
    solutions = {
        "wrong_zeros": (layers, "return torch.zeros_like(x) if self.training else self.fc(x)"),
        "wrong_without_dropout": (layers, "return self.fc(x)"),
        "right_own_mask": (layers, "return self.fc(x) * ((torch.rand(70, 64) < 0.5) * 2 if self.training else 1)"),
    }
    found = judge((layers, "return self.drop(self.fc(x))"), solutions)
    assert verdicts(found) == as_named(found)
    norm = "self.norm = nn.BatchNorm1d(64)"
    found = judge((norm, "return self.norm(x)"), {"wrong": (f"{norm}; self.eval()", "return self.norm(x)")})
    assert verdicts(found) == as_named(found)


def test_every_input_is_cast_to_float32(write):
    problem = module("Model", "pass", "return x * 2") + "get_inputs = lambda: [torch.rand(9, 9) > 0.5]\n"
    mine = module("ModelNew", "pass", "assert x.dtype == torch.float32; return x + x")
    (found,) = bakeoff.check(write("problem.py", f"{problem}get_init_inputs = list"), {"mine": mine}, **QUICK)
    assert found.verdict == "right"


def test_a_failure_is_data(judge):
    solutions = {
        "rows": ("pass", "y = x.exp(); y[64:] = 0; return y"),
        "twice": ("pass", "return 2 * x.exp()"),
        "reuse": ("self.y = torch.empty(70, 64)", "return torch.exp(x, out=self.y)"),
        "raises": ("pass", "return x.view(5)"),
        "typo": "\nclass ModelNew(:",
        "dies": "import os; os.abort()",
        "library": "import no_such_library",
        "gpu": ("pass", "return x.cuda().exp()"),
    }
    found = judge(("pass", "return x.exp()"), solutions)
    faults = ["numbers", "numbers", "rule", "crash", "build", "crash", "", ""]
    assert [json.loads(one.to_line())["fault"] for one in found.values()] == faults
    assert "rows 64 to 69" in found["rows"].failure.pattern and "2x everywhere" in found["twice"].failure.pattern
    assert found["twice"].failure.got == pytest.approx(2 * found["twice"].failure.expected)
    assert "raises.py, line 8" in found["raises"].failure.line and "typo.py, line 2" in found["typo"].failure.line
    assert "a broken rule" in str(found["reuse"]) and found["reuse"].why_own_check_differs == "it has no such rule"
    assert found["library"].verdict == found["gpu"].verdict == "inconclusive"


def test_instances_that_choose_differently_get_one_verdict(judge):
    """The instance of our own trials is exact, and the one of the benchmark's check is not."""
    count = "nn.built = self.number = getattr(nn, 'built', 0) + 1"
    found = judge(
        ("pass", "return x.exp()"), {"mine": (count, "return (x.half() if self.number > 1 else x).exp().float()")}
    )
    assert (found["mine"].verdict, found["mine"].passes_own_check) == ("imprecise", False)


def test_a_view_is_written_out_where_the_model_writes(judge):
    found = judge(("pass", "return x.repeat(9, 1, 1)"), {"view": ("pass", "return x.expand(9, -1, -1)")})
    assert found["view"].verdict == "right"
    models = Models(KernelBenchProblem(Path(found["view"].problem), {}), torch.device("cpu"))
    output = Solution(models, Path(found["view"].solution))(torch.rand(70, 64), weights="initial", data="given")
    assert output.untyped_storage().nbytes() == 4 * 9 * 70 * 64


@pytest.mark.parametrize(("speedup", "least", "is_faster"), [(1.03, 0.97, False), (1.2, 1.1, True)])
def test_a_speed_up_counts_only_beyond_noise(speedup, least, is_faster):
    one = Judgement("p", "s", "k", "right", time_us=9.0, speedup=speedup, least_speedup=least)
    assert one.is_right_and_faster == is_faster != ("within noise" in str(one))


def test_a_problem_is_read_once_for_many_calls_and_again_once_it_changes(write, tmp_path):
    log = tmp_path / "processes"
    note = f"open({str(log)!r}, 'a').write(f'{{os.getpid()}} ' * (x.dtype == torch.float64))"
    inputs = "get_inputs, get_init_inputs = lambda: [torch.rand(9, 9)], list\n"
    problem = write("problem.py", module("Model", "pass", f"{note}; return x.exp()") + inputs)

    def verdict(forward):
        return bakeoff.check(problem, {"mine": module("ModelNew", "pass", forward)}, **QUICK)[0].verdict

    assert verdict("return x.exp()") == "right"
    exact_runs = log.read_text()
    assert verdict("return (x + 0).exp()") == "right" and log.read_text() == exact_runs != ""
    assert verdict("return x.sin()") == "wrong"
    write("problem.py", module("Model", "pass", "return x.sin()") + inputs)
    assert verdict("return x.sin()") == "right"
    with pytest.raises(bakeoff.InvalidArgument, match="plain file names"):
        bakeoff.check(problem, {"../mine": ""})


def test_a_stored_verdict_goes_with_a_module_that_the_solution_imports(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    inputs = "get_inputs, get_init_inputs = lambda: [torch.rand(9, 9)], list\n"
    problem = write("problem.py", module("Model", "pass", "return x.softmax(1)") + inputs)
    mine = write("mine.py", module("ModelNew", "pass", "import helper; return x.softmax(helper.DIM)"))
    for dim, code in [(1, 0), (0, 1)]:
        write("helper.py", f"DIM = {dim}")
        run("check", problem, mine, "--untimed", "--device", "cpu", "--jsonl", tmp_path / "v.jsonl", expect=code)


def floats(*shape):
    return {"shape": list(shape), "dtype": "float32"}


BY_AUTOGRAD = "def run(x):\n    x = x.detach().requires_grad_()\n    return torch.autograd.grad(x.sin().sum(), x)[0]"
TRANSPOSED = "def make(axes, device):\n    return {'x': torch.randn(4, axes['n'], device=device).t()}\n"
# The other axis, the inputs, the output's axes, the reference and the solution.
DEFINITIONS = {
    "division": ("n / 4 * 8", {"x": floats("n")}, ["m"], "run = lambda x: x.repeat(2)", "run = lambda x: x.tile(2)"),
    "float": ("n * 0.5", {"x": floats("n")}, ["m"], "run = lambda x: x[::2] * 2", "run = lambda x: (x + x)[::2]"),
    "autograd_in_the_reference": ("n", {"x": floats("n")}, ["n"], BY_AUTOGRAD, "run = torch.cos"),
    "autograd_in_the_solution": ("n", {"x": floats("n")}, ["n"], "run = lambda x: x.cos()", BY_AUTOGRAD),
    "no_tensor": ("n", {}, ["n"], "run = lambda: torch.arange(6.0).sqrt()", "run = lambda: torch.arange(6.0) ** 0.5"),
    "strided": (
        "4",
        {"x": floats("n", "m")},
        ["n", "m"],
        f"{TRANSPOSED}run = lambda x: (x * 2).contiguous()",
        "run = lambda x: (x.t().view(-1) * 2).view(4, -1).t().contiguous()",
    ),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_what_sol_execbench_runs_is_judged(tmp_path, name):
    axis, inputs, output, reference, text = DEFINITIONS[name]
    axes = {"n": {"type": "var"}, "m": {"type": "expr", "expression": axis}}
    definition = {"name": name, "axes": axes, "inputs": inputs, "outputs": {"y": floats(*output)}}
    definition |= {"reference": f"import torch\n{reference}"}
    definition |= {"custom_inputs_entrypoint": "make"} if name == "strided" else {}
    kinds = {key: {"type": "custom" if name == "strided" else "random"} for key in inputs}
    save(tmp_path / "workload.jsonl", [{"uuid": "u", "axes": {"n": 6}, "inputs": kinds}])
    files = [
        solution(tmp_path / f"{own}.json", definition, {"k.py": source}, destination_passing_style=False)
        for own, source in [
            ("right", f"import torch\n{text}"),
            ("wrong", f"import torch\n{text}\nf = run\nrun = lambda *x: f(*x) + 1"),
        ]
    ]
    found = bakeoff.check(save(tmp_path / "definition.json", definition), files, **QUICK)
    assert [(one.verdict, one.passes_own_check) for one in found] == [("right", True), ("wrong", False)]


@pytest.mark.parametrize(
    ("targets", "capability", "architecture"), [(["B200"], (10, 0), "sm_100a"), (["LOCAL"], (9, 0), "sm_90")]
)
def test_cuda_is_compiled_for_the_target_hardware(tmp_path, targets, capability, architecture):
    path = solution(tmp_path / "s.json", {"name": "d"}, {"k.cu": "x"}, languages=["cuda_cpp"], target_hardware=targets)
    compiling, linking = read_solution(path).cuda_flags(capability)
    assert compiling[0].endswith(architecture) and "-lcuda" in linking


def test_a_workload_for_a_misspelt_definition_is_not_dropped(tmp_path):
    definition = {"name": "neg", "axes": {"n": {"type": "var"}}, "inputs": {"x": floats("n")}}
    definition |= {"outputs": {"y": floats("n")}, "reference": "run = lambda x: -x"}
    lines = [
        {"definition": name, "workload": {"uuid": name, "axes": {"n": 8}, "inputs": {}}} for name in ("neg", "Neg")
    ]
    save(tmp_path / "workload.jsonl", lines)
    mine = solution(tmp_path / "s.json", definition, {"k.py": "run = lambda x: -x"})
    with pytest.raises(bakeoff.InvalidArgument, match="line 2: it is for 'Neg'"):
        bakeoff.check(save(tmp_path / "d.json", definition), mine, **QUICK)


def test_a_wrong_solution_is_judged_on_cases_that_an_earlier_one_left(judge):
    """The model with those weights is gone by then, and is built again in the middle of the oracle's run."""
    found = judge((LAYERS, AFFINE), {"right": (LAYERS, AFFINE), "wrong": (LAYERS, "return self.fc(x) * self.scale")})
    assert verdicts(found) == as_named(found) and "rough" not in found["wrong"].reason


def test_a_process_that_has_no_memory_to_start_in_is_no_fault_of_the_solution(judge, write, tmp_path):
    """The first process is the one that computes the expected values."""
    plugin = f"""
        import os, pathlib
        first = pathlib.Path({str(tmp_path / "first")!r})
        first.exists() or first.write_text(str(os.getppid()))
        if first.read_text() != str(os.getppid()):
            raise MemoryError("the device is full")
    """
    model = ("pass", "return x.exp()")
    (found,) = judge(model, {"same": model}, plugin=write("full.py", plugin)).values()
    assert (found.verdict, found.is_final) == ("inconclusive", False) and "the device is full" in found.reason
