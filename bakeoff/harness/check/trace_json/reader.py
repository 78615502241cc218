"""Registers a definition and its solutions."""

import inspect
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.check.kernelbench.inputs import CHANGES
from bakeoff.harness.check.kernelbench.reader import ADD_SOLUTION
from bakeoff.harness.check.trace_json.calling import SolutionFunction
from bakeoff.harness.check.trace_json.definition import ARGUMENTS, as_axis, keys_of, read_definition
from bakeoff.harness.check.trace_json.problem import ProblemFunction, TraceProblem
from bakeoff.harness.check.trace_json.solution import files_beside, read_solution
from bakeoff.harness.check.trace_json.workloads import read_workloads, within, workload_file
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.machine import Device
from bakeoff.harness.ops import BASELINE, MAX_ELEMENTS, REGISTRY, Case, expression, variant
from bakeoff.harness.ops.declaration import Input, reference
from bakeoff.harness.ops.registry import COMPILED

PathLike = str | os.PathLike[str]

# An op has at least one input, and a definition need not.
_PLACEHOLDER = "no_input"
# The problem of each op that has been read.
PROBLEMS: dict[str, TraceProblem] = {}


def trace_json(
    definition: PathLike,
    solutions: Mapping[str, PathLike] | Iterable[PathLike] = (),
    *,
    workload: PathLike | None = None,
    name: str | None = None,
    set: Mapping[str, Any] | None = None,
    max_elements: int | None = None,
    precision: str | None = None,
    compile: bool = False,
) -> str:
    """In a plugin: register a FlashInfer-Trace or SOL-ExecBench definition as an op, and its solutions as variants.

        bakeoff.trace_json("rmsnorm/definition.json", ["mine.json"], name="rmsnorm")

    Returns the op's name. Its sizes are the variable axes, and a case also has the keys `workload` and `data`.
    The options are those of `bakeoff check`.
    """
    read, device = read_definition(Path(definition).resolve()), Device.current
    if device is None:
        raise InvalidArgument("call bakeoff.trace_json in a plugin file, since it runs the reference on the worker")
    device.use_default_stream()
    file = workload_file(read, None if workload is None else Path(workload))
    problem = TraceProblem(read, within(read, read_workloads(read, file, set or {}), max_elements), device.torch)
    op = name or re.sub(r"[^\w.-]", "_", read.name)
    _declare(op, problem)
    PROBLEMS[op] = problem

    def is_laid_out(case: Case) -> bool:
        """Both formats promise contiguous inputs, unless the definition makes them itself."""
        if not problem.is_strided:
            return case.layout == "contiguous"
        keys, given = keys_of(read), dict(case.args)
        sizes: dict[str, Any] = {axis: given[keys[axis]] for axis in read.variables}
        layouts = problem.layouts(case.workload, sizes)
        return all(case.inputs[keys[name]].layout == layouts.get(name, "contiguous") for name in problem.tensors)

    def register(name: str, function: ProblemFunction, *files: PathLike, **options: Any) -> None:
        sources = [read.path, *filter(None, [file]), *files]
        variant(op, name=name, sources=sources, supports=is_laid_out, **options)(Bound(problem, function))

    def add_solution(own: str, path: PathLike) -> None:
        solution = read_solution(Path(path))
        files = files_beside(Path(path), solution)
        register(own, SolutionFunction(problem, solution), path, *files, precision=precision)

    register(BASELINE, problem.as_function())
    ADD_SOLUTION[op] = add_solution
    listed = [solutions] if isinstance(solutions, str | os.PathLike) else solutions
    for own, path in (listed if isinstance(listed, Mapping) else {Path(one).stem: one for one in listed}).items():
        add_solution(own, path)
    if compile:
        register(COMPILED, problem.as_function(torch.compile(problem.reference, dynamic=False)))
    return op


def _declare(op: str, problem: TraceProblem) -> None:
    definition, workloads, keys = problem.definition, problem.workloads, keys_of(problem.definition)
    forms = {name: definition.inputs[name] for name in problem.tensors}
    for name in problem.halved:
        *leading, last = forms[name].axes or ()
        forms[name] = forms[name]._replace(axes=(*leading, f"({last})//2"))
    inputs = {
        keys[name]: Input(
            " ".join(as_axis(axis, keys) for axis in form.axes or ()),
            dtype=form.dtype,
            inplace=name in problem.written,
            make=_Drawn(problem, name),
        )
        for name, form in forms.items()
    } or {_PLACEHOLDER: Input("", make=_Drawn(problem, _PLACEHOLDER))}
    # The formats do not enforce constraints, so one that a workload breaks cannot be meant as it is written.
    where = [
        as_axis(text, keys)
        for text in definition.constraints
        if all(expression(text).evaluate(one.sizes) for one in workloads.values())
    ]
    # Tensors from files fix the sizes.
    for number, one in workloads.items():
        where += (f"workload != {number} or {keys[axis]} == {size}" for axis, size in one.sizes.items() if one.files)
    sizes = {
        keys[axis]: range(min(1, *(one.sizes[axis] for one in workloads.values())), MAX_ELEMENTS + 1)
        for axis in definition.variables
    }
    dtypes = [form.dtype for form in (forms or definition.outputs).values()]
    main = next((dtype for dtype in dtypes if dtype.is_floating_point), dtypes[0])
    args = {"workload": list(workloads), "data": list(CHANGES)}
    declare = reference(inputs=inputs, args=args, sizes=sizes, where=where, dtypes=[main], name=op)
    declare(Bound(problem, problem.as_function()))
    del REGISTRY.variants[op, BASELINE]


class Bound:
    """A function of the problem, with the parameters of the op: its tensors, and then its keys by name."""

    def __init__(self, problem: TraceProblem, function: ProblemFunction) -> None:
        keys, self.function = keys_of(problem.definition), function
        self._axes = {axis: keys[axis] for axis in problem.definition.variables}
        names = [keys[name] for name in problem.tensors] or [_PLACEHOLDER]
        tensors = (inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names)
        named = (inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in [*self._axes.values(), *ARGUMENTS])
        self.__signature__ = inspect.Signature([*tensors, *named])

    def __call__(self, /, *tensors: Tensor, workload: int, data: str, **sizes: int) -> list[Any]:
        return self.function(tensors, workload, {axis: sizes[key] for axis, key in self._axes.items()})


@dataclass(frozen=True)
class _Drawn:
    problem: TraceProblem
    name: str

    def __call__(self, case: Case, workload: int, data: str) -> Tensor:
        keys, given = keys_of(self.problem.definition), dict(case.args)
        sizes: dict[str, Any] = {axis: given[keys[axis]] for axis in self.problem.definition.variables}
        return self.problem.drawn(workload, sizes, case.seed, data).get(self.name, torch.zeros(())).clone()
