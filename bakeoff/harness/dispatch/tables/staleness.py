"""Whether a tree was fitted on this hardware and to this code."""

import importlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from bakeoff.harness.common import PACKAGE, StaleTable, architecture_of, cached_file, hardware_of, warn
from bakeoff.harness.common.hashing import source_hash
from bakeoff.harness.common.hashing.source_hash import LAUNCH, digest
from bakeoff.harness.common.machine.environment import hardware_name
from bakeoff.harness.dispatch.tables.tree import Tree
from bakeoff.harness.ops import BASELINE, REGISTRY
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.ops.variants import BUILT_IN


def hardware_here(device: torch.device) -> str:
    return hardware_of({"device": device.type, "hardware": hardware_name(device), "threads": torch.get_num_threads()})


def misfits(tree: Tree, hardware: str | None) -> list[str]:
    """Only the variants that this process has registered can be compared with the tree's."""
    importlib.import_module(BUILT_IN)
    if any((tree.op.name, name) not in REGISTRY.variants for name in tree.names):
        load_plugins()  # which reads the metadata of every installed package
    fitted_on, problems = hardware_of(tree.environment), []
    if hardware is not None and architecture_of(hardware) != architecture_of(fitted_on):
        problems.append(f"was fitted on {fitted_on}, and this is {hardware}")
    if names := changed(tree):
        problems.append(f"was fitted before a change to {', '.join(names)}")
    return problems


def changed(tree: Tree) -> list[str]:
    """Hashing our own variants parses dozens of files, so the answer is cached for as long as their bytes stay."""
    here = (REGISTRY.variants.get((tree.op.name, name)) for name in tree.names if name != BASELINE)
    stored = {variant: tree.variants[variant.name].source_hash for variant in here if variant}

    def by_hashing() -> list[str]:
        return [variant.name for variant, code in stored.items() if not variant.has_hash(code)]

    if stored and all(variant.is_built_in for variant in stored):
        recipe = [_package_digest(), tree.op.name, {variant.name: code for variant, code in stored.items()}]
        with suppress(OSError):
            path = cached_file("changed", ".json", recipe, lambda target: target.write_text(json.dumps(by_hashing())))
            return json.loads(path.read_text())
    return by_hashing()


@cache
def _package_digest() -> str:
    folders = (PACKAGE / "variants", PACKAGE / "simd", LAUNCH, Path(source_hash.__file__).parent)
    paths = (path for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc")
    return digest(b"".join(path.read_bytes() for path in sorted(paths) if path.is_file()))


def warn_of(source: str, op: str, problems: list[str]) -> None:
    if problems:
        is_shipped = Path(source).is_relative_to(PACKAGE)
        command = (
            f"bakeoff tune {op.replace('_', '-') + '-random' if is_shipped else 'SPEC'} --budget 300 --out table.json"
        )
        advice = f"To refit, run `{command}`, and use that file or name it in BAKEOFF_TABLE."
        warn(StaleTable(f"{source}, for {op}, {', and '.join(problems)}. {advice}"))
