"""What `fit` says of a table."""

from collections.abc import Iterator, Mapping
from typing import Any

from bakeoff.harness.common import Style, TextTable
from bakeoff.harness.dispatch.tables import Table, Tree
from bakeoff.harness.ops import BASELINE

# A held-out regret this much above the fitted one shows that the rules follow the cases, and not the variants.
_OVERFITTED = 1.1


def summary(table: Table) -> str:
    style, parts = Style(), []
    for tree in table.trees:
        rules = [
            [leaf.variant, str(leaf.cases), "throughout that range" if condition == "True" else condition]
            for condition, leaf in tree.rules()
        ]
        heading = f"{tree.title}: {len(rules)} {'leaves' if rules[1:] else 'leaf'}, {tree.environment['timer']} timer"
        reach = f"Calls get {tree.fallback} outside the measured range, which is {tree.measured}."
        lines = [heading, *quality_lines(tree), reach, *open_ended_lines(tree), *_narrowed(tree)]
        parts.append("\n".join(map(style.text, lines)))
        parts.append(style.table(TextTable(["variant", "cases", "when"], rules, {0, 2})))
    return "\n\n".join(parts) + "\n"


def _narrowed(tree: Tree) -> Iterator[str]:
    for name, condition in tree.quality.get("checked", {}).items():
        yield f"{name} gets only calls like those that it was checked on: {condition}."


def open_ended_lines(tree: Tree) -> Iterator[str]:
    for condition, leaf in tree.rules():
        if leaf.open_sizes:
            where = "" if condition == "True" else f" where {condition}"
            yield f"{leaf.variant} clearly wins{where}, and carries on to larger {', '.join(leaf.open_sizes)}."


def quality_lines(tree: Tree) -> Iterator[str]:
    quality = tree.quality
    held_out, fitted = quality.get("held_out"), quality.get("fitted")
    if fitted and not held_out:
        yield "There are too few shapes to hold any out."
    for kind, found in (("held-out", held_out), ("fitted", fitted)):
        if found:
            yield f"{regret_text(kind, found)} ({found['worst_case']})."
    if held_out and fitted and held_out["regret_geomean"] > _OVERFITTED * fitted["regret_geomean"]:
        yield "There were too few cases: the rules do much better on those that they were fitted to. Measure more."
    yield from _speed_ups(held_out or fitted or {})
    if tree.routed_from > 1 and tree.op.dim:  # a call of a function that an op replaces is routed at any size
        yield f"Routing leaves a call of fewer than {tree.routed_from:,} elements to torch, since it would not gain."
    yield from filter(None, [quality.get("missing"), quality.get("noise")])
    if quality.get("never_needed"):
        yield f"Never needed: {', '.join(quality['never_needed'])}."
    for name, concessions in tree.concessions.items():
        yield f"It may pick {name}, which {concessions}."


def regret_text(kind: str, found: Mapping[str, Any]) -> str:
    return (
        f"Regret on {found['cases']:,} {kind} cases: geomean {found['regret_geomean']:.3f}, "
        f"95th percentile {found['regret_95']:.2f}, worst {found['regret_worst']:.2f}"
    )


def _speed_ups(found: Mapping[str, Any]) -> Iterator[str]:
    rivals = {"over_baseline": BASELINE, "over_best_single": f"the best single variant, {found.get('best_single')}"}
    if gains := [f"{found[key]:.2f}x over {rival}" for key, rival in rivals.items() if found.get(key)]:
        yield f"Speed-up: {', '.join(gains)}."
