"""Which conclusions noisy rows rule out. Each function takes rows of `load`."""

import pandas as pd

from bakeoff.harness.common import Status
from bakeoff.harness.measure.timing.statistics import BEYOND_NOISE, NOISY_SPREAD

RETAKE = "repeat the sweep or the tune with --retake-noisy"
_NO_WIN = f"A noisy time decides no gap under {BEYOND_NOISE}x"


def is_noisy(rows: pd.DataFrame, column: str = "noisy") -> pd.Series:
    """Whether each row is noisy. None is, if the user has dropped that column."""
    return rows[column].eq(True) if column in rows else pd.Series(False, rows.index)


def with_steady_speedups(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows without the speed-ups that rest on a noisy time, either the row's own or the baseline's."""
    return rows.assign(speedup=rows["speedup"].mask(is_noisy(rows) | is_noisy(rows, "noisy_baseline")))


def unsettled_cases(rows: pd.DataFrame) -> set[str]:
    """The cases in which noise may have decided the winner.

    A row that is only imprecise is no faster than its interval allows. A disturbed one may be much faster.
    """
    timed = rows[rows["status"] == Status.OK]
    if not (noisy := is_noisy(timed)).any():
        return set()
    timed = timed.assign(noisy=noisy).sort_values("time_us", kind="stable")
    cases = timed.groupby(["environment", "case"])
    best = cases[["time_us", "high_us", "noisy"]].transform("first")
    may_be_faster = timed["noisy"] & ((timed["disturbance"] != "") | (timed["low_us"] <= best["time_us"]))
    is_rival = (cases.cumcount() > 0) | (cases["time_us"].transform("size") == 1)
    is_near = timed["low_us"] <= BEYOND_NOISE * best["high_us"]
    return set(timed.loc[is_rival & is_near & (best["noisy"] | may_be_faster), "case"])


def noise_notice(rows: pd.DataFrame) -> str:
    """How many times are noisy, why, and what to do about it; "" if none is."""
    noisy = rows[is_noisy(rows)]
    if noisy.empty:
        return ""
    count = f"{len(noisy):,} of {rows['time_us'].count():,} times {'is' if len(noisy) == 1 else 'are'} noisy"
    causes = noisy.loc[noisy["disturbance"] != "", "disturbance"]
    if causes.empty:
        return f"{count} (an interval over +-{NOISY_SPREAD:.0%}). {_NO_WIN}: {RETAKE}."
    return (
        f"The machine was busy ({causes.mode().iloc[0]}), and {count}. {_NO_WIN}: "
        f"stop the other programs, and {RETAKE}."
    )
