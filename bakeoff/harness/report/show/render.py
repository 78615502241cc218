"""A DataFrame of results in each format of `bakeoff show`."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bakeoff.harness.common import FAULTS, Status, Style, TextTable
from bakeoff.harness.common.git import short
from bakeoff.harness.common.text import spreadsheet_text
from bakeoff.harness.ops import BASELINE, case_of
from bakeoff.harness.report.show.coverage import coverage_lines
from bakeoff.harness.report.show.finding import finding, recommendation
from bakeoff.harness.report.show.labels import Labels
from bakeoff.harness.report.show.summary import summarise
from bakeoff.harness.runs.frame import of_a_history
from bakeoff.harness.runs.noise import is_noisy, noise_notice, with_steady_speedups

# A run of more rows is shown as its summary: in a terminal, and in Markdown or where the rows were selected.
_ON_A_SCREEN, _MOST_ROWS = 20, 200
# A summary names no more variants of each kind than this.
_MOST_VARIANTS, _MOST_FAILURES = 20, 5


def render(
    frame: pd.DataFrame,
    format: str,
    *,
    summary_only: bool = False,
    whole: bool = False,
    is_selection: bool = False,
    width: int | None = None,
) -> str:
    """CSV and JSON are always whole. `width` is for the plain table."""
    if format == "json":
        return _json(frame) + "\n"
    if format == "csv":
        return _csv(frame.drop(columns=["case", "samples_us"], errors="ignore"))
    if frame.empty:
        return "The run holds no results yet.\n"
    style = Style(markdown=True) if format == "markdown" else Style(width=width)
    if of_a_history(frame):
        from bakeoff.harness.report.show.trends import paragraphs  # scipy is slow to import

        return "\n\n".join(paragraphs(frame, style, summary_only, whole)) + "\n"
    most_rows = math.inf if whole else _MOST_ROWS if style.markdown or is_selection else _ON_A_SCREEN
    return "\n\n".join([*_paragraphs(sections(frame), style, summary_only, most_rows), *_replaced(frame, style)]) + "\n"


def _replaced(frame: pd.DataFrame, style: Style) -> Iterator[str]:
    if commits := frame.attrs.get("replaced_commits"):
        yield style.paragraph(
            f"Later runs replace the results at {', '.join(map(short, commits))}. "
            "`bakeoff history` measures commits so that their times compare."
        )


def _json(frame: pd.DataFrame) -> str:
    text = frame.drop(columns="case").to_json(orient="records")
    # pandas keeps ten decimal places, which would turn an argument such as eps = 1e-12 into 0.
    floats = {
        key: {
            f"case.{name}" if f"case.{name}" in frame else name: value
            for name, value in case_of(key).args
            if isinstance(value, float) and math.isfinite(value)
        }
        for key in frame["case"].unique()
    }
    if not any(floats.values()):
        return text
    rows = [row | floats[key] for row, key in zip(json.loads(text), frame["case"], strict=True)]
    return json.dumps(rows, separators=(",", ":"))


def _csv(frame: pd.DataFrame) -> str:
    words = frame.select_dtypes(exclude=["number", "bool", "boolean"]).columns
    return frame.assign(**{name: frame[name].map(spreadsheet_text) for name in words}).to_csv(index=False)


_RATES = {"gb_per_s": "GB/s", "tflop_per_s": "TFLOP/s"}


@dataclass(frozen=True)
class Section:
    """The rows whose times compare: those of one op in one environment."""

    op: str
    environment: dict[str, Any]
    rows: pd.DataFrame
    baseline: str = BASELINE
    coverage: tuple[str, ...] = ()  # the probes that failed, and what went untried

    @property
    def title(self) -> str:
        return f"{self.op} on {self.environment['hardware']}"

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.rows["case"].unique())

    @property
    def finding(self) -> str:
        return finding(self.rows, self.baseline)

    @property
    def recommendation(self) -> str:
        return recommendation(self.rows, self.baseline)

    @cached_property
    def failures(self) -> list[dict[str, Any]]:
        """For each variant and status, the row of its smallest case and their `count`. Known faults come last."""
        groups = self.rows[self.rows["status"].isin(FAULTS)].groupby(["known_fault", "variant", "status"])
        return [
            own.loc[own["case"].map(lambda key: case_of(key).elements).idxmin()].to_dict() | {"count": len(own)}
            for _, own in groups
        ]

    @property
    def conditions(self) -> str:
        found = self.environment
        host = f"{found['threads']} threads" if found["device"] == "cpu" else f"driver {found['driver']}"
        bandwidth = f"{found['bytes_per_us'] / 1000:,.0f} GB/s measured"
        count, shared = self.rows["case"].nunique(), self.labels.shared
        cases = f"1 case ({shared})" if count == 1 else f"{count:,} cases" + f" (all {shared})" * bool(shared)
        return f"{cases}, {found['timer']} timer, torch {found['torch']}, {host}, {bandwidth}"

    @property
    def notices(self) -> list[str]:
        """What the summary's table would hide."""
        return [*filter(None, [noise_notice(self.rows)]), *_slowest_seeds(self.rows, self.labels), *self.coverage]


