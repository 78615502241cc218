"""Registers a problem and its solutions."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from bakeoff.harness.check.kernelbench.inputs import CHANGES
from bakeoff.harness.check.kernelbench.models import AMPLIFIED, INITIAL, RANDOM, Compiled, Models, Solution
from bakeoff.harness.check.kernelbench.problem import KernelBenchProblem
from bakeoff.harness.check.kernelbench.scaling import scaled_down
from bakeoff.harness.common import DType, InvalidArgument
from bakeoff.harness.common.machine import Device
from bakeoff.harness.ops import BASELINE, REGISTRY, Case, variant
from bakeoff.harness.ops.declaration import Input, reference
from bakeoff.harness.ops.registry import COMPILED

PathLike = str | os.PathLike[str]

# The models of each op that has been read.
MODELS: dict[str, Models] = {}
# For each op of any format, what registers a solution under a name.
ADD_SOLUTION: dict[str, Callable[[str, PathLike], None]] = {}


def kernelbench(
    problem: PathLike,
    solutions: Mapping[str, PathLike] | Iterable[PathLike] = (),
    *,
    name: str | None = None,
    set: Mapping[str, Any] | None = None,
    max_elements: int | None = None,
    precision: str | None = None,
    compile: bool = False,
    dropout: bool = False,
) -> str:
    """In a plugin: register a KernelBench problem as an op, and its solutions as variants. Returns the op's name.

        bakeoff.kernelbench("19_ReLU.py", ["mine.py"], name="relu", set={"batch_size": 16})

    The op and the variants are named after their files. A case has the keys `weights` and `data`.
    The options are those of `bakeoff check`. A model with dropout is put into eval mode, unless `dropout` is given.
    """
    path, device = Path(problem).resolve(), Device.current
    if device is None:
        raise InvalidArgument(
            "call bakeoff.kernelbench in a plugin file, since it builds the model on the worker's device"
        )
    device.use_default_stream()
    listed = [solutions] if isinstance(solutions, str | os.PathLike) else solutions
    named = listed if isinstance(listed, Mapping) else {Path(file).stem: file for file in listed}
    settings = dict(set or {}) if max_elements is None else scaled_down(path, set or {}, max_elements)
    op, models = (
        name or re.sub(r"[^\w.-]", "_", path.stem),
        Models(KernelBenchProblem(path, settings), device.torch, dropout),
    )

    dtypes = [DType.parse(dtype) for _, dtype in models.forms]
    main = next((dtype for dtype in dtypes if dtype.is_floating_point), dtypes[0])
    inputs = {
        f"x{at}": Input(" ".join(map(str, shape)), dtype=dtype, inplace=is_written, make=_Drawn(models, at))
        for at, ((shape, _), dtype, is_written) in enumerate(zip(models.forms, dtypes, models.written, strict=True))
    }
    args = {"weights": [INITIAL, *[RANDOM, AMPLIFIED] * models.has_weights], "data": list(CHANGES)}
    reference(inputs=inputs, args=args, dtypes=[main], name=op)(models.reference)
    del REGISTRY.variants[op, BASELINE]
    MODELS[op] = models

    # KernelBench promises contiguous inputs.
    common: dict[str, Any] = {"supports": lambda case: case.layout == "contiguous"}

    def add_solution(own: str, file: PathLike) -> None:
        solution = Solution(models, Path(file).resolve())
        variant(op, name=own, sources=[path, file], precision=precision, **common)(solution)

    variant(op, name=BASELINE, sources=[path], **common)(models.reference)
    ADD_SOLUTION[op] = add_solution
    for own, file in named.items():
        add_solution(own, file)
    if compile:
        variant(op, name=COMPILED, sources=[path], **common)(Compiled(models, path))
    return op


@dataclass(frozen=True)
class _Drawn:
    models: Models
    at: int

    def __call__(self, case: Case, data: str) -> Tensor:
        return self.models.drawn(case.seed, data, self.at)
