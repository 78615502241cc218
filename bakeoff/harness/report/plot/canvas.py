"""What the figures share: a variant's colour and marker, the mark of a failure, and an empty figure."""

import hashlib
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from bakeoff.harness.common import FAULTS, InvalidArgument
from bakeoff.harness.ops import BASELINE
from bakeoff.harness.report.show.summary import fastest, precision_of
from bakeoff.harness.runs.frame import of_sweeps

# Okabe and Ito's colours for the colour-blind, with olive for a yellow too faint on white. Markers go further.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933")
_MARKERS = "os^DvP<>hp"
# With this one, the built-in variants that are usually drawn together differ in colour.
_SALT = 7267
_LEGEND_LINE_INCHES, _LEGEND_LETTER_INCHES = 0.18, 0.07
MOST_DRAWN = 14
OTHERS: dict[str, Any] = {"color": "#bbbbbb", "marker": "."}
FAILURE: dict[str, Any] = {"marker": "x", "color": "black", "linewidths": 1.2, "zorder": 5}
NOT_RUN = [*FAULTS, "oom"]


def leading(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of as many variants as a legend can tell apart: the baseline, those that win most, then the fastest."""
    if frame["variant"].nunique() <= MOST_DRAWN:
        return frame
    slowness = (frame["time_us"] / frame.groupby("case")["time_us"].transform("min")).groupby(frame["variant"]).median()
    baseline = frame.attrs.get("baseline", BASELINE)
    names = list(
        dict.fromkeys([baseline, *fastest(frame)["variant"].value_counts().index, *slowness.sort_values().index])
    )
    return frame[frame["variant"].isin(names[:MOST_DRAWN])]


def look(frame: pd.DataFrame, variant: str) -> dict[str, Any]:
    """The colour follows from the name alone, so it is the same in every run. Markers tell apart the variants
    that share one, by their place among all that were loaded."""
    if variant == BASELINE:
        return {"color": "#555555", "marker": "*"}
    loaded = frame.attrs.get("variants", {}).get(frame["op"].iloc[0], [])
    names = dict.fromkeys([*loaded, *sorted(frame["variant"].unique()), variant])
    alike = [name for name in names if name != BASELINE and _colour(name) == _colour(variant)]
    return {"color": _colour(variant), "marker": _MARKERS[alike.index(variant) % len(_MARKERS)]}


def _colour(name: str) -> str:
    return _COLOURS[hashlib.sha256(f"{_SALT} {name}".encode()).digest()[0] % len(_COLOURS)]


def plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis of ratios plainly. The default labels collide when it spans little."""
    low, high = axis.get_view_interval()
    steps = range(1, 10) if high < 10 * low else (1, 2, 5) if high < 3000 * low else (1,)
    axis.set_major_locator(MaxNLocator(6) if high < 3 * low else LogLocator(subs=tuple(steps)))
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_formatter(NullFormatter())


def canvas(frame: pd.DataFrame, title: str, *, height: float = 4.8) -> tuple[Figure, Axes]:
    if of_sweeps(frame).empty:
        raise InvalidArgument("there are no rows to plot")
    for column in ("op", "environment"):
        if frame[column].nunique() > 1:
            raise InvalidArgument(f"these rows hold more than one {column}; select one, since times are never pooled")
    figure = Figure(figsize=(9, height), layout="constrained")
    axes, first = figure.subplots(), frame.iloc[0]
    title = title.replace(f"over {BASELINE}", f"over {frame.attrs.get('baseline', BASELINE)}")
    figure.suptitle(as_text(f"{title}\n{first['op']} on {first['hardware']}, {first['timer']} timer"), fontsize=10)
    axes.grid(color="#e4e4e4", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(axes: Axes) -> None:
    """Put the legend beside the axes. The figure grows to hold it."""
    if entries := len(axes.get_legend_handles_labels()[0]):
        figure = axes.get_figure(root=True)
        assert figure is not None
        figure.set_figheight(max(figure.get_figheight(), 1.5 + _LEGEND_LINE_INCHES * entries))
        texts = axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8).get_texts()
        figure.set_figwidth(
            max(figure.get_figwidth(), 6.5 + _LEGEND_LETTER_INCHES * max(len(t.get_text()) for t in texts))
        )


def label(own: pd.DataFrame) -> str:
    """The name of the variant whose rows these are, and its reduced precision if it declares one."""
    precision = precision_of(own)
    return as_text(own["variant"].iloc[0] + (f" at {precision}" if precision else ""))


def as_text(name: str) -> str:
    """matplotlib reads $...$ as mathematics, and leaves a label that starts with _ out of the legend."""
    return (" " if name.startswith("_") else "") + name.replace("$", r"\$")
