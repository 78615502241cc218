"""What the figures share: a variant's colour and marker, the mark of a failure, and an empty figure."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bakeoff.harness.core import BASELINE, InvalidArgument
from bakeoff.harness.core.status import FAULTS

# Okabe and Ito's colours for the colour-blind, with olive for a yellow too faint on white. Markers go further.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933")
_MARKERS = "os^DvP"
FAILURE: dict[str, Any] = {"marker": "x", "color": "black", "linewidths": 1.2, "zorder": 5}
NOT_RUN = [*FAULTS, "oom"]


def look(frame: pd.DataFrame, variant: str) -> dict[str, Any]:
    """By its place among all the variants that were loaded, so that it stays the same in any selection of rows."""
    if variant == BASELINE:
        return {"color": "#555555", "marker": "*"}
    loaded = frame.attrs.get("variants", {}).get(frame["op"].iloc[0], [])
    names = [name for name in dict.fromkeys([*loaded, *sorted(frame["variant"].unique()), variant]) if name != BASELINE]
    turn, place = divmod(names.index(variant), len(_COLOURS))
    return {"color": _COLOURS[place], "marker": _MARKERS[turn % len(_MARKERS)]}


def canvas(frame: pd.DataFrame, title: str, *, height: float = 4.8) -> tuple[Figure, Axes]:
    if frame.empty:
        raise InvalidArgument("there are no rows to plot")
    for column in ("op", "environment"):
        if frame[column].nunique() > 1:
            raise InvalidArgument(f"these rows hold more than one {column}; select one, since times are never pooled")
    figure = Figure(figsize=(9, height), layout="constrained")
    axes, first = figure.subplots(), frame.iloc[0]
    figure.suptitle(as_text(f"{title}\n{first['op']} on {first['hardware']}, {first['timer']} timer"), fontsize=10)
    axes.grid(color="#e4e4e4", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8)


def as_text(name: str) -> str:
    """matplotlib reads $...$ as mathematics, and leaves a label that starts with _ out of the legend."""
    return (" " if name.startswith("_") else "") + name.replace("$", r"\$")
