"""Figures of a dispatch table: its regions, and its regret."""

import functools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from bakeoff.harness.common import located
from bakeoff.harness.dispatch.fitting.quality import spread_of
from bakeoff.harness.dispatch.fitting.regrets import regrets, tree_for
from bakeoff.harness.dispatch.fitting.summary import regret_text
from bakeoff.harness.dispatch.tables import Table, TableLike, as_table
from bakeoff.harness.ops import case_of
from bakeoff.harness.report.plot.canvas import FAILURE, NOT_RUN, as_text, canvas, legend, look, plain_ticks
from bakeoff.harness.report.plot.planes import Plane

_SHADE = 0.17


def regret(frame: pd.DataFrame, table: TableLike, *, graph: bool | None = None) -> Figure:
    """The cost of the table's choice over that of the best variant that it could pick, from the best case to the worst.

    bakeoff.plot.regret(bakeoff.load("run.db"), "table.json").savefig("regret.png")
    """
    figure, axes = canvas(frame, "Regret of the table")
    table, first = as_table(table), frame.iloc[0]
    tree = tree_for(table, first["op"], frame.attrs["environments"][first["environment"]], graph)
    candidates = frame[frame["variant"].isin(tree.variants)]
    found = (
        regrets(candidates if len(candidates) else frame, table, graph=graph)
        .dropna(subset="regret")
        .sort_values("regret")
    )
    found["share"] = 100 * np.arange(1, len(found) + 1) / max(len(found), 1)
    for variant, own in found.groupby("variant"):
        label = f"picks {as_text(variant)} ({len(own)})"
        axes.scatter(own["share"], own["regret"], s=16, label=label, linewidths=0, **look(frame, variant))
    failed = found.merge(frame.loc[frame["status"].isin(NOT_RUN), ["case", "variant"]])
    if len(failed):
        axes.scatter(failed["share"], failed["regret"], label=f"the pick failed ({len(failed)})", **FAILURE)
    if len(found):
        spread = spread_of(found["regret"].to_numpy(), found["calls"].to_numpy())
        axes.set_title(f"{regret_text('plotted', spread)}; by the {tree.mode} rules", fontsize=9)
    axes.set(xlabel="cases (%)", ylabel="regret", yscale="log", xlim=(0, 102))
    axes.set_ylim(0.99, 1.03 * found["regret"].to_numpy().max(initial=1.1))
    plain_ticks(axes.yaxis)
    legend(axes)
    return figure


def shade_regions(axes: Axes, frame: pd.DataFrame, table: Table, x: str, y: str) -> None:
    """What the table picks over two sizes, for contiguous inputs and otherwise the most typical case of `frame`."""
    first = frame.iloc[0]
    with located(table.source):
        tree = table.for_timer(first["op"], frame.attrs["environments"][first["environment"]])
    cases = [case_of(key) for key in frame["case"].unique()]
    plane = Plane(tree.op, cases, x, y)
    edges = [np.geomspace(*limits, plane.cells + 1) for limits in (axes.get_xlim(), axes.get_ylim())]
    xs, ys = (np.maximum(np.sqrt(edge[:-1] * edge[1:]).round(), 1).astype(int).tolist() for edge in edges)

    @functools.cache
    def pick(across: int, up: int) -> str:
        case = plane.case_at(across, up)
        return "" if case is None else tree.choose_for(case)

    names, picked = np.unique([[pick(across, up) for across in xs] for up in ys], return_inverse=True)
    picked = picked.reshape(plane.cells, plane.cells)
    colours = np.array([to_rgba(look(frame, name)["color"], _SHADE if name else 0) for name in names])
    axes.pcolormesh(edges[0], edges[1], colours[picked], zorder=0, rasterized=True)
    across, up = edges
    row, column = np.nonzero(picked[:, 1:] != picked[:, :-1])
    axes.vlines(across[column + 1], up[row], up[row + 1], color="#444", linewidth=0.8)
    row, column = np.nonzero(picked[1:] != picked[:-1])
    axes.hlines(up[row + 1], across[column], across[column + 1], color="#444", linewidth=0.8)
    for name, colour in zip(names, colours, strict=True):
        if name:
            axes.fill([], [], color=colour, label=f"table: {as_text(name)}")
    shown = (x, y, "shape", "dim") if tree.op.dim else (x, y)
    settings = [f"{name}={str(value).lower()}" for name, value in plane.typical.args if name not in shown]
    title = f"Shaded: the table's {tree.mode} rules at {', '.join([*settings, plane.typical.dtype])}"
    axes.set_title(as_text(title), fontsize=9, wrap=True)
