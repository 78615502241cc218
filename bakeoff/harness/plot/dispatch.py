"""Figures of a dispatch table: its regions, and its regret."""

import json

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from bakeoff.harness.core import Case
from bakeoff.harness.core.errors import located
from bakeoff.harness.fitting.regrets import regrets
from bakeoff.harness.tables.table import Table
from bakeoff.harness.tables.tree import Tree
from bakeoff.harness.plot.canvas import FAILURE, NOT_RUN, as_text, canvas, legend, look
from bakeoff.harness.show.summary import geomean

_CELLS = 120
_SHADE = 0.17


def regret(frame: pd.DataFrame, table: Table, *, graph: bool | None = None) -> Figure:
    """The cost of the table's choice over that of the best variant, from the best case to the worst."""
    figure, axes = canvas(frame, "Regret of the table")
    found = regrets(frame, table, graph=graph).sort_values("regret")
    found["share"] = 100 * np.arange(1, len(found) + 1) / max(len(found), 1)
    for variant, own in found.groupby("variant"):
        label = f"picks {as_text(variant)} ({len(own)})"
        axes.scatter(own["share"], own["regret"], s=16, label=label, linewidths=0, **look(frame, variant))
    failed = found.merge(frame.loc[frame["status"].isin(NOT_RUN), ["case", "variant"]])
    if len(failed):
        axes.scatter(failed["share"], failed["regret"], label=f"the pick failed ({len(failed)})", **FAILURE)
    if len(found):
        spread = f"95th percentile {found['regret'].quantile(0.95):.2f}, worst {found['regret'].max():.2f}"
        axes.set_title(f"geomean {geomean(found['regret']):.3f}, {spread}", fontsize=9)
    axes.set(xlabel="cases (%)", ylabel="regret", yscale="log", xlim=(0, 102))
    axes.set_ylim(0.99, 1.03 * found["regret"].to_numpy().max(initial=1.1))
    for set_formatter in (axes.yaxis.set_major_formatter, axes.yaxis.set_minor_formatter):
        set_formatter(FormatStrFormatter("%.3g"))
    legend(axes)
    return figure


def shade_regions(axes: Axes, frame: pd.DataFrame, table: Table) -> None:
    """What the table picks over n and rows, for contiguous rows and otherwise the most typical case of `frame`."""
    first = frame.iloc[0]
    with located(table.source):
        tree = table.for_timer(first["op"], frame.attrs["environments"][first["environment"]])
    typical = _typical(frame, tree)
    edges = [np.geomspace(*limits, _CELLS + 1) for limits in (axes.get_xlim(), axes.get_ylim())]
    ns, rows = (np.maximum(np.sqrt(edge[:-1] * edge[1:]).round(), 1).astype(int).tolist() for edge in edges)
    counts = [arg for arg in tree.op.args if arg.is_count]

    def pick(count: int, n: int) -> str:
        shape, dim = ((n, count), 0) if typical.dim < len(typical.shape) - 1 else ((count, n), 1)
        fitting = {arg.name: min(getattr(typical, arg.name), arg.most(n)) for arg in counts}
        return tree.choose_for(typical.replace(shape=shape, dim=dim, layout=Case.layout, **fitting))

    names, picked = np.unique([[pick(count, n) for n in ns] for count in rows], return_inverse=True)
    picked = picked.reshape(_CELLS, _CELLS)
    colours = np.array([to_rgba(look(frame, name)["color"], _SHADE) for name in names])
    axes.pcolormesh(edges[0], edges[1], colours[picked], zorder=0, rasterized=True)
    across, up = edges
    row, column = np.nonzero(picked[:, 1:] != picked[:, :-1])
    axes.vlines(across[column + 1], up[row], up[row + 1], color="#444", linewidth=0.8)
    row, column = np.nonzero(picked[1:] != picked[:-1])
    axes.hlines(up[row + 1], across[column], across[column + 1], color="#444", linewidth=0.8)
    for name, colour in zip(names, colours, strict=True):
        axes.fill([], [], color=colour, label=f"table: {as_text(name)}")
    settings = [f"{name}={str(value).lower()}" for name, value in typical.args]
    axes.set_title(
        as_text(f"Shaded: the table's {tree.mode} rules at {', '.join([*settings, typical.dtype])}"), fontsize=9
    )


def _typical(frame: pd.DataFrame, tree: Tree) -> Case:
    cases = [Case.from_data(json.loads(key)) for key in frame["case"].unique()]
    cases.sort(key=lambda case: case.dim < len(case.shape) - 1)

    def usual(name: str, is_count: bool) -> object:
        values = [getattr(case, name) for case in cases]
        return sorted(values)[len(values) // 2] if is_count else max(dict.fromkeys(values), key=values.count)

    settings = {arg.name: usual(arg.name, arg.is_count) for arg in tree.op.args}
    return cases[len(cases) // 2].replace(dtype=usual("dtype", False), **settings)
