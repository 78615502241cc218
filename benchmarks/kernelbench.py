"""`bakeoff check` on KernelBench's problems: each problem's own model as a solution, and mutants of it.

python benchmarks/kernelbench.py KERNELBENCH [--level 1]... [--every N] [--mutants N] [--precisions] [-- CHECK OPTIONS]

KERNELBENCH is the folder that holds level1, level2 and level3. A mutant counts as changing the function if, in
float64 and with the same random weights, its output on wide inputs differs from the model's, or it raises. That is
worked out here, with nothing of the judge's but the sizes. --precisions adds the model in float64, which should be
called right, and in tf32 and bfloat16, which should not be called wrong. It resumes from --folder.
"""

import argparse
import ast
import copy
import json
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ACTIVATIONS = re.compile(r"relu|gelu|tanh|sigmoid|mish|hardswish|silu|softplus|elu|activation", re.IGNORECASE)
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult}
CALL_SWAPS = {"sum": "mean", "mean": "sum", "max": "min", "min": "max", "softmax": "log_softmax", "cumsum": "cumprod"}
WITH_BIAS = re.compile(r"Linear|Conv(Transpose)?\dd|LayerNorm")
WITH_AFFINE = re.compile(r"BatchNorm\dd|GroupNorm")
PRECISIONS = {
    "in float64": """
class ModelNew(Model):
    def forward(self, *inputs):
        self.double()
        output = super().forward(*(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs))
        self.float()
        return output.float() if output.is_floating_point() else output
""",
    "in bfloat16": """
class ModelNew(Model):
    def forward(self, *x):
        with torch.autocast(x[0].device.type, torch.bfloat16):
            output = super().forward(*x)
        return output.float() if output.is_floating_point() else output
""",
    "in tf32": """
class TruncatedProducts(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__.strip("_").startswith(("conv", "linear", "matmul", "bmm", "mm")):
            args = [*((x.view(torch.int32) & -8192).view(torch.float32) for x in args[:2]), *args[2:]]
        return function(*args, **(kwargs or {}))

class ModelNew(Model):
    def forward(self, *x):
        with TruncatedProducts():
            return super().forward(*x)
""",
}


def changes(tree: ast.Module) -> Iterator[tuple[str, ast.AST, ast.AST]]:
    """The kind of each mutation, a node, and what takes its place."""
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for node in ast.walk(function):
            name = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
            if function.name == "__init__" and isinstance(node, ast.Call):
                key = "bias" if WITH_BIAS.fullmatch(name) else "affine" if WITH_AFFINE.fullmatch(name) else None
                if key and all(word.arg != key for word in node.keywords):
                    dropped = ast.Call(node.func, node.args, [*node.keywords, ast.keyword(key, ast.Constant(False))])
                    yield ("drop a bias" if key == "bias" else "drop a parameter"), node, dropped
            elif function.name != "forward":
                continue
            elif isinstance(node, ast.Call) and node.args and ACTIVATIONS.search(name):
                yield "drop an activation", node, node.args[0]
            elif isinstance(node, ast.Call) and name in CALL_SWAPS and isinstance(node.func, ast.Attribute):
                swapped = ast.Attribute(node.func.value, CALL_SWAPS[name])
                yield "swap an operator", node, ast.Call(swapped, node.args, node.keywords)
            elif isinstance(node, ast.BinOp) and type(node.op) in SWAPS:
                yield "swap an operator", node, ast.BinOp(node.left, SWAPS[type(node.op)](), node.right)
                if re.fullmatch(r"self\.\w+", ast.unparse(node.right)):
                    yield "drop a parameter", node, node.left


def solutions(problem: Path, count: int, precisions: bool) -> Iterator[tuple[str, str]]:
    """The problem's own model, and then `count` mutants of as many kinds as there are."""
    tree, rng = ast.parse(problem.read_text()), random.Random(problem.name)
    yield "own", f"{ast.unparse(tree)}\nModelNew = Model\n"
    if precisions:
        yield from ((kind, f"{ast.unparse(tree)}\n{text}") for kind, text in PRECISIONS.items())
    zeros = "class ModelNew(Model):\n    def forward(self, *x):\n        return torch.zeros_like(super().forward(*x))\n"
    mutants = {"return zeros": f"{ast.unparse(tree)}\n{zeros}"}
    found = list(changes(tree))
    for kind, old, new in rng.sample(found, len(found)):
        if kind not in mutants:
            mutants[kind] = f"{ast.unparse(copy.deepcopy(tree, {id(old): new}))}\nModelNew = Model\n"
    yield from rng.sample(sorted(mutants.items()), min(count, len(mutants)))


