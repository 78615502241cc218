"""Each case's rate beside what the device allows."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness.report.plot.canvas import canvas, label, leading, legend, look


def roofline(frame: pd.DataFrame) -> Figure:
    """TFLOP/s against FLOPs for each byte, under the roof of the measured bandwidth and peak.

        bakeoff.plot.roofline(bakeoff.load("run.db")).savefig("roofline.png")

    An op without FLOPs gets GB/s against the bytes moved, under the roof of the bandwidth and the cost of a launch.
    """
    figure, axes = canvas(frame, "Roofline")
    environment = frame.attrs["environments"][frame["environment"].iloc[0]]
    timed = leading(frame).dropna(subset="time_us")
    timed = timed[timed["gb_per_s"] > 0]
    has_flops = timed["tflop_per_s"].notna().any()
    if has_flops:
        timed = timed.dropna(subset="tflop_per_s")
        timed = timed.assign(x=1e3 * timed["tflop_per_s"] / timed["gb_per_s"], y=timed["tflop_per_s"])
    else:
        timed = timed.assign(x=timed["gb_per_s"] * timed["time_us"] / 1e3, y=timed["gb_per_s"])
    for variant, own in timed.groupby("variant"):
        size = 36 if len(timed) < 300 else 10
        axes.scatter(own["x"], own["y"], s=size, alpha=0.8, label=label(own), linewidths=0, **look(frame, variant))
    if len(timed):
        across, bandwidth = np.geomspace(timed["x"].min() / 2, timed["x"].max() * 2, 200), environment["bytes_per_us"]
        if has_flops:
            # The floor of a case that compute bounds gives the peak of its dtype and precision.
            least_us, memory_us = (
                timed["floor_us"] - environment["launch_us"],
                timed["gb_per_s"] * timed["time_us"] * 1e3 / bandwidth,
            )
            peaks = (timed["y"] * timed["time_us"] / least_us)[least_us > 1.01 * memory_us]
            roof = np.minimum(across * bandwidth / 1e6, peaks.max() if len(peaks) else np.inf)
        else:
            roof = across * 1e3 / (environment["launch_us"] + across * 1e6 / bandwidth)
        axes.plot(across, roof, color="black", linewidth=1, label="the roof, as measured")
        axes.set(xscale="log", yscale="log")
    axes.set(
        xlabel="FLOPs for each byte" if has_flops else "MB that must move", ylabel="TFLOP/s" if has_flops else "GB/s"
    )
    legend(axes)
    return figure
