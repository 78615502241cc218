"""A gate's result as a terminal table, as Markdown for a pull request, or as JUnit XML."""

import math
import re
import statistics
from collections import Counter
from xml.etree import ElementTree

from bakeoff import __version__
from bakeoff.harness.common import OutputKind, Style, TextTable
from bakeoff.harness.common.text import change_text
from bakeoff.harness.gate.comparison import FAILING, UNSURE, Comparison, Verdict
from bakeoff.harness.gate.run import GateOutcome

_QUIET = (Verdict.SAME, Verdict.SKIPPED)
_NOTHING = "no case has a time on both sides, so nothing was compared"
_MARK = "bakeoff gate"
# GitHub drops the summary of a step if it is over 1 MiB.
_MOST_MARKDOWN_BYTES = 1_000_000
_ON_A_SCREEN = 20
GATE_OUTPUT = OutputKind("a gate's output")
_NOT_VERSIONS = ("hardware", "device", "cpu", "threads", "timer")


def render(result: GateOutcome, format: str, *, whole: bool = False) -> str:
    if format == "table":
        return _text(result, Style(), len(result.comparisons) if whole else min(len(result.comparisons), _ON_A_SCREEN))
    return GATE_OUTPUT.sealed(_junit(result) if format == "junit" else _markdown(result), "<!--")


def _markdown(result: GateOutcome) -> str:
    rows = len(result.comparisons)
    while len((text := _text(result, Style(markdown=True), rows)).encode()) > _MOST_MARKDOWN_BYTES and rows:
        rows = rows * 3 // 4
    return text


def _text(result: GateOutcome, style: Style, most_rows: int) -> str:
    """The failures come first, and so are the last to be left out."""
    word = "failed" if result.failed else "undecided" if result.undecided else "passed"
    ordered = sorted(result.comparisons, key=lambda c: (list(Verdict).index(c.verdict), -_or_zero(c.ratio[0])))
    parts = [
        style.heading(f"{_MARK} {word}: {result.title}"),
        style.text(f"{_tally(result)}. {result.conditions}."),
        *map(style.text, result.notes),
    ]
    ordered, left_out = ordered[:most_rows], len(ordered) - most_rows
    whole = "The JUnit XML has" if style.markdown else "--verbose shows"
    parts += [f"The last {left_out:,} rows are left out. {whole} them all."] * bool(left_out)
    folded = [comparison for comparison in ordered if style.markdown and comparison.verdict in _QUIET]
    if shown := ordered[: len(ordered) - len(folded)]:
        parts.append(style.table(_table(shown)))
    if folded:
        parts += [f"<details><summary>{len(folded)} unchanged</summary>", style.table(_table(folded)), "</details>"]
    if style.markdown:
        parts += _provenance(result, style)
    return "\n\n".join(parts) + "\n"


def _provenance(result: GateOutcome, style: Style) -> list[str]:
    rows = [
        [role, label, commit or "-", ", ".join(f"{k} {v}" for k, v in found.items() if v and k not in _NOT_VERSIONS)]
        for role, (label, commit, found) in zip(("baseline", "candidate"), result.origins, strict=True)
    ]
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", result.command))])
    return [
        style.table(TextTable(["side", "is", "commit", "versions"], rows, left={0, 1, 2, 3})),
        f"To repeat it, with bakeoff {__version__}:",
        f"{fence}sh\n{result.command}\n{fence}",
    ]


def _tally(result: GateOutcome) -> str:
    counts = Counter(comparison.verdict for comparison in result.comparisons)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]) or "0 cases"
    ratios = [comparison.ratio[0] for comparison in result.comparisons if _or_zero(comparison.ratio[0])]
    if result.compared_nothing or not ratios:
        return f"{tally}; {_NOTHING}"
    return f"{tally}; geomean {change_text(statistics.geometric_mean(ratios))}"


def _table(comparisons: list[Comparison]) -> TextTable:
    header = ["verdict", "case", "variant", "was us", "is us", "change", "95% interval", "replicates", "note"]
    rows = [
        [
            comparison.verdict,
            str(comparison.case),
            comparison.variants,
            *(f"{time_us:,.1f}" if _or_zero(time_us) else "-" for time_us in comparison.times_us),
            *_change(comparison),
            str(comparison.replicates or "-"),
            comparison.note,
        ]
        for comparison in comparisons
    ]
    return TextTable(header, rows, left={0, 1, 2, 8})


def _change(comparison: Comparison) -> tuple[str, str]:
    ratio, low, high = comparison.ratio
    return (change_text(ratio), f"{change_text(low)} to {change_text(high)}") if _or_zero(ratio) else ("-", "-")


def _or_zero(number: float) -> float:
    return 0 if math.isnan(number) else number


def _junit(result: GateOutcome) -> str:
    """An undecided or inconclusive case is an error, as is a gate that compared nothing: none may read as a pass."""
    suite = ElementTree.Element("testsuite", name=_xml(f"{_MARK}: {result.title}"))
    for comparison in result.comparisons:
        verdict, (change, interval) = comparison.verdict, _change(comparison)
        detail = [verdict, f"{change} ({interval})" if change != "-" else "", comparison.note]
        message = _xml("; ".join(filter(None, detail)))
        classname = _xml(f"{comparison.case.op}.{comparison.variants}")
        test = ElementTree.SubElement(suite, "testcase", classname=classname, name=_xml(str(comparison.case)))
        if verdict in FAILING or verdict in UNSURE:
            ElementTree.SubElement(test, "failure" if verdict in FAILING else "error", message=message, type=verdict)
        elif verdict in (Verdict.SKIPPED, Verdict.ALREADY_FAILING):
            ElementTree.SubElement(test, "skipped", message=message)
        else:
            ElementTree.SubElement(test, "system-out").text = message
    if result.compared_nothing:
        test = ElementTree.SubElement(suite, "testcase", classname="gate", name="compares something")
        ElementTree.SubElement(test, "error", message=_NOTHING, type=Verdict.UNDECIDED)
    for count, path in {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(count, str(len(suite.findall(f"testcase/{path}"))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _xml(text: str) -> str:
    """XML has no escape for a control character."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
