"""The format of a table: JSON, with a format version. docs/dispatch.md describes it."""

import json
import re
from os import PathLike
from pathlib import Path
from typing import Any

from bakeoff.harness.core import BASELINE, InvalidArgument, Signature
from bakeoff.harness.core.errors import located
from bakeoff.harness.core.files import read_text, require_replaceable, write_whole
from bakeoff.harness.core.signature import require_free_name
from bakeoff.harness.rules.conditions import require_valid
from bakeoff.harness.tables.table import Table
from bakeoff.harness.tables.tree import MODES, MOST_DEPTH, Entry, Leaf, Node, Split, Tree

FORMAT, FORMAT_VERSION = "bakeoff table", 1
_MOST_BYTES = 2**26
_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"format":\s*"bakeoff table"')


def load_table(path: str | PathLike[str]) -> Table:
    """Read a table that `bakeoff fit` or `bakeoff tune` has written."""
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
        except InvalidArgument:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InvalidArgument(f"is damaged: {error!r}") from None
        if not trees:
            raise InvalidArgument("holds no rules")
    return Table(trees, str(path))


def require_room_for_table(path: Path) -> None:
    """A sound table may be replaced. A damaged or newer one is left as it is, like any other file."""
    require_replaceable(path, "a dispatch table", lambda head: bool(_START.match(head)))
    if path.is_file() and path.stat().st_size:
        load_table(path)


def save_table(table: Table, path: str | PathLike[str]) -> None:
    """It replaces an earlier table, but no other file."""
    path = Path(path)
    require_room_for_table(path)
    data = {"format": FORMAT, "version": FORMAT_VERSION, "trees": list(map(_tree_data, table.trees))}
    write_whole(path, json.dumps(data, indent=1, allow_nan=False) + "\n")


def _tree_data(tree: Tree) -> dict[str, Any]:
    def node_data(node: Node) -> dict[str, Any]:
        if isinstance(node, Leaf):
            return {"use": node.variant, "cases": node.cases}
        return {"if": node.condition, "then": node_data(node.yes), "else": node_data(node.no)}

    variants = {name: entry._asdict() for name, entry in tree.variants.items()}
    return vars(tree) | {"op": tree.op.to_data(), "variants": variants, "root": node_data(tree.root)}


def _tree(data: dict[str, Any]) -> Tree:
    op = Signature.from_data(data["op"])
    for arg in op.args:
        require_free_name(arg.name)
    variants = {
        name: Entry(_typed(entry["source_hash"], str), require_valid(entry["limits"], op))
        for name, entry in data["variants"].items()
    }

    def listed(name: str) -> str:
        if name != BASELINE and name not in variants:
            raise InvalidArgument(f"is damaged: it picks {name!r}, which is not among its variants")
        return name

    def node(found: dict[str, Any], depth: int) -> Node:
        if "use" in found:
            return Leaf(listed(found["use"]), _typed(found.get("cases", 0), int))
        if depth == MOST_DEPTH:
            raise InvalidArgument(f"has a tree that is more than {MOST_DEPTH} deep")
        return Split(require_valid(found["if"], op), node(found["then"], depth + 1), node(found["else"], depth + 1))

    environment = data["environment"]
    for key, kind in {"device": str, "hardware": str, "timer": str, "threads": int}.items():
        _typed(environment[key], kind)
    if data["mode"] not in MODES:
        raise ValueError(f"mode {data['mode']}")
    _typed(op.name, str)
    return Tree(
        op,
        environment,
        data["mode"],
        variants,
        listed(data["fallback"]),
        tuple(map(listed, data["understudies"])),
        require_valid(data["measured"], op),
        node(data["root"], 0),
        _typed(data["quality"], dict),
    )


def _typed(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value
