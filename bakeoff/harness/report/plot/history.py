"""Times over the commits of a history."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bakeoff.harness.common import FAULTS, InvalidArgument
from bakeoff.harness.common.git import short
from bakeoff.harness.report.plot.canvas import FAILURE, MOST_DRAWN, as_text, plain_ticks
from bakeoff.harness.report.show.trends import TrendSection, trend_sections
from bakeoff.harness.runs.frame import of_a_history

_PANEL_INCHES, _INTERVAL = 1.5, 1.96
_WORSE, _BETTER, _LINE = "#D55E00", "#009E73", "#0072B2"


def trend(frame: pd.DataFrame) -> Figure:
    """A panel for each case and variant, those with a change first. Change points are shaded, and failures crossed.

    bakeoff.plot.trend(bakeoff.load("history.db")).savefig("trend.png")
    """
    if not of_a_history(frame) or len(parts := trend_sections(frame)) != 1:
        raise InvalidArgument("this takes rows of a history, of one op on one kind of hardware")
    return trend_figure(parts[0])


def trend_figure(part: TrendSection) -> Figure:
    drawn = sorted(part.trends, key=lambda one: not one.events)[:MOST_DRAWN]
    figure = Figure(figsize=(9, 1 + _PANEL_INCHES * len(drawn)), layout="constrained")
    panels = figure.subplots(len(drawn), sharex=True, squeeze=False)[:, 0]
    figure.suptitle(as_text(f"{part.title}: time over that at the first commit"), fontsize=10)
    for axes, one in zip(panels, drawn, strict=True):
        timed = one.rows.dropna(subset="ratio")
        ratios = timed["ratio"] / (timed["ratio"].iloc[0] if len(timed) else 1)
        low, high = (ratios * np.exp(way * _INTERVAL * timed["ratio_error"]) for way in (-1, 1))
        axes.vlines(timed["position"], low, high, color=_LINE, linewidth=0.8)
        axes.plot(timed["position"], ratios, color=_LINE, marker=".", linewidth=1)
        for event in (event for event in one.events if event.ratios):
            colour = _WORSE if event.is_worse else _BETTER
            axes.axvspan(event.before.position, event.after.position, color=colour, alpha=0.2, linewidth=0)
        failed = one.rows.loc[one.rows["status"].isin(FAULTS), "position"]
        axes.scatter(failed, [0.92] * len(failed), transform=axes.get_xaxis_transform(), **FAILURE)
        room = 1 + 2 * part.threshold
        axes.set(yscale="log", ylim=(min([1, *ratios]) / room, max([1, *ratios]) * room))
        plain_ticks(axes.yaxis)
        axes.set_title(as_text(f"{one.variant}, {part.labels[one.case]}"), fontsize=9, loc="left")
        axes.grid(color="#e4e4e4", linewidth=0.6)
        axes.spines[["top", "right"]].set_visible(False)
    commits = part.rows.drop_duplicates("position")
    ticks = commits.iloc[np.unique(np.linspace(0, len(commits) - 1, 8).round().astype(int))]
    names = [f"{short(row.commit)}\n{row.commit_date[:10]}" for row in ticks.itertuples()]
    panels[-1].set_xticks(ticks["position"], names, fontsize=8)
    return figure
