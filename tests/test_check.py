"""`bakeoff check`, on problems in KernelBench's format."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bakeoff
from bakeoff.harness.check.batch import Ledger, paired
from bakeoff.harness.check.kernelbench.inputs import CHANGES, changed
from bakeoff.harness.check.kernelbench.models import Models, Solution
from bakeoff.harness.check.kernelbench.problem import KernelBenchProblem
from bakeoff.harness.check.kernelbench.scaling import scaled_down, size_of
from bakeoff.harness.check.verdicts import Judgement
from bakeoff.harness.report.profiling.timeline import has_own_kernel
from tests.helpers import run

PROBLEM = """
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width, bias_shape):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.BatchNorm1d(width)
        self.bias = nn.Parameter(torch.zeros(bias_shape))

    def forward(self, x, scale):
        return self.norm(self.linear(torch.relu(x))) * scale + self.bias


batch_size, width = 16, 32
bias_shape = (1, width)


def get_inputs():
    return [torch.rand(batch_size, width), 0.5]


def get_init_inputs():
    return [width, bias_shape]
"""
RENAMED = """
class ModelNew(nn.Module):
    def __init__(self, width, bias_shape):
        super().__init__()
        self.layers = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.BatchNorm1d(width))
        self.shift = nn.Parameter(torch.zeros(bias_shape))

    def forward(self, x, scale):
        return torch.add(self.shift, self.layers(x), alpha=scale)
"""
FOLDED = """
class ModelNew(Model):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.transposed = self.linear.weight.T.contiguous()

    def forward(self, x, scale):
        return self.norm(x.relu() @ self.transposed + self.linear.bias) * scale + self.bias
"""


def returning(expression):
    return f"class ModelNew(Model):\n    def forward(self, x, scale):\n        return {expression}\n"


def simple(forward, init="pass", inputs="torch.rand(4, n)"):
    return f"""import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, x):
        return {forward}