def _slowest_seeds(rows: pd.DataFrame, labels: Labels) -> Iterator[str]:
    """For each variant, the case on which one seed is furthest above the median."""
    seeded = rows.assign(excess=rows["slowest_us"] / rows["time_us"]).dropna(subset="excess")
    for row in seeded.sort_values("excess", ascending=False).drop_duplicates("variant").itertuples():
        yield (
            f"{row.variant}: the slowest of {row.seeds} seeds takes {row.excess:.2f}x the median, "
            f"at most ({labels[row.case]}, seed {row.slowest_seed})."
        )


def sections(frame: pd.DataFrame) -> list[Section]:
    attrs, baseline = frame.attrs, frame.attrs.get("baseline", BASELINE)
    frame = frame.copy(deep=False)
    frame.attrs = {}  # pandas would copy them for every group
    frame = with_steady_speedups(frame)
    groups = frame.groupby(["environment", "op"])
    return [
        Section(op, attrs["environments"][number], rows, baseline, tuple(coverage_lines(op, rows, attrs)))
        for (number, op), rows in groups
    ]


def _paragraphs(parts: list[Section], style: Style, summary_only: bool, most_rows: float) -> Iterator[str]:
    """One case needs no summary, so its rows stand in that place."""
    shown = sum((part.rows["status"] != Status.UNSUPPORTED).sum() for part in parts)
    is_long = shown > most_rows
    for part in parts:
        yield from (style.heading(part.title), style.paragraph(part.conditions))
        yield style.paragraph(" ".join(filter(None, [part.finding, part.recommendation])))
        if part.labels.is_single and not is_long:
            yield style.table(case_table(part, part.rows))
        else:
            for caption, table in summary_tables(part, None if most_rows == math.inf else _MOST_VARIANTS):
                yield from [*[style.paragraph(caption)] * bool(caption), style.table(table)]
        for row in part.failures[:_MOST_FAILURES] if is_long or (summary_only and not part.labels.is_single) else ():
            if not row["known_fault"]:
                yield style.paragraph(
                    f"{row['variant']}: {row['status']} on {part.labels[row['case']]}: {row['message']}"
                )
        yield from map(style.paragraph, part.notices)
    if is_long and not summary_only:
        yield style.paragraph(
            f"The {shown:,} rows are left out. Show them with --verbose, or some with --where or --variant."
        )
    for part in [] if summary_only or is_long else parts:
        if not part.labels.is_single:
            yield style.heading(f"Cases of {part.title}, {part.environment['timer']} timer")
            declined = (part.rows["status"] == Status.UNSUPPORTED) & (part.rows["message"] == "")
            yield style.table(case_table(part, part.rows[~declined]))


def summary_tables(part: Section, most: int | None = None) -> Iterator[tuple[str, TextTable]]:
    """The summary's tables, each with its caption.

    The variants that can be ranked come first, and then those that have times on only some cases.
    """
    for is_partial, summary in summarise(part.rows).groupby("is_partial"):
        caption = "These have a time on only some cases, so their geomeans rank nothing:" if is_partial else ""
        if most is not None and len(summary) > most:
            # A failure and the baseline are never left out.
            kept = (
                (summary["failures"] > 0)
                | (summary["variant"] == part.baseline)
                | summary.index.isin(summary.index[:most])
            )
            caption = f"{caption} The first {kept.sum()} of {len(summary)} variants (--verbose shows the rest):".strip()
            summary = summary[kept]
        yield caption, _summary_table(part, summary)


