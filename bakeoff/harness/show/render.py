"""A DataFrame of results in each format of `bakeoff show`."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pandas as pd

from bakeoff.harness.core import BASELINE
from bakeoff.harness.runs.frame import case_of, column_of, is_named
from bakeoff.harness.runs.noise import is_noisy, noise_notice, with_steady_speedups
from bakeoff.harness.show.summary import summarise
from bakeoff.harness.show.tables import Style, Table, spreadsheet_text


def render(frame: pd.DataFrame, format: str, *, summary_only: bool = False) -> str:
    if format == "json":
        return _json(frame) + "\n"
    if format == "csv":
        return _csv(frame.drop(columns=["case", "samples_us"]))
    if frame.empty:
        return "The run holds no results yet.\n"
    return "\n\n".join(_paragraphs(sections(frame), Style(markdown=format == "markdown"), summary_only)) + "\n"


def _json(frame: pd.DataFrame) -> str:
    text = frame.drop(columns="case").to_json(orient="records")
    # pandas keeps ten decimal places, which would turn an argument such as eps = 1e-12 into 0.
    floats = {
        key: {
            column_of(name): value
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


@dataclass(frozen=True)
class Section:
    """The rows whose times compare: those of one op in one environment."""

    op: str
    environment: dict[str, Any]
    rows: pd.DataFrame

    @property
    def title(self) -> str:
        return f"{self.op} on {self.environment['hardware']}"

    @property
    def conditions(self) -> str:
        found = self.environment
        host = f"{found['threads']} threads" if found["device"] == "cpu" else f"driver {found['driver']}"
        bandwidth = f"{found['bytes_per_us'] / 1000:,.0f} GB/s measured"
        return (
            f"{self.rows['case'].nunique()} cases, {found['timer']} timer, torch {found['torch']}, {host}, {bandwidth}"
        )

    @property
    def notices(self) -> list[str]:
        """What the summary's table would hide."""
        return [*filter(None, [noise_notice(self.rows)]), *_slowest_seeds(self.rows)]


def _slowest_seeds(rows: pd.DataFrame) -> Iterator[str]:
    """For each variant, the case on which one seed is furthest above the median."""
    seeded = rows.assign(excess=rows["slowest_us"] / rows["time_us"]).dropna(subset="excess")
    for row in seeded.sort_values("excess", ascending=False).drop_duplicates("variant").itertuples():
        yield (
            f"{row.variant}: the slowest of {row.seeds} seeds takes {row.excess:.2f}x the median, "
            f"at most ({_label(row.case)}, seed {row.slowest_seed})."
        )


def sections(frame: pd.DataFrame) -> list[Section]:
    environments = frame.attrs["environments"]
    frame = frame.copy(deep=False)
    frame.attrs = {}  # pandas would copy them for every group
    frame = with_steady_speedups(frame)
    return [Section(op, environments[number], rows) for (number, op), rows in frame.groupby(["environment", "op"])]


def _paragraphs(parts: list[Section], style: Style, summary_only: bool) -> Iterator[str]:
    for part in parts:
        yield from (style.heading(part.title), style.text(part.conditions), style.table(summary_table(part.rows)))
        yield from map(style.text, part.notices)
    for part in [] if summary_only else parts:
        yield style.heading(f"Cases of {part.title}, {part.environment['timer']} timer")
        yield style.table(case_table(part.rows))


def summary_table(frame: pd.DataFrame) -> Table:
    header = [
        "variant",
        f"geomean vs {BASELINE}",
        "wins",
        "of floor",
        "ok",
        "failures",
        "worst",
        "worst case",
        "not ok",
    ]
    summary = summarise(frame)
    rows = [
        [
            row.variant,
            _times(row.geomean),
            str(row.wins),
            _percent(row.floor_share),
            f"{row.ok}/{row.cases}",
            str(row.failures),
            _times(row.worst),
            _label(row.worst_case) if row.variant != BASELINE and not math.isnan(row.worst) else "",
            row.not_ok,
        ]
        for row in summary.itertuples()
    ]
    table = Table(header, rows, left={0, 7, 8})
    if is_named(frame):
        table = table.with_columns(3, _rates(summary, "best ")).with_columns(2, _accuracy(summary, "worst "))
    return table


def case_table(frame: pd.DataFrame, *, label_each: bool = False) -> Table:
    """A case's rows stand together, the fastest first. Only the first names the case, unless `label_each`."""
    header = ["case", "variant", "time us", "+-", f"vs {BASELINE}", "of floor", "peak MB", "status"]
    frame = frame.assign(position=pd.factorize(frame["case"])[0], noisy=is_noisy(frame))
    frame = frame.sort_values(["position", "time_us"])
    rows, previous, named = [], None, is_named(frame)
    for row in frame.itertuples():
        timed = not math.isnan(row.time_us)
        known = f"known fault, {row.known_fault}" if row.known_fault else ""
        remark = known or row.message or (_unjudged(row.unjudged) if named else "")
        noise = (f"noisy, {row.disturbance}" if row.disturbance else "noisy") if row.noisy else ""
        rows.append(
            [
                _label(row.case) if label_each or row.case != previous else "",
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
    table = Table(header, rows, left={0, 1, 7})
    table = table.with_columns(5, _accuracy(frame) | _rates(frame)) if named else table
    return table.with_columns(4, _over_seeds(frame)) if frame["slowest_us"].notna().any() else table


def _over_seeds(frame: pd.DataFrame) -> dict[str, list[str]]:
    return {
        "slowest us": ["-" if math.isnan(time_us) else f"{time_us:,.1f}" for time_us in frame["slowest_us"]],
        "at seed": ["-" if pd.isna(seed) else str(seed) for seed in frame["slowest_seed"]],
    }


def _accuracy(frame: pd.DataFrame, prefix: str = "") -> dict[str, list[str]]:
    columns = {f"{prefix}error ulps": [_figure(error) for error in frame["error_ulps"]]}
    precisions = [name if isinstance(name, str) else "" for name in frame["precision"]]
    return columns | ({"precision": precisions} if any(precisions) else {})


def _rates(frame: pd.DataFrame, prefix: str = "") -> dict[str, list[str]]:
    units = {"gb_per_s": "GB/s"} | ({"tflop_per_s": "TFLOP/s"} if frame["tflop_per_s"].notna().any() else {})
    return {prefix + unit: [_figure(rate) for rate in frame[column]] for column, unit in units.items()}


def _unjudged(share: float) -> str:
    return f"{_figure(100 * share)}% of the elements could not be judged" if share > 0 else ""


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


@lru_cache(maxsize=64)
def _label(key: str) -> str:
    case = case_of(key)
    return str(case).removeprefix(f"{case.op} ")


def _times(ratio: float) -> str:
    return "-" if math.isnan(ratio) else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.0%}"