n = 64
get_inputs, get_init_inputs = lambda: [{inputs}], list
"""


SOLUTIONS = {
    "renamed": RENAMED,
    "folded": FOLDED,
    "torch": returning("super().forward(x.view(16, 32), scale)"),
    "no relu": returning("self.norm(self.linear(x)) * scale + self.bias"),
    "no_bias": returning("self.norm(self.linear(x.relu())) * scale"),
    "rounded": returning("super().forward(x, scale).bfloat16().float()"),
    "dies": "import os\nos.abort()",
    "typo": "class ModelNew(:",
}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    (folder / "solutions").mkdir()
    (folder / "1_It's.py").write_text(PROBLEM, "utf-8-sig", newline="\r\n")
    for name, text in SOLUTIONS.items():
        (folder / "solutions" / f"{name}.py").write_text(text)
    options = {"reproducers": folder / "found", "out": folder / "run.db", "device": "cpu", "threads": 1}
    found = bakeoff.check(folder / "1_It's.py", folder / "solutions", **options)
    return folder, {one.solution.rpartition("/")[2].removesuffix(".py"): one for one in found}


def test_each_solution_gets_its_verdict_beside_the_formats_own(judged):
    assert {name: (one.verdict, one.passes_own_check) for name, one in judged[1].items()} == {
        **dict.fromkeys(["renamed", "folded", "torch"], ("right", True)),
        **dict.fromkeys(["no relu", "no_bias"], ("wrong", True)),
        **dict.fromkeys(["dies", "typo"], ("wrong", False)),
        "rounded": ("imprecise", False),
    }


def test_a_verdict_says_what_was_done(judged):
    folder, found = judged
    assert "data=centred" in found["no relu"].case and "weights=random" in found["no_bias"].case
    assert found["renamed"].weights == found["folded"].weights == "as initialised, then random"
    assert "SyntaxError" in found["typo"].reason and found["dies"].reason.startswith("crash")
    assert "batch_size=15" in found["torch"].at_other_sizes and not found["renamed"].at_other_sizes
    assert "x eager torch" in str(found["renamed"]) and found["no relu"].speedup is None
    assert set(bakeoff.load(folder / "run.db")["variant"]) >= {"torch", "renamed", "folded"}


def test_a_reproducer_fails_until_the_fault_is_fixed_and_is_a_plugin(judged):
    folder, found = judged
    reproducer = found["no_bias"].reproducer
    findings = bakeoff.fuzz("1_It_s.Model", variants="no_bias", plugin=reproducer, cases=40, device="cpu")
    assert [finding.case.weights for finding in findings] in (["random"], ["amplified"])
    assert subprocess.run([sys.executable, reproducer], check=False).returncode == 1
    (folder / "solutions" / "no_bias.py").write_text("ModelNew = Model")
    assert subprocess.run([sys.executable, reproducer], check=False).returncode == 0


def test_a_batch_goes_on_past_problems_that_cannot_tell_and_resumes(tmp_path):
    problems = {
        "dropout": simple("self.drop(x)", "self.drop = torch.nn.Dropout()"),
        "in_place": simple("x.mul_(2)"),
        "rounded": simple("x.exp()"),
        "constant": simple("x.softmax(1).mean(1)"),
        "random": simple("x + torch.randn_like(x)"),
        "stateful": simple("self.total.add_(x)", "self.register_buffer('total', torch.zeros(4, n))"),
        "broken": simple("x.view(5)"),
    }
    rounded = "class ModelNew(Model):\n    forward = lambda self, x: x.bfloat16().exp().float()"
    for name, text in problems.items():
        for folder, content in (
            ("problems", text),
            ("solutions", rounded if name == "rounded" else "ModelNew = Model"),
        ):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / f"{name}.py").write_text(content)
    lines = tmp_path / "verdicts.jsonl"
    command = ["check", tmp_path / "problems", tmp_path / "solutions", "--jsonl", lines, "--device", "cpu"]
    command += ["--untimed", "--no-other-sizes", "--precision", "bfloat16"]
    assert "4 right, 3 inconclusive; none was timed" in run(*command, expect=3).stdout
    found = {one["problem"].rpartition("/")[2][:-3]: one for one in map(json.loads, lines.read_text().splitlines())}
    reasons = {"constant": "the same for all", "stateful": "earlier", "broken": "line 7"}
    assert all(words in found[name]["reason"] for name, words in reasons.items())
    assert found["dropout"]["mode"].startswith("eval") and found["in_place"]["mode"].startswith("train")

    lines.write_text(lines.read_text()[:-20])
    (tmp_path / "solutions" / "dropout.py").write_text("")
    assert "3 right, 1 wrong, 3 inconclusive" in run(*command, expect=1).stdout
    assert len(lines.read_text().splitlines()) == len(problems) + 3  # the cut one, the changed one, the broken one


def test_sizes_are_halved_together_and_what_is_derived_follows(write):
    path = Path(write("problem.py", PROBLEM.replace("16, 32", "1024, 8192")))
    settings = scaled_down(path, {"batch_size": 10}, 5000)
    assert settings == {"batch_size": 10, "width": 64}
    assert (
        KernelBenchProblem(path, settings).globals["bias_shape"] == (1, 64)
        and max(size_of(KernelBenchProblem(path, settings))) <= 5000
    )
    with pytest.raises(bakeoff.InvalidArgument, match="did you mean 'width'"):
        KernelBenchProblem(path, {"widht": 3})
    with pytest.raises(bakeoff.InvalidArgument, match="defines no Model"):
        KernelBenchProblem(Path(write("other.py", "")), {})


@pytest.mark.parametrize("how", CHANGES)
def test_other_data_keeps_labels_masks_probabilities_and_structure(how):
    x = torch.rand(6, 6)
    for kept in (x.round() * 2 - 1, (x * 9).long(), x > 0.5, x.softmax(1), x.masked_fill(x > 0.5, -torch.inf)):
        assert torch.equal(changed(kept, how), kept)
    lower, symmetric = changed(x.tril(), how), changed(x + x.T, how)
    assert torch.equal(lower, lower.tril()) and torch.equal(symmetric, symmetric.T)
    assert torch.equal(lower, x.tril()) == (how == "given")


def test_solutions_are_paired_with_problems_by_name(tmp_path):
    problems = [tmp_path / "problems" / name for name in ("level1/1_A.py", "level1/19_B.py", "level2/1_C.py")]
    files = [tmp_path / "all" / name for name in ("1_A/try.py", "19_B.py", "level_2_problem_1_sample_0_kernel.py")]
    for path in (*problems, *files, tmp_path / "stray.py"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    pairs = paired(tmp_path / "problems", [tmp_path / "all"])
    assert pairs == {problem: [file] for problem, file in zip(problems, files, strict=True)}
    with pytest.raises(bakeoff.InvalidArgument, match="fits 0 of the problems"):
        paired(tmp_path / "problems", [tmp_path / "stray.py"])


def test_another_file_is_not_taken_for_verdicts(write):
    path = write("notes.jsonl", '{"loss": 1}\n')
    with pytest.raises(bakeoff.InvalidArgument, match="other lines"):
        Ledger(Path(path))
    assert Ledger(Path(write("own.jsonl", Judgement("p", "s", "k", "wrong").to_line() + '\n{"pro'))).held.keys() == {
        "k"
    }


def test_a_kernel_is_a_solutions_own_if_no_operator_of_torch_launched_it():
    def launch(number, ts):
        details = {"ts": ts, "dur": 1, "name": "k", "args": {"correlation": number}}
        return [{"cat": "cuda_runtime", **details}, {"cat": "kernel", **details}]

    events = [{"cat": "cpu_op", "name": "aten::add", "ts": 0, "dur": 10}, *launch(1, 5)]
    assert not has_own_kernel(events) and has_own_kernel([*events, *launch(2, 20)])


def test_scaling_down_leaves_a_batch_norm_enough_values(write):
    path = Path(write("problem.py", PROBLEM.replace("16, 32", "1024, 8192")))
    assert scaled_down(path, {}, 1) == {"batch_size": 8, "width": 8}


DEEP = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Linear(32, 32), nn.Sequential(*(nn.Linear(32, 32) for _ in range(24)))

    def forward(self, x, bias=1):
        x = x @ self.first.weight.T + bias * self.first.bias
        for layer in self.rest:
            x = layer(x.relu())
        return x

get_inputs, get_init_inputs = lambda: [torch.rand(4, 32)], list
"""


