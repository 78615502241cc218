"""The format of a table: JSON, with a format version. docs/reference/tables.md describes it."""

import dataclasses
import json
import keyword
from os import PathLike
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, located, read_text, write_whole
from bakeoff.harness.common.outputs import checksum
from bakeoff.harness.dispatch.tables.table import Table
from bakeoff.harness.dispatch.tables.tree import MODES, MOST_DEPTH, Entry, Leaf, Node, Split, Tree
from bakeoff.harness.dispatch.tables.unrecorded import within_its_evidence
from bakeoff.harness.ops import BASELINE, Concessions, Signature, expression
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.ops.signature import is_free_name

# Version 2 adds ops from references, 3 open-ended leaves, 4 one form of signature for all ops, and 5 limits that keep
# a variant to the calls that it was checked on.
FORMAT, FORMAT_VERSION = "bakeoff table", 5
_MOST_BYTES, _MOST_ELEMENTS = 2**26, 2**62

TableLike = Table | str | PathLike[str]


def as_table(table: TableLike) -> Table:
    """For an argument that takes either a table or the path of its file."""
    return table if isinstance(table, Table) else load_table(table)


def load_table(path: str | PathLike[str]) -> Table:
    """Read a table that `bakeoff fit` or `bakeoff tune` has written.

    table = bakeoff.load_table("table.json")
    """
    path = Path(path)
    with located(path):
        if path.is_file() and path.stat().st_size > _MOST_BYTES:
            raise InvalidArgument(f"is not a dispatch table: it is larger than {_MOST_BYTES >> 20} MB")
        try:
            data = json.loads(read_text(path))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InvalidArgument(f"is damaged, or not a dispatch table: {error}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise InvalidArgument("is not a bakeoff dispatch table")
        try:
            if data["version"] > FORMAT_VERSION:
                raise InvalidArgument(
                    f"has format version {data['version']}, and this bakeoff reads up to {FORMAT_VERSION}; upgrade it"
                )
            trees = list(map(_tree, data["trees"]))
            trees = trees if data["version"] >= 5 else list(map(within_its_evidence, trees))
        except InvalidArgument:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InvalidArgument(f"is damaged: {error!r}") from None
        if not trees:
            raise InvalidArgument("holds no rules")
    return Table(trees, str(path))


def require_room_for_table(path: Path) -> None:
    """A sound table may be replaced, unless it has been edited. A damaged or newer one is left as it is."""
    if path.is_dir():
        raise InvalidArgument(f"{path}: is a folder; name a file")
    if not (path.is_file() and path.stat().st_size):
        return
    try:
        table = load_table(path)
    except InvalidArgument as error:
        raise InvalidArgument(f"{error}; it is left as it is, so give another name") from None
    data = json.loads(read_text(path))
    stored = data.pop("checksum", None)
    # A table from before checksums has at least the figures of its fit.
    if not (all(tree.quality for tree in table.trees) if stored is None else stored == _checksum(data)):
        raise InvalidArgument(f"{path}: has been edited, and is left as it is; delete it, or give another name")


def _checksum(data: dict[str, Any]) -> str:
    """Of the values alone, which a tool that formats JSON keeps: 1.0 may become 1, and the keys may move."""
    return checksum(json.dumps(json.loads(json.dumps(data), parse_int=float), sort_keys=True))


def save_table(table: Table, path: str | PathLike[str]) -> None:
    """Write a table as JSON. It replaces an earlier table that has not been edited, but no other file.

    bakeoff.save_table(table, "table.json")
    """
    path = Path(path)
    require_room_for_table(path)
    data = {"format": FORMAT, "version": FORMAT_VERSION, "trees": list(map(_tree_data, table.trees))}
    write_whole(path, json.dumps(data | {"checksum": _checksum(data)}, indent=1, allow_nan=False) + "\n")


def _tree_data(tree: Tree) -> dict[str, Any]:
    def node_data(node: Node) -> dict[str, Any]:
        if isinstance(node, Leaf):
            return {"use": node.variant, "cases": node.cases} | (
                {"carries_on": node.open_sizes} if node.open_sizes else {}
            )
        return {"if": node.condition, "then": node_data(node.yes), "else": node_data(node.no)}

    variants = {
        name: {"source_hash": code, "limits": limits} | {key: value for key, value in vars(asked).items() if value}
        for name, (code, limits, asked) in tree.variants.items()
    }
    fields = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    fields["understudies"] = fields.pop("backups")
    return fields | {"op": tree.op.to_data(), "variants": variants, "root": node_data(tree.root)}


def _signature(data: dict[str, Any]) -> Signature:
    """Read an op's signature, and validate it, since its names and expressions go into generated code."""
    op = Signature.from_data(data)
    _typed(op.name, str)
    for size in op.sizes:
        for value in (size.least, size.most, *(size.values if isinstance(size.values, tuple) else ())):
            _typed(value, int)
    for arg in op.args:
        for choice in (arg.default, *arg.choices):
            _typed(choice, int | float | str)
    scalars = {*op.size_names, *(arg.name for arg in op.args), "dtype"}
    for text in (*op.conditions, *(axis for spec in op.inputs for axis in spec.factors)):
        if not expression(text).names <= scalars:
            raise InvalidArgument(f"is damaged: {text!r} names something that {op.name} lacks")
    facts = call_facts(op)
    names = [*(one.name for one in facts.parameters), *(name for name in facts.definitions if name != "dim")]
    for name in (*names, *scalars):
        is_unusable = not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_")
        if is_unusable or names.count(name) > 1 or (name in scalars - {"dtype"} and not is_free_name(name)):
            raise InvalidArgument(f"{name!r} cannot be a name in the rules of {op.name}")
    return op


def _tree(data: dict[str, Any]) -> Tree:
    op = _signature(data["op"])
    facts = call_facts(op)
    variants = {
        name: Entry(
            _typed(entry["source_hash"], str),
            facts.checked(entry["limits"]),
            Concessions.parse(entry.get("precision"), entry.get("overwrites", ())),
        )
        for name, entry in data["variants"].items()
    }

    def listed(name: str) -> str:
        if name != BASELINE and name not in variants:
            raise InvalidArgument(f"is damaged: it picks {name!r}, which is not among its variants")
        return name

    def node(found: dict[str, Any], depth: int) -> Node:
        if "use" in found:
            sizes = tuple(facts.checked(size) for size in _typed(found.get("carries_on", []), list))
            return Leaf(listed(found["use"]), _typed(found.get("cases", 0), int), sizes)
        if depth == MOST_DEPTH:
            raise InvalidArgument(f"has a tree that is more than {MOST_DEPTH} deep")
        return Split(facts.checked(found["if"]), node(found["then"], depth + 1), node(found["else"], depth + 1))

    environment = data["environment"]
    for key, kind in {"device": str, "hardware": str, "timer": str, "threads": int}.items():
        _typed(environment[key], kind)
    if data["mode"] not in MODES:
        raise ValueError(f"mode {data['mode']}")
    return Tree(
        op,
        environment,
        data["mode"],
        variants,
        listed(data["fallback"]),
        tuple(map(listed, data["understudies"])),
        facts.checked(data["measured"]),
        node(data["root"], 0),
        _typed(data["quality"], dict),
        min(max(_typed(data.get("routed_from", 0), int), 0), _MOST_ELEMENTS),
    )


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {getattr(kind, '__name__', kind)}")
    return value
