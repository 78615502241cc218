"""A history as text: what changed at which commits, and then each case's trend."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bakeoff.harness.common import FAULTS, Status, Style, TextTable, counted
from bakeoff.harness.common.git import short
from bakeoff.harness.common.text import change_text
from bakeoff.harness.report.show.labels import Labels
from bakeoff.harness.runs.trends import Event, Trend, trends

_BARS, _MOST_BARS = "▁▂▃▄▅▆▇█", 32
_MOST_ROWS, _MOST_OBSTACLES = 30, 3


@dataclass(frozen=True)
class TrendSection:
    """The trends of one op, on one kind of hardware and under one timer."""

    trends: Sequence[Trend]
    threshold: float

    @property
    def title(self) -> str:
        return f"History of {self.trends[0].op} on {self.trends[0].setting[0]}"

    @cached_property
    def labels(self) -> Labels:
        return Labels(trend.case for trend in self.trends)

    @cached_property
    def rows(self) -> pd.DataFrame:
        return pd.concat([trend.rows for trend in self.trends]).sort_values("position", kind="stable")

    @property
    def conditions(self) -> str:
        first, last = self.rows.iloc[0], self.rows.iloc[-1]
        ends = " to ".join(f"{short(row['commit'])} ({row['commit_date'][:10]})" for row in (first, last))
        measured = f"{self.rows['commit'].nunique():,} of the {last['position'] - first['position'] + 1:,} commits"
        cases = counted(self.rows["case"].nunique(), "case") + f" ({self.labels.shared})" * bool(self.labels.shared)
        text = (
            f"{measured} from {ends}, {cases}, {self.trends[0].setting[1]} timer, threshold {100 * self.threshold:g}%."
        )
        noisy = int(self.rows["noisy"].sum())
        return text + f" {counted(noisy, 'noisy time')}; --retake-noisy measures those again." * bool(noisy)

    @property
    def finding(self) -> str:
        if not (changed := sum(bool(trend.events) for trend in self.trends)):
            return "No change point, and no failure."
        return f"Changes in {changed:,} of {counted(len(self.trends), 'trend')}, each of a case and a variant."

    def events(self, whole: bool = True) -> TextTable:
        """The latest first. Unless `whole`, one row stands for all the cases that changed alike, by the largest."""
        groups: dict[object, list[tuple[Event, Trend]]] = {}
        for trend in self.trends:
            for event in trend.events:
                kind = event.is_worse if event.ratios else event.after.status
                groups.setdefault((_commits(event), kind, trend.variant, whole and trend.case), []).append(
                    (event, trend)
                )
        rows = []
        for group in sorted(groups.values(), key=lambda group: -group[0][0].after.position):
            event, trend = max(group, key=lambda pair: abs(np.log(pair[0].ratios[0])) if pair[0].ratios else 0)
            cases = self.labels[trend.case] + f" and {len(group) - 1:,} more" * (len(group) > 1)
            rows.append([_commits(event), _what(event), trend.variant, cases, _where(event)])
        table = TextTable(["commit", "change", "variant", "case", "note"], rows, left=range(5))
        return table.without(["case"] * self.labels.is_single)

    def overview(self) -> TextTable:
        """Those with a change first."""
        span = self.rows["position"].min(), self.rows["position"].max()
        rows = [
            [self.labels[trend.case], trend.variant, _bars(trend, span, self.threshold), *_ends(trend)]
            for trend in sorted(self.trends, key=lambda trend: not trend.events)
        ]
        table = TextTable(["case", "variant", "trend", "last us", "since the first", "last status"], rows, {0, 1, 2, 5})
        return table.without(["case"] * self.labels.is_single)


def trend_sections(frame: pd.DataFrame) -> list[TrendSection]:
    def key(trend: Trend) -> tuple[tuple[str, str], str]:
        return trend.setting, trend.op

    groups = itertools.groupby(sorted(trends(frame), key=key), key)
    return [TrendSection(list(own), frame.attrs["threshold"]) for _, own in groups]


def paragraphs(frame: pd.DataFrame, style: Style, summary_only: bool, whole: bool) -> Iterator[str]:
    for part in trend_sections(frame):
        yield from (style.heading(part.title), style.paragraph(part.conditions), style.paragraph(part.finding))
        for table in [part.events(whole), *[part.overview()] * (not summary_only)]:
            if shown := table.rows if whole else table.rows[:_MOST_ROWS]:
                yield style.table(TextTable(table.header, shown, table.left))
            if left_out := len(table.rows) - len(shown):
                yield style.paragraph(f"{left_out:,} more rows are left out. Show them with --verbose.")
    yield from map(style.paragraph, obstacles(frame, None if whole else _MOST_OBSTACLES))


def obstacles(frame: pd.DataFrame, most: int | None = None) -> list[str]:
    lines = [f"Stepped over {short(commit)}: {cause}" for commit, cause in frame.attrs["stepped_over"].items()]
    more = len(lines) - len(lines[:most])
    return [*lines[:most], *[f"Stepped over {more:,} more, which --verbose shows."] * bool(more)]


def _commits(event: Event) -> str:
    is_one = event.before is None or event.after.position == event.before.position + 1
    return short(event.after.commit) if is_one else f"{short(event.before.commit)}..{short(event.after.commit)}"


def _what(event: Event) -> str:
    if event.ratios:
        ratio, low, high = map(change_text, event.ratios)
        return f"{ratio} ({low} to {high})"
    if (status := event.after.status) == Status.OK:
        return "fixed"
    if status == Status.WRONG:
        return "turned wrong" if event.before else "already wrong"
    return f"{'began to fail' if event.before else 'already fails'}: {status}"


def _where(event: Event) -> str:
    count = event.after.position - event.before.position if event.before else 1
    place = event.after.subject if count == 1 else f"over {count:,} commits"
    return f"{place}; {event.after.message}" if not event.ratios and event.after.message else place


def _bars(trend: Trend, span: tuple[int, int], threshold: float) -> str:
    """A taller bar is slower, and x is a failure. The full height is at least four thresholds, so noise looks flat."""
    rows, length = trend.rows, span[1] - span[0] + 1
    width = min(length, _MOST_BARS)
    columns = (rows["position"] - span[0]) * width // length
    logs = np.log(rows["ratio"]).groupby(columns).mean().dropna()
    heights = (logs - logs.min()) / max(logs.max() - logs.min(), 4 * np.log1p(threshold))
    marks = {column: _BARS[round(height * (len(_BARS) - 1))] for column, height in heights.items()}
    marks |= dict.fromkeys(columns[rows["status"].isin(FAULTS)], "x")
    return "".join(marks.get(column, "·") for column in range(width))


def _ends(trend: Trend) -> list[str]:
    timed, status = trend.rows.dropna(subset="ratio"), trend.rows["status"].iloc[-1]
    if timed.empty:
        return ["-", "-", status]
    return [f"{timed['time_us'].iloc[-1]:,.1f}", change_text(timed["ratio"].iloc[-1] / timed["ratio"].iloc[0]), status]