def changes_the_function(verdict: dict[str, str]) -> bool:
    import torch

    from bakeoff.harness.check.kernelbench.problem import KernelBenchProblem

    changed = re.search(r"ones, but ([^;]*)", verdict["sizes"])
    words = ast.parse(f"f({changed[1] if changed else ''})", mode="eval").body.keywords
    problem = KernelBenchProblem(Path(verdict["problem"]), {word.arg: ast.literal_eval(word.value) for word in words})
    cpu, is_training = torch.device("cpu"), verdict["mode"].startswith("train")
    model = problem.model(cpu).double().train(is_training).requires_grad_(False)
    for weight in model.parameters():
        weight.add_(torch.randn_like(weight) * (weight.std(correction=0) or 0.5))
    try:
        mutant = problem.model(cpu, problem.solution_class(Path(verdict["solution"]))).double().train(is_training)
        mutant.load_state_dict(model.state_dict(), strict=False)
        for scale in (0.1, 1, 30):
            inputs = problem.inputs()
            for at, x in enumerate(inputs):
                if isinstance(x, torch.Tensor) and x.is_floating_point():
                    inputs[at] = x.double() if torch.equal(x, x.round()) else torch.randn_like(x.double()) * scale
            with torch.no_grad():
                expected, found = model(*copy.deepcopy(inputs)), mutant(*inputs)
            if expected.shape != found.shape or not torch.allclose(expected, found, 1e-7, 1e-9, equal_nan=True):
                return True
    except Exception:
        return True
    return False


def kind_of(verdict: dict[str, str]) -> str:
    return Path(verdict["solution"]).stem.replace("_", " ")


def report(verdicts: list[dict[str, str]]) -> None:
    for kind in ("own", *PRECISIONS):
        if found := [verdict for verdict in verdicts if kind_of(verdict) == kind]:
            print(f"{len(found)} models, {kind}: {dict(Counter(verdict['verdict'] for verdict in found))}")
        expected = ("right",) if kind in ("own", "in float64") else ("right", "imprecise")
        for verdict in found:
            if verdict["verdict"] not in expected:
                print(f"  {'/'.join(Path(verdict['problem']).parts[-2:])}: {verdict['verdict']}: {verdict['reason']}")
    own = [verdict for verdict in verdicts if kind_of(verdict) == "own"]
    if speedups := sorted(verdict["speedup"] for verdict in own if verdict["speedup"]):
        print(f"  speed-ups from {speedups[0]:.3f} to {speedups[-1]:.3f}")
    counts: dict[str, Counter[str]] = {}
    for verdict in verdicts:
        if kind_of(verdict) not in ("own", *PRECISIONS) and changes_the_function(verdict):
            is_caught = verdict["verdict"] in ("wrong", "imprecise")
            for kind in (kind_of(verdict), "all"):
                found = {"mutants": 1, "ours": is_caught, "theirs": not verdict["passes_own_check"]}
                found["imprecise"] = verdict["verdict"] == "imprecise"
                counts.setdefault(kind, Counter()).update(found)
            if not is_caught:
                print(f"  missed {'/'.join(Path(verdict['solution']).parts[-3:])}: {verdict['verdict']}")
    for kind, count in sorted(counts.items()):
        ours = f"we catch {count['ours']:d} ({count['imprecise']:d} as imprecise)"
        print(f"{kind}: {count['mutants']} change the function; {ours}, theirs {count['theirs']:d}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernelbench", type=Path)
    parser.add_argument("--level", type=int, action="append")
    parser.add_argument("--every", type=int, default=1, metavar="N")
    parser.add_argument("--mutants", type=int, default=2, metavar="N", help="for each problem")
    parser.add_argument("--precisions", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("out/kernelbench"))
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:end])
    folders, lines = [], options.folder / "verdicts.jsonl"
    for level in options.level or [1, 2, 3]:
        for problem in sorted(Path(options.kernelbench, f"level{level}").glob("*.py"))[:: options.every]:
            folders.append(options.folder / f"level{level}" / problem.stem)
            folders[-1].mkdir(parents=True, exist_ok=True)
            for kind, text in solutions(problem, options.mutants, options.precisions):
                (folders[-1] / f"{kind.replace(' ', '_')}.py").write_text(text)
    command = [sys.executable, "-m", "bakeoff", "check", options.kernelbench, *folders, "--jsonl", lines]
    subprocess.run([*command, *sys.argv[end + 1 :]], stdout=subprocess.DEVNULL, check=False)
    report(list({one["key"]: one for one in map(json.loads, lines.read_text().splitlines())}.values()))


if __name__ == "__main__":
    main()
