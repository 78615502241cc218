"""Whether a tree was fitted on this hardware and to this code."""

import importlib
import warnings
from pathlib import Path

import torch

from bakeoff.harness.core import BASELINE, REGISTRY
from bakeoff.harness.core.errors import StaleTable
from bakeoff.harness.core.hardware import hardware_of
from bakeoff.harness.core.plugins import BUILT_IN, load_plugins
from bakeoff.harness.machine.environment import hardware_name
from bakeoff.harness.tables.tree import Tree


def hardware_here(device: torch.device) -> str:
    return hardware_of({"device": device.type, "hardware": hardware_name(device), "threads": torch.get_num_threads()})


def misfits(tree: Tree, hardware: str | None) -> list[str]:
    """Only the variants that this process has registered can be compared with the tree's."""
    importlib.import_module(BUILT_IN)
    if any((tree.op.name, name) not in REGISTRY.variants for name in tree.names):
        load_plugins()  # which reads the metadata of every installed package
    fitted_on, problems = hardware_of(tree.environment), []
    if hardware not in (None, fitted_on):
        problems.append(f"was fitted on {fitted_on}, and this is {hardware}")
    here = (REGISTRY.variants.get((tree.op.name, name)) for name in tree.names if name != BASELINE)
    if changed := [v.name for v in here if v and not v.has_hash(tree.variants[v.name].source_hash)]:
        problems.append(f"was fitted before a change to {', '.join(changed)}")
    return problems


def warn(source: str, op: str, problems: list[str]) -> None:
    if problems:
        spec = f"{op.replace('_', '-')}-random" if Path(source).parent.name == "tables" else "SPEC"
        warnings.warn(
            f"{source}, for {op}, {', and '.join(problems)}. To refit, run `bakeoff tune {spec} --budget 300 "
            "--out table.json`, and use that file or name it in BAKEOFF_TABLE.",
            StaleTable,
            stacklevel=2,
        )
