"""What `bakeoff check` asks a worker, besides trials and times."""

from pathlib import Path
from typing import Any

from bakeoff.harness.check.kernelbench.models import Solution
from bakeoff.harness.check.kernelbench.problem import KernelBenchProblem
from bakeoff.harness.check.kernelbench.reader import MODELS
from bakeoff.harness.check.kernelbench.scaling import scaled_down, size_of, with_odd_sizes
from bakeoff.harness.check.kernelbench.source import blaming
from bakeoff.harness.ops import REGISTRY


def sizes(
    problem: str, fixed: dict[str, Any], max_elements: int | None, odd: bool
) -> tuple[str, str | None, int | None]:
    """The settings and those for odd sizes, as Python source, and the elements of the largest tensor."""
    path = Path(problem)
    declared = KernelBenchProblem(path, {}).globals
    # A spec's lists stand for tuples too.
    fixed = {
        name: tuple(value) if type(declared.get(name)) is tuple and type(value) is list else value
        for name, value in fixed.items()
    }
    settings = fixed if max_elements is None else scaled_down(path, fixed, max_elements)
    size = size_of(KernelBenchProblem(path, settings))
    other = with_odd_sizes(path, settings) if odd and size else None
    return repr(settings), repr(other) if other else None, max(size) if size else None


def obstacle_of(op: str) -> tuple[str, bool]:
    """Why no solution can be called right, if so, and whether one can still be shown wrong."""
    models = MODELS[op]
    with blaming(models.problem.path):
        if models.has_state:
            return "the model's output depends on its earlier calls", False
        return "the output is the same for all inputs and weights" if models.is_constant() else "", True


def mode_of(op: str) -> str:
    return "train, as under KernelBench" if MODELS[op].is_training else "eval, and train by its distribution"


def weights(op: str, variant: str) -> tuple[str, bool]:
    """What was done, in words, and whether the solution may hold a weight in a form that was not recognised."""
    if not (models := MODELS[op]).has_weights:
        return "none", False
    own = _solution(op, variant).matching
    lacking = [name for name in models.initial if name in models.matching.found - own.found]
    remarks = ["as initialised, then random", *["copied in, since it draws other initial values"] * bool(own.copied)]
    remarks += [f"it lacks {', '.join(lacking[:3])}"] * bool(lacking)
    return "; ".join(remarks), any(models.initial[name].numel() in own.spare_sizes for name in lacking)


def their_check(op: str, variant: str) -> tuple[bool, str, int | None]:
    """Whether KernelBench's check passes. If not, why that may be no fault, or else the seed that it failed on."""
    models, solution = MODELS[op], _solution(op, variant)
    if (seed := models.fails_their_check(instance := solution.as_built())) is None:
        return True, "", None
    if not models.is_training:
        return False, "the two sides draw other random numbers", None
    if models.has_weights and solution.matching.copied:
        return False, "the solution draws other initial weights, and that check copies none", None
    solution.adopt(instance)
    return False, "", seed


def _solution(op: str, variant: str) -> Solution:
    solution = REGISTRY.variants[op, variant].function
    assert isinstance(solution, Solution)
    return solution
