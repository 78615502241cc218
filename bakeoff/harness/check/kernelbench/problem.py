"""A problem at one set of sizes."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bakeoff.harness.check.kernelbench.source import Source, blaming
from bakeoff.harness.common import InvalidArgument, unknown
from bakeoff.harness.common.generators import own_generators, seed_all
from bakeoff.harness.common.internals import tree_map_only

# KernelBench's own, under which a solution that builds its layers in the same order gets the same weights.
SEED = 42


class KernelBenchProblem:
    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path, self.settings = path, settings
        with blaming(path):
            self.source = Source(path)
            for name in settings.keys() - set(self.source.names):
                raise unknown(f"global of {path.name}", name, self.source.names)
            self.globals = self.source.run(settings)
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not callable(self.globals.get(name)):
                raise InvalidArgument(f"{path}: is not a KernelBench problem, since it defines no {name}")

    def inputs(self) -> list[Any]:
        return list(self.globals["get_inputs"]())

    def model(self, device: torch.device, kind: Any = None, watch: Callable[..., nn.Module] = call) -> nn.Module:
        """A newly initialised `Model`, or solution of class `kind`. `watch` gets the function that constructs it."""
        with own_generators(device, SEED), torch.no_grad():
            arguments = tree_map_only(Tensor, lambda x: x.to(device), self.globals["get_init_inputs"]())
            seed_all(SEED, device)
            return watch(partial(kind or self.globals["Model"], *arguments)).to(device)

    def solution_class(self, path: Path) -> Any:
        """A solution sees the problem's globals, as under KernelBench. It gets its own copy of them."""
        found = Source(path).run(self.settings, self.source.run(self.settings))
        if "ModelNew" not in found:
            raise NameError(f"{path.name} defines no ModelNew")
        return found["ModelNew"]
