"""A table's rules for people: Markdown for a pull request, and CSV for a spreadsheet."""

import csv
import io
from collections.abc import Iterator, Sequence

from bakeoff.harness.common import Style, TextTable
from bakeoff.harness.common.text import spreadsheet_text
from bakeoff.harness.dispatch.fitting.summary import open_ended_lines, quality_lines
from bakeoff.harness.dispatch.tables import MODES, Tree
from bakeoff.harness.dispatch.tables.program import MARK
from bakeoff.harness.ops import BASELINE, NO_CONCESSIONS
from bakeoff.harness.ops.rules.conditions import all_of, negated

CSV_COLUMNS = ("op", "hardware", "timer", "mode", "when", "variant", "cases", "limits", "past_limits", "source_hash")
_CONCESSIONS = ("precision", "overwrites")


def markdown(trees: Sequence[Tree]) -> str:
    return "\n\n".join([f"<!-- {MARK} -->", *(part for tree in trees for part in _section(tree))]) + "\n"


def _section(tree: Tree) -> Iterator[str]:
    style = Style(markdown=True)
    yield style.heading(tree.title)
    yield style.text(" ".join([f"By the {tree.environment['timer']} timer.", *quality_lines(tree)]))
    yield style.text(f"A call gets {BASELINE} unless, as the op declares, {tree.facts.declared}.")
    yield style.text("So does one under autocast, or one that needs a gradient which the op does not declare.")
    yield style.text(f"The rules hold where {tree.measured}. Any other call gets {tree.fallback}.")
    yield from map(style.text, open_ended_lines(tree))
    rules = [[_when(condition), leaf.variant, str(leaf.cases)] for condition, leaf in tree.rules()]
    yield style.table(TextTable(["when", "variant", "cases"], rules, left={0, 1}))
    yield style.text(f"A call past the limits of its variant gets the first of these that takes it: {_chain(tree)}.")
    entries = [[n, _when(tree.limits(n)), tree.variants[n].source_hash] for n in tree.names if n in tree.variants]
    yield style.table(TextTable(["variant", "takes a call", "source"], entries, left={0, 1, 2}))


def csv_text(trees: Sequence[Tree]) -> str:
    """In each tree's rows, the first whose `when` holds applies. Last columns give the concessions, if any."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    asked = [one for tree in trees for one in tree.concessions.values()]
    extra = [column for column in _CONCESSIONS if any(getattr(one, column) for one in asked)]
    writer.writerow([*CSV_COLUMNS, *extra])
    for tree in trees:
        leading = [tree.op.name, tree.environment["hardware"], tree.environment["timer"], tree.mode]
        rules = [(condition, leaf.variant, leaf.cases) for condition, leaf in tree.rules()]
        undeclared = (negated(tree.facts.declared), BASELINE, 0)
        larger = [
            (all_of(tree.range_without(leaf.open_sizes), path, tree.limits(leaf.variant)), leaf.variant, 0)
            for path, leaf in tree.rules()
            if leaf.open_sizes
        ]
        for condition, name, cases in [undeclared, *larger, (negated(tree.measured), tree.fallback, 0), *rules]:
            limits, code = tree.limits(name), tree.variants[name].source_hash if name in tree.variants else ""
            past = "" if limits == "True" else BASELINE if name == tree.fallback else _chain(tree)
            cells = [*leading, _when(condition), name, cases, _when(limits), past, code]
            own = tree.concessions.get(name, NO_CONCESSIONS)
            concessions = {"precision": own.precision or "", "overwrites": " ".join(own.overwrites)}
            writer.writerow(map(spreadsheet_text, [*cells, *map(concessions.get, extra)]))
    return text.getvalue()


def holds_only_rules(text: str) -> bool:
    """Whether it is CSV with our columns and no others, in which every row is a rule."""
    try:
        header, *rows = filter(None, csv.reader(io.StringIO(text)))
    except csv.Error:
        return False
    if tuple(column for column in header if column not in _CONCESSIONS) != CSV_COLUMNS:
        return False
    return all(len(row) == len(header) and row[header.index("mode")] in MODES for row in rows)


def _when(condition: str) -> str:
    return "always" if condition == "True" else condition


def _chain(tree: Tree) -> str:
    return "; ".join(dict.fromkeys([*tree.backups, tree.fallback, BASELINE]))
