"""What a variant achieves: its throughput, and its error beside its speed."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import BASELINE
from bakeoff.harness.report.plot.canvas import canvas, label, leading, legend, look, plain_ticks
from bakeoff.harness.report.plot.sizes import ELEMENTS, placed
from bakeoff.harness.runs.noise import with_steady_speedups


def throughput(frame: pd.DataFrame, *, x: str = ELEMENTS) -> Figure:
    """TFLOP/s if the op has FLOPs, and otherwise GB/s, against the inputs' elements or the size `x`.

    bakeoff.plot.throughput(bakeoff.load("run.db"), x="d").savefig("throughput.png")
    """
    figure, axes = canvas(frame, "Throughput")
    frame, x, _ = placed(frame, x)
    column, unit = ("tflop_per_s", "TFLOP/s") if frame["tflop_per_s"].notna().any() else ("gb_per_s", "GB/s")
    timed = leading(frame).dropna(subset=column)
    for variant, own in timed.groupby("variant"):
        axes.scatter(own["x"], own[column], s=40, label=label(own), linewidths=0, **look(frame, variant))
    axes.set(xscale="log" if (timed["x"] > 0).any() else "linear", xlabel=x, ylabel=unit, ylim=(0, None))
    legend(axes)
    return figure


def error_against_speedup(frame: pd.DataFrame) -> Figure:
    """Each case's error against its speed-up. The best variants are at the bottom right.

    bakeoff.plot.error_against_speedup(bakeoff.load("run.db")).savefig("error_against_speedup.png")
    """
    figure, axes = canvas(frame, f"Error against speed-up over {BASELINE}")
    if frame["error_ulps"].isna().all():
        raise InvalidArgument("these rows have no measured error; only an op from a reference has one")
    judged = with_steady_speedups(leading(frame)).dropna(subset=["error_ulps", "speedup"])
    for variant, own in judged.groupby("variant"):
        style: dict[str, Any] = {"s": 40, "alpha": 0.8, "linewidths": 0} | look(frame, variant)
        axes.scatter(own["speedup"], own["error_ulps"], label=label(own), **style)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0.9)
    axes.set_yscale("symlog", linthresh=1)  # an exact result has the error 0
    axes.set(xscale="log", xlabel="speed-up", ylabel="error (ulps)")
    axes.set_ylim(-0.05, 1.5 * judged["error_ulps"].clip(upper=1e300).to_numpy().max(initial=1))
    plain_ticks(axes.xaxis)
    legend(axes)
    return figure
