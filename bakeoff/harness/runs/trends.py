"""What happened to each case and variant in a history: its changes of speed, and where it failed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bakeoff.harness.common import FAULTS, Status
from bakeoff.harness.runs.change_points import changes
from bakeoff.harness.runs.estimates import NOISE_ALLOWANCE
from bakeoff.harness.runs.history_file import setting_of


class Event(NamedTuple):
    """`before` and `after` are rows. What happened lies in the commits after the first, up to the second."""

    before: Any  # None if it already failed at the first commit that was measured
    after: Any
    ratios: tuple[float, float, float] | None = None  # of a change of speed, with its 95% interval

    @property
    def is_worse(self) -> bool:
        return self.ratios[0] > 1 if self.ratios else self.after.status in FAULTS


@dataclass(frozen=True)
class Trend:
    setting: tuple[str, str]  # the hardware and the timer
    op: str
    case: str
    variant: str
    rows: pd.DataFrame  # the oldest commit first
    events: list[Event]


def trends(frame: pd.DataFrame) -> list[Trend]:
    """`frame` has rows of a history."""
    limit, environments = math.log1p(frame.attrs["threshold"]), frame.attrs["environments"]
    settings = frame["environment"].map({number: setting_of(found) for number, found in environments.items()})
    frame = frame.copy(deep=False)
    frame.attrs = {}  # pandas would copy them for every group
    groups, found = frame.groupby([settings, "op", "case", "variant"], sort=False), []
    for (setting, op, case, variant), rows in groups:
        events = [*_changes_of_speed(rows, limit, groups.ngroups), *_changes_of_status(rows)]
        found.append(Trend(setting, op, case, variant, rows, sorted(events, key=lambda event: event.after.position)))
    return found


def _changes_of_speed(rows: pd.DataFrame, limit: float, series_count: int) -> Iterator[Event]:
    timed = rows.dropna(subset="ratio")
    errors = np.maximum(timed["ratio_error"], timed["noisy"] * NOISE_ALLOWANCE / 2).to_numpy()
    freedom, points = (timed["replicates"] * 2 // 3).sum(), list(timed.itertuples())  # a third may be trimmed
    for before, after, size in changes(np.log(timed["ratio"].to_numpy()), errors, freedom, limit, series_count):
        yield Event(points[before], points[after], size.as_ratios())


def _changes_of_status(rows: pd.DataFrame) -> Iterator[Event]:
    """A commit that does not run the case says nothing either way."""
    judged = [row for row in rows.itertuples() if row.status in (*FAULTS, Status.OK)]
    for before, after in zip([None, *judged], judged, strict=False):
        if after.status != (before.status if before else Status.OK):
            yield Event(before, after)
