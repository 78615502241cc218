"""A profile as a DataFrame that prints as a report."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bakeoff.harness.common import Style, TextTable
from bakeoff.harness.common.text import terminal_width
from bakeoff.harness.ops import case_of
from bakeoff.harness.report.profiling.timeline import OPERATOR

_MOST_STEPS = 40
# More calls than this get a line each in a terminal.
_MOST_IN_FULL = 3
_LONGEST_NAME, _SHORT_NAME = 160, 30


class Profile(pd.DataFrame):
    """A row for each step of each variant's call, or one for a variant that has none. A selection is a plain frame."""

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self, *, whole: bool = False) -> str:
        style, calls = Style(width=terminal_width()), self.groupby(["case", "variant"], sort=False)
        if whole or calls.ngroups <= _MOST_IN_FULL or self["ncu"].any():
            return "\n\n".join(paragraphs(self, style))
        header = ["case", "variant", "time us", "bound by", "steps", "longest step"]
        table = TextTable(header, [_line(steps) for _, steps in calls], left={0, 1, 3, 5})
        return f"{style.table(table)}\n\nTo see each call's steps, add --verbose, or choose a case with --set."

    def _repr_html_(self) -> None:
        return None

    def _repr_markdown_(self) -> str:
        return "\n\n".join(paragraphs(self, Style(markdown=True)))


def _line(steps: pd.DataFrame) -> list[str]:
    call, timed = steps.iloc[0], steps.dropna(subset="step_us")
    named = [str(case_of(call["case"])), call["variant"]]
    if pd.isna(call["time_us"]):
        return [*named, "-", "", "", _outcome(call)]
    longest = timed.loc[timed["step_us"].idxmax(), "name"][:_SHORT_NAME] if len(timed) else ""
    return [*named, f"{call['time_us']:,.1f}", call["bound"], str(len(timed)), longest]


def _outcome(call: pd.Series) -> str:
    return ": ".join(filter(None, [call["status"], call["message"]]))


def paragraphs(frame: pd.DataFrame, style: Style) -> Iterator[str]:
    for (case, variant), steps in frame.groupby(["case", "variant"], sort=False):
        call = steps.iloc[0]
        yield style.heading(f"{variant} on {case_of(case)}")
        if pd.isna(call["time_us"]):
            yield style.paragraph(_outcome(call))
            continue
        yield style.paragraph(f"{call['time_us']:,.1f} us, bound by {_WORDS[call['bound']]}: {call['reason']}.")
        counts = {name: int(call[name]) for name in ("launches", "copies", "allocations", "syncs")}
        on_cpu = call["device"] == "cpu"
        said = [f"{name}: {count}" for name, count in counts.items() if not on_cpu or name in ("copies", "allocations")]
        yield style.paragraph(", ".join([*said, f"allocated: {call['allocated_bytes'] / 1e6:,.2f} MB"]))
        if pd.isna(call["step"]):
            yield style.paragraph("It calls none of torch's operators." if on_cpu else "It launches nothing.")
        else:
            yield style.table(_table(steps[:_MOST_STEPS]))
            if len(steps) > _MOST_STEPS:
                rest = steps[_MOST_STEPS:]
                yield style.paragraph(f"{len(rest):,} more take {rest['step_us'].sum():,.1f} us.")
        if call["ncu"]:
            yield f"```text\n{call['ncu'].replace('```', '')}\n```" if style.markdown else call["ncu"]


_WORDS = {"host": "the host", "launches": "its launches", "memory": "memory", "compute": "compute"}


def _table(steps: pd.DataFrame) -> TextTable:
    def number(value: Any) -> str:
        return "" if pd.isna(value) else f"{value:,.0f}"

    on_cpu = (steps["kind"] == OPERATOR).all()
    rows = [
        [
            f"{s.step_us:,.1f}",
            f"{s.gap_us:,.1f}",
            s.grid,
            s.block,
            number(s.registers),
            number(s.shared_bytes),
            s.name[:_LONGEST_NAME],
        ]
        for s in steps.itertuples()
    ]
    header = ["time us", "gap us", "grid", "block", "registers", "shared bytes", "operator" if on_cpu else "kernel"]
    table = TextTable(header, rows, left={6})
    return table.without(header[2:6]) if on_cpu else table
