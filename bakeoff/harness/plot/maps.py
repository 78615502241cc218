"""Maps over n and the number of rows. Cases that differ only in something else share a point."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bakeoff.harness.core import BASELINE
from bakeoff.harness.core.errors import unknown
from bakeoff.harness.tables.table import Table
from bakeoff.harness.plot.canvas import FAILURE, NOT_RUN, as_text, canvas, legend, look
from bakeoff.harness.plot.dispatch import shade_regions
from bakeoff.harness.show.summary import fastest


def winner_map(frame: pd.DataFrame, table: Table | None = None) -> Figure:
    """The fastest variant of each case. A cross marks a case on which some variant failed.

    With a `table`, its regions are drawn behind.
    """
    figure, axes = canvas(frame, "The fastest variant")
    winners = fastest(frame)
    for variant, won in winners.groupby("variant"):
        label = f"{as_text(variant)} ({len(won)})"
        axes.scatter(won["n"], won["rows"], s=_size(winners), label=label, linewidths=0, **look(frame, variant))
    _finish(axes, frame, "a variant failed")
    if table is not None:
        shade_regions(axes, frame, table)
    legend(axes)
    return figure


def speedup_map(frame: pd.DataFrame, variant: str | None = None) -> Figure:
    """The speed-up of one variant, or else of the fastest other than the baseline. White is no change."""
    if variant is not None and variant not in frame["variant"].to_numpy():
        raise unknown("variant", variant, frame["variant"].unique())
    figure, axes = canvas(frame, f"Speed-up over {BASELINE} of {variant or 'the best other variant'}")
    rows = frame[frame["variant"] == variant] if variant else frame[frame["variant"] != BASELINE]
    best = rows.dropna(subset="speedup").sort_values("speedup", ascending=False).drop_duplicates("case")
    octaves = int(np.ceil(np.abs(np.log2(best["speedup"].to_numpy())).max(initial=1)))
    scale = LogNorm(2.0**-octaves, 2.0**octaves)
    dots = axes.scatter(
        best["n"],
        best["rows"],
        _size(best),
        best["speedup"],
        cmap="RdBu",
        norm=scale,
        edgecolors="#888",
        linewidths=0.3,
    )
    ticks = 2.0 ** np.arange(-octaves, octaves + 1)
    figure.colorbar(dots, ticks=ticks, format="%.3gx").ax.yaxis.set_minor_locator(NullLocator())
    if _finish(axes, rows, "failed"):
        axes.legend(frameon=False, fontsize=8)
    return figure


def _size(points: pd.DataFrame) -> float:
    return 70 if len(points) < 150 else 24


def _finish(axes: Axes, rows: pd.DataFrame, label: str) -> bool:
    failed = rows[rows["status"].isin(NOT_RUN)].drop_duplicates("case")
    if len(failed):
        axes.scatter(failed["n"], failed["rows"], s=70, label=f"{label} ({len(failed)})", **FAILURE)
    # Empty shapes have no place on a logarithmic axis.
    for scale, limit, column in ((axes.set_xscale, axes.set_xlim, "n"), (axes.set_yscale, axes.set_ylim, "rows")):
        sizes = rows[column].to_numpy()
        limit(max(sizes.min(initial=2**62), 1) / 2 if len(sizes) else 0.5, sizes.max(initial=1) * 2)
        scale("log")
    axes.set(xlabel="n", ylabel="rows")
    return bool(len(failed))
