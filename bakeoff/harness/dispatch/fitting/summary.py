"""What `fit` says of a table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from bakeoff.harness.common import Style, TextTable, counted
from bakeoff.harness.common.text import terminal_width
from bakeoff.harness.dispatch.tables import Table, Tree
from bakeoff.harness.ops import BASELINE

# A held-out regret this much above the fitted one shows that the rules follow the cases, and not the variants.
_OVERFITTED = 1.1
_LONGEST_RULE = 80


def summary(table: Table) -> str:
    """Every rule, and all that is known of them."""
    style, parts = Style(), []
    for tree in table.trees:
        rules = [[leaf.variant, str(leaf.cases), _when(condition)] for condition, leaf in tree.rules()]
        reach = f"Calls get {tree.fallback} outside the measured range, which is {tree.measured}."
        lines = [_heading(tree), *quality_lines(tree), reach, *open_ended_lines(tree), *_narrowed(tree)]
        parts.append("\n".join(map(style.text, lines)))
        parts.append(style.table(TextTable(["variant", "cases", "when"], rules, {0, 2})))
    return "\n\n".join(parts) + "\n"


def overview(table: Table, details: str) -> str:
    """What each tree gains, and what it picks. `details` is the command that shows the rest."""
    style, parts = Style(width=terminal_width()), []
    for tree in table.trees:
        parts += ["\n".join(map(style.paragraph, [_heading(tree), *main_lines(tree)])), style.table(picks(tree))]
    last = style.text(f"For every rule and limit: {details}")
    return "\n\n".join([*parts, f"A call unlike those that were checked gets the fallback.\n{last}"]) + "\n"


def picks(tree: Tree) -> TextTable:
    """A row for each variant, with its rule if that is short."""
    rules = defaultdict(list)
    for condition, leaf in sorted(tree.rules(), key=lambda rule: -rule[1].cases):
        rules[leaf.variant].append((_when(condition), leaf.cases))
    rows = []
    for name, own in rules.items():
        when = "; or ".join(condition for condition, _ in own)
        short = when if len(when) <= _LONGEST_RULE else counted(len(own), "rule") if own[1:] else "1 long rule"
        rows.append([name, str(sum(cases for _, cases in own)), short])
    return TextTable(["variant", "cases", "when"], rows, {0, 2})


def _heading(tree: Tree) -> str:
    leaves = len(list(tree.rules()))
    return f"{tree.title}: {leaves} {'leaves' if leaves > 1 else 'leaf'}, {tree.environment['timer']} timer"


def _when(condition: str) -> str:
    return "throughout the measured range" if condition == "True" else condition


def _narrowed(tree: Tree) -> Iterator[str]:
    for name, condition in tree.quality.get("checked", {}).items():
        yield f"{name} gets only calls like those that it was checked on: {condition}."


def open_ended_lines(tree: Tree) -> Iterator[str]:
    for condition, leaf in tree.rules():
        if leaf.open_sizes:
            where = "" if condition == "True" else f" where {condition}"
            yield f"{leaf.variant} clearly wins{where}, and carries on to larger {', '.join(leaf.open_sizes)}."


def main_lines(tree: Tree) -> Iterator[str]:
    """The figures that judge a tree best, and whatever a user must act on."""
    held_out, fitted = tree.quality.get("held_out"), tree.quality.get("fitted")
    yield from _speed_ups(held_out or fitted or {})
    if found := held_out or fitted:
        yield f"{regret_text('held-out' if held_out else 'fitted', found)}."
    yield from _cautions(tree)


def quality_lines(tree: Tree) -> Iterator[str]:
    quality = tree.quality
    held_out, fitted = quality.get("held_out"), quality.get("fitted")
    yield from _speed_ups(held_out or fitted or {})
    for kind, found in (("held-out", held_out), ("fitted", fitted)):
        if found:
            yield f"{regret_text(kind, found)} ({found['worst_case']})."
    yield from _cautions(tree)
    if quality.get("missing_cases"):
        yield f"Among the unmeasured cases: {'; '.join(quality['missing_cases'])}."
    if tree.routed_from > 1 and tree.op.dim:  # a call of a function that an op replaces is routed at any size
        yield f"Routing leaves calls of fewer than {tree.routed_from:,} elements to torch, since too many would lose."
    if quality.get("never_needed"):
        yield f"Never needed: {', '.join(quality['never_needed'])}."


def _cautions(tree: Tree) -> Iterator[str]:
    held_out, fitted = tree.quality.get("held_out"), tree.quality.get("fitted")
    if fitted and not held_out:
        yield "There are too few shapes to hold any out."
    if held_out and fitted and held_out["regret_geomean"] > _OVERFITTED * fitted["regret_geomean"]:
        yield "There were too few cases: the rules do much better on those that they were fitted to. Measure more."
    yield from filter(None, [tree.quality.get("missing"), tree.quality.get("noise")])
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
