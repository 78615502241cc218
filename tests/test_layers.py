"""Imports run one way. docs/architecture.md describes the layers."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From low to high. Parts that share a line may not import each other.
LAYERS = """
    harness.common simd
    harness.launch harness.ops
    harness.measure
    harness.workers
    harness.runs
    harness.dispatch
    harness.report
    harness.fuzz
    harness.gate
    harness.check
    harness.api
    variants
    dropin
    cli
    __main__
"""
HEIGHTS = {part: height for height, line in enumerate(LAYERS.splitlines()) for part in line.split()}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "bakeoff").rglob("*.py"))
}


def imports_of(module):
    """Those inside functions and those for type checkers too. A name from a package is a module if one has it."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else None
            home = ".".join(filter(None, [base, node.module]))
            yield from (name if (name := f"{home}.{alias.name}") in FILES else home for alias in node.names)


# The top package is the public face of all the layers, and loads its names on first use.
IMPORTS = {module: set(imports_of(module)) for module in FILES if module not in ("bakeoff", "bakeoff.harness")}


def part_of(module):
    names = module.split(".")[1:]
    return ".".join(names[: 2 if names[0] == "harness" else 1])


def own_imports(module):
    return IMPORTS[module] & IMPORTS.keys()


def test_every_part_has_a_layer():
    assert set(map(part_of, IMPORTS)) == set(HEIGHTS)


def test_a_part_imports_only_from_below():
    upward = [
        f"{module} imports {other}"
        for module in IMPORTS
        for other in own_imports(module)
        if part_of(other) != part_of(module) and HEIGHTS[part_of(other)] >= HEIGHTS[part_of(module)]
    ]
    assert not upward


def test_no_modules_import_each_other():
    graphlib.TopologicalSorter({module: own_imports(module) for module in IMPORTS}).prepare()


def test_variants_use_only_what_a_plugin_has():
    used = {part_of(other) for module in IMPORTS if part_of(module) == "variants" for other in own_imports(module)}
    assert used == {"variants", "simd"}


def test_a_table_needs_no_library_for_analysis():
    reached = {module for module in IMPORTS if module.startswith("bakeoff.harness.dispatch.tables")}
    assert reached
    while more := set().union(*map(own_imports, reached)) - reached:
        reached |= more
    libraries = {name.partition(".")[0] for module in reached for name in IMPORTS[module]}
    assert libraries.isdisjoint({"pandas", "scipy", "rich", "matplotlib"})