def test_a_fault_that_fades_in_a_deep_model_shows_under_amplified_weights(write):
    solution = write("mine.py", "class ModelNew(Model):\n    forward = lambda self, x: Model.forward(self, x, 0)")
    (found,) = bakeoff.check(write("deep.py", DEEP), solution, timed=False, other_sizes=False, device="cpu")
    assert (found.verdict, found.passes_own_check) == ("wrong", True) and "weights=amplified" in found.case


@pytest.mark.parametrize(
    "holding",
    [
        "self.step = lambda x: self.layers(x)",
        "self.step = lambda x, layers=self.layers: layers(x)",
        "self.step = torch.nn.Identity(); self.step.register_forward_hook(lambda _, given, x: self.layers(x))",
    ],
)
def test_a_model_that_calls_its_layers_through_a_closure_gets_the_random_weights_too(write, holding):
    layers = "self.layers = torch.nn.Sequential(torch.nn.Linear(n, n), torch.nn.BatchNorm1d(n))"
    problem = Path(write("problem.py", simple("self.step(x)", f"{layers}; {holding}")))
    models = Models(KernelBenchProblem(problem, {}), torch.device("cpu"))
    own, x = Solution(models, Path(write("own.py", "ModelNew = Model"))), torch.randn(4, 64)
    expected = models.reference(x, weights="random", data="given")
    assert torch.equal(own(x, weights="random", data="given"), expected)
    assert not torch.allclose(models.reference(x, weights="initial", data="given"), expected)


LITTLE_MEMORY = """
from bakeoff.harness.common import bits
from bakeoff.harness.ops import arguments

arguments.total_bytes = lambda device: 100_000
bits.MOST_ELEMENTS = 1000
"""


def test_a_problem_too_large_for_float64_is_held_to_the_references_own_result(write):
    forwards = {
        "right": "x * ((x * 0.5**0.5).erf() + 1) / 2",
        "slightly_off": "torch.nn.functional.gelu(x) * 1.002",
        "tail": "torch.nn.functional.gelu(x).index_put((torch.tensor(3), torch.tensor(1500)), torch.tensor(9.0))",
        "nan": "torch.nn.functional.gelu(x) / (x > 0.01)",
    }
    problem = write("problem.py", simple("torch.nn.functional.gelu(x)", inputs="torch.rand(4, 2000)"))
    files = [
        write(f"{name}.py", f"class ModelNew(Model):\n    forward = lambda self, x: {text}")
        for name, text in forwards.items()
    ]
    found = bakeoff.check(problem, files, plugin=write("little.py", LITTLE_MEMORY), other_sizes=False, device="cpu")
    assert [one.verdict for one in found] == ["right", "inconclusive", "wrong", "wrong"]
    assert all("too large to run in float64" in one.reason for one in found[:2]) and found[0].speedup > 0
    assert "at [3, 1500] got 9" in found[2].reason and "1 of 8000" in found[2].reason


def test_lost_precision_is_told_from_a_fault_by_all_cases_together(write):
    problem = simple("self.conv(x)", "self.conv = torch.nn.Conv1d(16, 16, 5)", "torch.rand(4, 16, n)")
    exact = "torch.conv1d(x.double(), self.conv.weight.double(), self.conv.bias.double()).float()"
    forwards = {
        "exact": exact,
        "half": "super().forward(x.half().float())",
        "coarser_if_large": "super().forward(x.half().float() * (1.005 if x.max() > 9 else 1))",
        "half_and_wrong": "super().forward(x.half().float().clamp(max=9))",
        "one_is_off": f"{exact} + 1e-4 * (torch.arange(60) == 7)",
    }
    text = "class ModelNew(Model):\n    def forward(self, x):\n        return {}\n"
    files = [write(f"{name}.py", text.format(forward)) for name, forward in forwards.items()]
    found = bakeoff.check(write("problem.py", problem), files, device="cpu", timed=False, other_sizes=False)
    assert [one.verdict for one in found] == ["right", "imprecise", "imprecise", "wrong", "wrong"]
    assert not found[0].reason and [one.reason.split()[-1] for one in found[1:3]] == ["tf32", "bfloat16"]
    assert "data=large" in found[3].case
