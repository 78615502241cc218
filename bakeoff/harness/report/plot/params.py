"""How the settings of one family compare."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bakeoff.harness.common import InvalidArgument, Status, unknown
from bakeoff.harness.ops.params import params_of
from bakeoff.harness.report.plot.canvas import as_text, canvas
from bakeoff.harness.report.show.summary import geomean
from bakeoff.harness.runs.noise import is_noisy

_MOST_LABELLED_CELLS = 150


def families(frame: pd.DataFrame) -> list[str]:
    """The families that have a time for several settings, the largest first."""
    names = frame.loc[frame["status"] == Status.OK, "variant"].unique()
    counts = pd.Series([name.partition("[")[0] for name in names if params_of(name)], dtype=object).value_counts()
    return list(counts.index[counts > 1])


def params_map(frame: pd.DataFrame, family: str | None = None, *, x: str | None = None, y: str | None = None) -> Figure:
    """A heat map over two params, by default those with the most values. 1 is the best on every case.

        bakeoff.plot.params_map(bakeoff.load("run.db"), x="tile_m", y="tile_n").savefig("params_map.png")

    A setting's figure is the geomean, over its cases, of its time over the family's best. A cell has the best of the
    settings that share its two params.
    """
    known = families(frame)
    if family is None and not known:
        raise InvalidArgument("no variant in these rows has several settings of its params")
    if family is not None and family not in known:
        raise unknown("family with params", family, known)
    family = family or known[0]
    figure, axes = canvas(frame, f"Time of {family} over that of its best setting on each case")
    rows = frame[frame["variant"].str.startswith(f"{family}[") & (frame["status"] == Status.OK)]
    rows = rows if is_noisy(rows).all() else rows[~is_noisy(rows)]
    regrets = (rows["time_us"] / rows.groupby("case")["time_us"].transform("min")).groupby(rows["variant"]).agg(geomean)
    settings = pd.DataFrame([params_of(name) for name in regrets.index], dtype=object).fillna("-")
    for name in (x, y):
        if name is not None and name not in settings:
            raise unknown("param", name, settings.columns)
    rest = iter(
        [name for name in settings.nunique().sort_values(ascending=False, kind="stable").index if name not in (x, y)]
    )
    names = x or next(rest, ""), y or next(rest, "")
    columns = [settings[name] if name else pd.Series("", settings.index) for name in names]
    ticks = [
        sorted(set(column), key=lambda value: (0, value) if isinstance(value, int | float) else (1, str(value)))
        for column in columns
    ]
    cells = np.full((len(ticks[1]), len(ticks[0])), np.nan)
    for across, up, regret in zip(*columns, regrets, strict=True):
        at = ticks[1].index(up), ticks[0].index(across)
        cells[at] = np.fmin(cells[at], regret)

    worst = max(np.nanmax(cells), 1.1)
    image = axes.imshow(cells, origin="lower", aspect="auto", cmap="viridis_r", norm=LogNorm(1, worst))
    figure.colorbar(image, ticks=np.geomspace(1, worst, 5), format="%.2fx").ax.yaxis.set_minor_locator(NullLocator())
    if cells.size <= _MOST_LABELLED_CELLS:
        for (up, across), value in np.ndenumerate(cells):
            if not np.isnan(value):
                colour = "black" if value < worst**0.5 else "white"
                axes.text(across, up, f"{value:.2f}", ha="center", va="center", fontsize=8, color=colour)
    for axis, name, values in zip((axes.xaxis, axes.yaxis), names, ticks, strict=True):
        every = len(values) // 25 + 1
        axis.set_ticks(range(0, len(values), every), [as_text(str(value)) for value in values[::every]], fontsize=8)
        axis.set_label_text(as_text(name))
    axes.grid(False)
    return figure
