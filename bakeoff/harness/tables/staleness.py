"""Whether a tree was fitted on this hardware and to this code."""

import warnings
from pathlib import Path

import torch

from bakeoff.harness.core import BASELINE, REGISTRY
from bakeoff.harness.core.errors import StaleTable
from bakeoff.harness.core.hardware import hardware_of
from bakeoff.harness.core.plugins import load_plugins
from bakeoff.harness.tables.table import Table
from bakeoff.harness.tables.tree import EAGER, GRAPH, Tree
from bakeoff.harness.machine.environment import hardware_name


def hardware_here(device: torch.device) -> str:
    return hardware_of({"device": device.type, "hardware": hardware_name(device), "threads": torch.get_num_threads()})


def checked_tree(table: Table, op: str, device: torch.device, graph: bool) -> Tree | None:
    """The tree for these calls, with a warning if it does not fit. A table's only mode serves both."""
    where = (None, None) if device.type == "meta" else (device.type, hardware_here(device))
    wanted, other = (GRAPH, EAGER) if graph else (EAGER, GRAPH)
    tree = table.find(op, wanted, *where) or table.find(op, other, *where)
    problems = [f"has no rules for {where[1]}"] if tree is None else misfits(tree, where[1])
    warn(table, op, problems)
    return tree


def misfits(tree: Tree, hardware: str | None) -> list[str]:
    """Only the variants that this process has registered can be compared with the tree's."""
    load_plugins()
    fitted_on, problems = hardware_of(tree.environment), []
    if hardware not in (None, fitted_on):
        problems.append(f"was fitted on {fitted_on}, and this is {hardware}")
    here = (REGISTRY.variants.get((tree.op.name, name)) for name in tree.names if name != BASELINE)
    if changed := [v.name for v in here if v and v.source_hash != tree.variants[v.name].source_hash]:
        problems.append(f"was fitted before a change to {', '.join(changed)}")
    return problems


def warn(table: Table, op: str, problems: list[str]) -> None:
    if problems:
        spec = f"{op.replace('_', '-')}-random" if Path(table.source).parent.name == "tables" else "SPEC"
        warnings.warn(
            f"{table.source}, for {op}, {', and '.join(problems)}. To refit, run `bakeoff tune {spec} --budget 300 "
            "--out table.json`, and use that file or name it in BAKEOFF_TABLE.",
            StaleTable,
            stacklevel=2,
        )
