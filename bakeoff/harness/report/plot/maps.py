"""Maps over two sizes. Cases that differ only in something else share a point."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bakeoff.harness.common import unknown
from bakeoff.harness.dispatch.tables import TableLike, as_table
from bakeoff.harness.ops import BASELINE
from bakeoff.harness.report.plot.canvas import FAILURE, NOT_RUN, OTHERS, canvas, label, leading, legend, look
from bakeoff.harness.report.plot.dispatch import shade_regions
from bakeoff.harness.report.plot.sizes import placed
from bakeoff.harness.report.show.summary import fastest
from bakeoff.harness.runs.noise import unsettled_cases, with_steady_speedups


def winner_map(
    frame: pd.DataFrame, table: TableLike | None = None, *, x: str | None = None, y: str | None = None
) -> Figure:
    """The fastest variant of each case. A cross marks a case on which some variant failed.

        bakeoff.plot.winner_map(bakeoff.load("run.db"), x="n", y="k").savefig("winner_map.png")

    With a `table`, its regions are drawn behind. `x` and `y` name the sizes on the axes.
    """
    figure, axes = canvas(frame, "The fastest variant")
    frame, x, y = placed(frame, x, y)
    winners = fastest(frame)
    is_named = winners["variant"].isin(leading(frame)["variant"])
    if len(rest := winners[~is_named]):
        name = f"{rest['variant'].nunique()} others ({len(rest)})"
        axes.scatter(rest["x"], rest["y"], s=_size(winners), label=name, linewidths=0, **OTHERS)
    for variant, won in winners[is_named].groupby("variant"):
        name = f"{label(won)} ({len(won)})"
        axes.scatter(won["x"], won["y"], s=_size(winners), label=name, linewidths=0, **look(frame, variant))
    if len(noisy := frame[frame["case"].isin(unsettled_cases(frame))].drop_duplicates("case")):
        name = f"too noisy to tell ({len(noisy)})"
        axes.scatter(noisy["x"], noisy["y"], s=_size(winners), label=name, facecolors="none", edgecolors="#888")
    _finish(axes, frame, "a variant failed", x, y)
    if table is not None:
        shade_regions(axes, frame, as_table(table), x, y)
    legend(axes)
    return figure


def speedup_map(
    frame: pd.DataFrame, variant: str | None = None, *, x: str | None = None, y: str | None = None
) -> Figure:
    """The speed-up of one variant, or else of the fastest other than the baseline. White is no change.

    bakeoff.plot.speedup_map(bakeoff.load("run.db"), "mine").savefig("speedup_map.png")
    """
    if variant is not None and variant not in frame["variant"].to_numpy():
        raise unknown("variant", variant, frame["variant"].unique())
    figure, axes = canvas(frame, f"Speed-up over {BASELINE} of {variant or 'the best other variant'}")
    frame, x, y = placed(with_steady_speedups(frame), x, y)
    rows = frame[frame["variant"] == variant] if variant else frame[frame["variant"] != BASELINE]
    best = rows.dropna(subset="speedup").sort_values("speedup", ascending=False).drop_duplicates("case")
    octaves = int(np.ceil(np.abs(np.log2(best["speedup"].to_numpy())).max(initial=1)))
    scale = LogNorm(2.0**-octaves, 2.0**octaves)
    dots = axes.scatter(
        best["x"],
        best["y"],
        _size(best),
        best["speedup"],
        cmap="RdBu",
        norm=scale,
        edgecolors="#888",
        linewidths=0.3,
    )
    ticks = 2.0 ** np.arange(-octaves, octaves + 1)
    figure.colorbar(dots, ticks=ticks, format="%.3gx").ax.yaxis.set_minor_locator(NullLocator())
    if _finish(axes, rows, "failed", x, y):
        axes.legend(frameon=False, fontsize=8)
    return figure


def _size(points: pd.DataFrame) -> float:
    return 70 if len(points) < 150 else 24


def _finish(axes: Axes, rows: pd.DataFrame, failure: str, x: str, y: str) -> bool:
    failed = rows[rows["status"].isin(NOT_RUN)].drop_duplicates("case")
    if len(failed):
        axes.scatter(failed["x"], failed["y"], s=70, label=f"{failure} ({len(failed)})", **FAILURE)
    # Empty shapes have no place on a logarithmic axis.
    for scale, limit, column in ((axes.set_xscale, axes.set_xlim, "x"), (axes.set_yscale, axes.set_ylim, "y")):
        sizes = rows[column].to_numpy()
        limit(max(sizes.min(initial=2**62), 1) / 2 if len(sizes) else 0.5, sizes.max(initial=1) * 2)
        scale("log")
    axes.set(xlabel=x, ylabel=y)
    return bool(len(failed))