def _summary_table(part: Section, summary: pd.DataFrame) -> TextTable:
    header = ["variant", f"geomean vs {part.baseline}", "wins", "of floor", "ok", "worst", "worst case", "not ok"]
    rows = [
        [
            row.variant,
            _times(row.geomean),
            str(row.wins),
            _percent(row.floor_share),
            f"{row.ok}/{row.taken}",
            _times(row.worst),
            part.labels[row.worst_case] if row.variant != part.baseline and not math.isnan(row.worst) else "",
            row.not_ok,
        ]
        for row in summary.itertuples()
    ]
    optional = ["best GB/s", "worst case", "of floor", "best TFLOP/s", "worst error ulps"]
    table = TextTable(header, rows, {0, 6, 7}, optional)
    table = table.with_columns(3, _figures(summary, _RATES, "best ")).with_columns(2, _accuracy(summary, "worst "))
    return table.without([name for name in header[-2:] if not any(row[header.index(name)] for row in rows)])


def case_table(part: Section, frame: pd.DataFrame, *, label_each: bool = False) -> TextTable:
    """A case's rows stand together, the fastest first. Only the first names the case, unless `label_each`."""
    header = ["case", "variant", "time us", "+-", f"vs {part.baseline}", "of floor", "peak MB", "status"]
    frame = frame.assign(position=pd.factorize(frame["case"])[0], noisy=is_noisy(frame))
    frame = frame.sort_values(["position", "time_us"])
    rows, previous = [], None
    for row in frame.itertuples():
        timed = not math.isnan(row.time_us)
        known = f"known fault, {row.known_fault}" if row.known_fault else ""
        remark = known or row.message or _unjudged(row.unjudged)
        noise = (f"noisy, {row.disturbance}" if row.disturbance else "noisy") if row.noisy else ""
        rows.append(
            [
                part.labels[row.case] if label_each or row.case != previous else "",
                row.variant,
                f"{row.time_us:,.1f}" if timed else "-",
                f"{(row.high_us - row.low_us) / (2 * row.time_us):.1%}" if timed else "-",
                _times(row.speedup),
                _percent(row.floor_share),
                f"{row.peak_bytes / 1e6:,.1f}" if timed else "-",
                ": ".join(filter(None, [row.status, "; ".join(filter(None, [noise, remark]))])),
            ]
        )
        previous = row.case
    optional = ["GB/s", "peak MB", "of floor", "TFLOP/s", "+-", "at seed", "error ulps"]
    table = TextTable(header, rows, {0, 1, 7}, optional).with_columns(5, _accuracy(frame) | _figures(frame, _RATES))
    table = table.with_columns(4, _over_seeds(frame)) if frame["slowest_us"].notna().any() else table
    return table.without(["case"] * part.labels.is_single)


def _over_seeds(frame: pd.DataFrame) -> dict[str, list[str]]:
    return {
        "slowest us": ["-" if math.isnan(time_us) else f"{time_us:,.1f}" for time_us in frame["slowest_us"]],
        "at seed": ["-" if pd.isna(seed) else str(seed) for seed in frame["slowest_seed"]],
    }


def _accuracy(frame: pd.DataFrame, prefix: str = "") -> dict[str, list[str]]:
    words = {key: [one if isinstance(one, str) else "" for one in frame[key]] for key in ("precision", "overwrites")}
    return _figures(frame, {"error_ulps": "error ulps"}, prefix) | {key: own for key, own in words.items() if any(own)}


def _figures(frame: pd.DataFrame, units: dict[str, str], prefix: str = "") -> dict[str, list[str]]:
    """The columns among `units` that hold any figure."""
    return {prefix + unit: list(map(_figure, frame[name])) for name, unit in units.items() if frame[name].notna().any()}


def _unjudged(share: float) -> str:
    return f"{_figure(100 * share)}% of the elements could not be judged" if share > 0 else ""


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


def _times(ratio: float) -> str:
    return "-" if math.isnan(ratio) else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.0%}"
