"""Picks the trees to export, and the writer for the format."""

from bakeoff.harness.common import InvalidArgument, OutputKind, hardware_of
from bakeoff.harness.dispatch.export import FORMATS, cpp, rules
from bakeoff.harness.dispatch.tables import Table, python_source
from bakeoff.harness.dispatch.tables.program import functions

EXPORT = OutputKind("an export", rules.holds_only_rules)


def export(
    table: Table, format: str, *, op: str | None = None, hardware: str | None = None, namespace: str = "bakeoff"
) -> str:
    """The table as "python", "cpp", "markdown" or "csv".

        header = bakeoff.export(table, "cpp", op="topk")

    op:        only the rules of this op
    hardware:  only those for hardware with this in its name
    namespace: of the C++ header
    """
    if format not in FORMATS:
        raise InvalidArgument(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    trees = [tree for tree in table.trees if op is None or tree.op == table.signature(op)]
    kinds = sorted({hardware_of(tree.environment) for tree in trees})
    trees = [tree for tree in trees if (hardware or "").lower() in hardware_of(tree.environment).lower()]
    if not trees:
        raise InvalidArgument(f"{table.source} has no rules for {hardware!r}; it has {', '.join(kinds)}")
    if format == "csv":
        return rules.csv_text(trees)
    if format == "markdown":
        return EXPORT.sealed(rules.markdown(trees), "<!--")
    if format == "python":
        return EXPORT.sealed(python_source.module(functions(trees)), "#")
    return EXPORT.sealed(cpp.header(functions(trees), namespace), "//")
