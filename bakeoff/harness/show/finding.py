"""What a run found, in a sentence or two."""

import pandas as pd

from bakeoff.harness.core.status import FAULTS
from bakeoff.harness.show.summary import fastest, geomean


def finding(rows: pd.DataFrame, baseline: str) -> str:
    """`rows` are of one op in one environment, without the speed-ups that rest on noise."""
    failed = rows.loc[rows["status"].isin(FAULTS) & (rows["known_fault"] == ""), "variant"].unique()
    names = ", ".join(failed[:3]) + (f" and {len(failed) - 3} more" if len(failed) > 3 else "")
    return " ".join([_of_speed(rows, baseline), *([f"{names} failed."] if len(failed) else [])])


def _of_speed(rows: pd.DataFrame, baseline: str) -> str:
    winners, cases = fastest(rows), rows["case"].nunique()
    if winners.empty:
        return "Noise leaves the fastest variant open." if rows["time_us"].notna().any() else "No variant has a time."
    wins = winners["variant"].value_counts()
    leader, gain = wins.index[0], geomean(winners["speedup"])
    if rows.dropna(subset="time_us")["variant"].nunique() == 1:
        return f"Only {leader} has a time."
    won = "all" if wins.iloc[0] == cases else f"{wins.iloc[0]:,} of"
    share = "" if cases == 1 else f" on {won} {cases:,} cases"
    if pd.isna(gain) or list(wins.index) == [baseline]:
        return f"{leader} is fastest{share}."
    if len(wins) == 1:
        return f"{leader} is fastest{share}, {gain:.2f}x as fast as {baseline}{'' if cases == 1 else ' in geomean'}."
    return f"{leader} is fastest{share}. The best variant of each case is {gain:.2f}x as fast as {baseline} in geomean."
