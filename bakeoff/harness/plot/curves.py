"""Time against the length of a row."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness.plot.canvas import FAILURE, NOT_RUN, as_text, canvas, legend, look


def time_against_n(frame: pd.DataFrame) -> Figure:
    """With each median's interval, and the floor. Points are joined only if each n is one case, at one row count."""
    figure, axes = canvas(frame, "Time")
    cases = frame.drop_duplicates("case")
    line = "-" if cases["n"].is_unique and cases["rows"].nunique() == 1 else ""
    timed = frame.dropna(subset="time_us").sort_values("n")
    for variant, own in timed.groupby("variant"):
        style: dict[str, Any] = {"linestyle": line, "markersize": 4, "linewidth": 1} | look(frame, variant)
        axes.plot(own["n"], own["time_us"], label=as_text(variant), **style)
        # One broken line draws a large run's intervals many times faster than `errorbar` does.
        ends = own[["low_us", "high_us"]].assign(gap=np.nan).to_numpy().ravel()
        axes.plot(own["n"].repeat(3), ends, color=style["color"], linewidth=1)
    floors = timed.drop_duplicates("case")
    axes.plot(floors["n"], floors["floor_us"], color="black", linestyle=line and ":", marker="_", label="floor")
    failed = frame[frame["status"].isin(NOT_RUN)]
    if len(failed):  # along the top edge, since they have no time
        top = axes.get_xaxis_transform()
        axes.scatter(failed["n"], [0.98] * len(failed), transform=top, label=f"failed ({len(failed)})", **FAILURE)
    scale = "log" if (timed["n"] > 0).any() else "linear"
    axes.set(xscale=scale, yscale=scale, xlabel="n", ylabel="time (us)")
    legend(axes)
    return figure
