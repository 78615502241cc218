"""How each variant did over a set of cases."""

import numpy as np
import pandas as pd

from bakeoff.harness.common import FAULTS, Status
from bakeoff.harness.runs.noise import is_noisy, unsettled_cases, with_steady_speedups


def geomean(ratios: pd.Series) -> float:
    """The geometric mean of the ratios that exist, or NaN if none does."""
    return float(np.exp(np.log(ratios.astype(float)).mean()))


def fastest(frame: pd.DataFrame) -> pd.DataFrame:
    """The winning row of each case that has an `ok` one, unless noise leaves it open. Of equals, the first wins."""
    settled = frame[(frame["status"] == Status.OK) & ~frame["case"].isin(unsettled_cases(frame))]
    return settled.sort_values("time_us", kind="stable").drop_duplicates("case")


def precision_of(own: pd.DataFrame) -> str:
    """The precision that the variant of these rows declares, or ""."""
    return ", ".join(own["precision"].dropna().unique())


def summarise(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each variant. `frame` holds one op in one environment.

    Geomeans over different cases say nothing of each other. So the variants that have a time on every case that any
    has one on come first, the fastest leading. Those with `is_partial` follow, by their wins.
    """
    timed = frame.loc[frame["status"] == Status.OK, "case"].nunique()
    wins = fastest(frame)["variant"].value_counts()
    rows = []
    for name, own in with_steady_speedups(frame).groupby("variant", sort=False):
        faulty, compared = own["status"].isin(FAULTS), own.dropna(subset="speedup")
        worst = compared.loc[compared["speedup"].idxmin()] if len(compared) else {}
        rows.append(
            {
                "variant": name,
                "cases": len(own),
                "ok": int((own["status"] == Status.OK).sum()),
                "is_partial": (own["status"] == Status.OK).sum() < timed,
                "taken": int((own["status"] != Status.UNSUPPORTED).sum()),
                "time_us": geomean(own["time_us"].where(own["status"] == Status.OK)),
                "geomean": geomean(compared["speedup"]),
                "wins": int(wins.get(name, 0)),
                "floor_share": geomean(own["floor_share"].where((own["floor_share"] > 0) & ~is_noisy(own))),
                "worst": worst.get("speedup", np.nan),
                "worst_case": worst.get("case"),
                "failures": int((faulty & (own["known_fault"] == "")).sum()),
                "not_ok": _tally(own["status"].mask(faulty & (own["known_fault"] != ""), "known fault")),
            }
            | _accuracy_and_rates(own)
        )
    summary = pd.DataFrame(rows)
    whole = summary[~summary["is_partial"]].sort_values(["geomean", "time_us"], ascending=[False, True], kind="stable")
    return pd.concat(
        [whole, summary[summary["is_partial"]].sort_values(["wins", "ok"], ascending=False, kind="stable")]
    )


def _accuracy_and_rates(own: pd.DataFrame) -> dict[str, object]:
    """The largest error and the best rates over the `ok` cases."""
    judged = own.loc[own["status"] == Status.OK, ["error_ulps", "gb_per_s", "tflop_per_s"]]
    overwrites = " ".join(own["overwrites"].dropna().unique())
    return {"precision": precision_of(own), "overwrites": overwrites, **judged.astype(float).max()}


def _tally(statuses: pd.Series) -> str:
    counts = statuses[~statuses.isin([Status.OK, Status.UNSUPPORTED])].value_counts()
    return ", ".join(f"{count} {status}" for status, count in counts.items())
