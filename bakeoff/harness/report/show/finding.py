"""What a run found, in a sentence or two."""

import pandas as pd

from bakeoff.harness.common import FAULTS
from bakeoff.harness.report.show.summary import fastest, geomean
from bakeoff.harness.runs.noise import is_noisy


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
    leader = wins.index[0]
    # Noise leaves some cases out of each figure, and a figure from other cases than the summary's would contradict it.
    is_of_the_leader = len(wins) == 1 or is_noisy(rows).any()
    gain = geomean(rows.loc[rows["variant"] == leader, "speedup"] if is_of_the_leader else winners["speedup"])
    if rows.dropna(subset="time_us")["variant"].nunique() == 1:
        return f"Only {leader} has a time."
    won = "all" if wins.iloc[0] == cases else f"{wins.iloc[0]:,} of"
    share = "" if cases == 1 else f" on {won} {cases:,} cases"
    if pd.isna(gain) or (is_of_the_leader and leader == baseline):
        return f"{leader} is fastest{share}."
    if is_of_the_leader:
        return f"{leader} is fastest{share}, {gain:.2f}x as fast as {baseline}{'' if cases == 1 else ' in geomean'}."
    return f"{leader} is fastest{share}. The best variant of each case is {gain:.2f}x as fast as {baseline} in geomean."
