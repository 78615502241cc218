"""How a figure is spread over the cases, with a line for each variant."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bakeoff.harness.ops import BASELINE
from bakeoff.harness.report.plot.canvas import NOT_RUN, canvas, label, leading, look, plain_ticks
from bakeoff.harness.report.plot.sizes import placed
from bakeoff.harness.runs.noise import with_steady_speedups
from bakeoff.harness.runs.specs.sizes import REGULAR


def speedups(frame: pd.DataFrame, *, x: str | None = None) -> Figure:
    """Each variant's speed-ups.

        bakeoff.plot.speedups(bakeoff.load("run.db")).savefig("speedups.png")

    Regular values of the size `x` (powers of two and ten) lie above its line, and the others below.
    """
    frame = leading(frame)
    figure, axes = canvas(frame, f"Speed-up over {BASELINE}; a bar marks the median", height=_height(frame))
    frame, x, _ = placed(with_steady_speedups(frame), x)
    for place, own in enumerate(_lines(axes, frame, "speedup", best_first=False)):
        regular, style = own["x"].isin(REGULAR), look(frame, own["variant"].iloc[0])
        _strip(axes, own.loc[regular, "speedup"], place + 0.2, style)
        hollow = {"marker": style["marker"], "edgecolors": style["color"], "facecolors": "none"}
        _strip(axes, own.loc[~regular, "speedup"], place - 0.2, hollow)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("speed-up")
    if axes.get_xscale() == "log":
        plain_ticks(axes.xaxis)
    kinds = {f"{x} is a power of two or ten": "#555555", f"any other {x}": "none"}
    keys = [Line2D([], [], color="#555555", linestyle="", marker="o", markerfacecolor=fill) for fill in kinds.values()]
    figure.legend(keys, kinds, loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def peak_memory(frame: pd.DataFrame) -> Figure:
    """Each variant's peak memory, outputs included. Calls that hold under a kilobyte are drawn at one kilobyte.

    bakeoff.plot.peak_memory(bakeoff.load("run.db")).savefig("peak_memory.png")
    """
    frame = leading(frame)
    figure, axes = canvas(frame, "Peak memory; a bar marks the median", height=_height(frame))
    megabytes = frame.assign(megabytes=frame["peak_bytes"].astype(float).clip(lower=1000) / 1e6)
    for place, own in enumerate(_lines(axes, megabytes, "megabytes", best_first=True)):
        _strip(axes, own["megabytes"], place, look(frame, own["variant"].iloc[0]))
    axes.set_xlabel("MB")
    return figure


def _height(frame: pd.DataFrame) -> float:
    return 1.6 + 0.36 * frame["variant"].nunique()


def _lines(axes: Axes, frame: pd.DataFrame, column: str, *, best_first: bool) -> list[pd.DataFrame]:
    """Each variant's rows, from the bottom line up. Its label counts its failures."""
    medians = frame.groupby("variant")[column].median().sort_values(ascending=not best_first, na_position="first")
    lines = [frame[frame["variant"] == variant] for variant in medians.index]
    failures = [int(own["status"].isin(NOT_RUN).sum()) for own in lines]
    labels = (label(own) + (f" ({count} failed)" if count else "") for own, count in zip(lines, failures, strict=True))
    axes.set_yticks(range(len(lines)), labels, fontsize=8)
    axes.set_ylim(-0.6, len(lines) - 0.4)
    if medians.notna().any():
        axes.set_xscale("log")
        # Equal values would leave the axis no width.
        axes.update_datalim([(frame[column].min() / 1.1, 0), (frame[column].max() * 1.1, 0)], updatey=False)
    return lines


def _strip(axes: Axes, values: pd.Series, place: float, style: dict[str, Any]) -> None:
    values = values.dropna()
    if len(values):
        heights = place + np.random.default_rng(0).uniform(-0.1, 0.1, len(values))
        axes.scatter(values, heights, s=14, alpha=0.7, linewidths=0.6, **style)
        axes.vlines(values.median(), place - 0.19, place + 0.19, color="black", zorder=4)
