"""Time against one size."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness.ops import case_of, sizes_of
from bakeoff.harness.report.plot.canvas import FAILURE, NOT_RUN, canvas, label, leading, legend, look
from bakeoff.harness.report.plot.sizes import placed


def time_against_n(frame: pd.DataFrame, *, x: str | None = None) -> Figure:
    """Times against one size, with each median's interval and the floor.

        bakeoff.plot.time_against_n(bakeoff.load("run.db")).savefig("time_against_n.png")

    For named sizes, `x` defaults to the one with the most values.

    Points are joined only if each x is one case, and no other size varies.
    """
    figure, axes = canvas(frame, "Time")
    frame, x, _ = placed(frame, x)
    cases = frame.drop_duplicates("case")
    others = {tuple((sizes_of(case_of(key)) | {x: 0}).values()) for key in cases["case"]}
    line = "-" if cases["x"].is_unique and len(others) == 1 else ""
    timed = leading(frame).dropna(subset="time_us").sort_values("x")
    for variant, own in timed.groupby("variant"):
        style: dict[str, Any] = {"linestyle": line, "markersize": 4 if len(cases) < 150 else 2, "linewidth": 1} | look(
            frame, variant
        )
        axes.plot(own["x"], own["time_us"], label=label(own), **style)
        # One broken line draws a large run's intervals many times faster than `errorbar` does.
        ends = own[["low_us", "high_us"]].assign(gap=np.nan).to_numpy().ravel()
        axes.plot(own["x"].repeat(3), ends, color=style["color"], linewidth=1)
    floors = timed.sort_values(["x", "floor_us"]).drop_duplicates("case")  # a reduced precision has a lower one
    axes.plot(floors["x"], floors["floor_us"], color="black", linestyle=line and ":", marker="_", label="floor")
    failed = frame[frame["status"].isin(NOT_RUN)]
    if len(failed):  # along the top edge, since they have no time
        top = axes.get_xaxis_transform()
        axes.scatter(failed["x"], [0.98] * len(failed), transform=top, label=f"failed ({len(failed)})", **FAILURE)
    scale = "log" if (timed["x"] > 0).any() else "linear"
    axes.set(xscale=scale, yscale=scale, xlabel=x, ylabel="time (us)")
    legend(axes)
    return figure
