"""How each variant did over a set of cases."""

import numpy as np
import pandas as pd

from bakeoff.harness.core import Status
from bakeoff.harness.core.status import FAULTS


def geomean(ratios: pd.Series) -> float:
    """Of the ratios that exist; NaN if none does."""
    return float(np.exp(np.log(ratios.astype(float)).mean()))


def fastest(frame: pd.DataFrame) -> pd.DataFrame:
    """The winning row of each case that has an `ok` one. Of equal times, the first wins."""
    return frame[frame["status"] == Status.OK].sort_values("time_us", kind="stable").drop_duplicates("case")


def summarise(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each variant, the fastest first. `frame` holds one op in one environment."""
    wins = fastest(frame)["variant"].value_counts()
    rows = []
    for name, own in frame.groupby("variant", sort=False):
        faulty, compared = own["status"].isin(FAULTS), own.dropna(subset="speedup")
        worst = compared.loc[compared["speedup"].idxmin()] if len(compared) else {}
        rows.append(
            {
                "variant": name,
                "cases": len(own),
                "ok": int((own["status"] == Status.OK).sum()),
                "geomean": geomean(compared["speedup"]),
                "wins": int(wins.get(name, 0)),
                "floor_share": geomean(own["floor_share"].where(own["floor_share"] > 0)),
                "worst": worst.get("speedup", np.nan),
                "worst_case": worst.get("case"),
                "failures": int((faulty & (own["known_fault"] == "")).sum()),
                "not_ok": _tally(own["status"].mask(faulty & (own["known_fault"] != ""), "known fault")),
            }
        )
    return pd.DataFrame(rows).sort_values("geomean", ascending=False, kind="stable")


def _tally(statuses: pd.Series) -> str:
    counts = statuses[statuses != Status.OK].value_counts()
    return ", ".join(f"{count} {status}" for status, count in counts.items())
