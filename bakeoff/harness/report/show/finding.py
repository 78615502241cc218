"""What a run found, and what to do about it, in a sentence or two."""

import pandas as pd

from bakeoff.harness.common import FAULTS
from bakeoff.harness.report.show.summary import fastest, geomean
from bakeoff.harness.runs.noise import is_noisy

# A rule that could gain less than this is not worth having.
_WORTH_A_RULE = 1.05


def finding(rows: pd.DataFrame, baseline: str) -> str:
    """`rows` are of one op in one environment, without the speed-ups that rest on noise."""
    failed = _failed(rows)
    names = ", ".join(failed[:3]) + (f" and {len(failed) - 3} more" if len(failed) > 3 else "")
    return " ".join([*([f"{names} failed."] if failed else []), _of_speed(rows, baseline)])


def recommendation(rows: pd.DataFrame, baseline: str) -> str:
    """One variant or a rule, or "" if the rows cannot tell. It leaves out what a fit would by default."""
    is_free = (rows["precision"].fillna("") == "") & (rows["overwrites"].fillna("") == "")
    usable = rows[is_free & ~rows["variant"].isin(_failed(rows))]
    usable = usable[~usable["case"].isin(usable.loc[is_noisy(usable), "case"])].dropna(subset="speedup")
    # Where a variant has no time, the baseline answers.
    speedups = usable.pivot_table(index="case", columns="variant", values="speedup").fillna(1)
    if baseline not in speedups or min(speedups.shape) < 2:
        return ""
    alone = speedups.apply(geomean)
    best, gain = alone.idxmax(), geomean(speedups.max(axis=1)) / alone.max()
    if gain >= _WORTH_A_RULE:
        return f"Fit a dispatch rule (`bakeoff fit`): it can gain up to {gain:.2f}x over {best} alone."
    if alone[best] < _WORTH_A_RULE:
        return f"Keep {baseline}: on these cases, no variant that passed is clearly faster."
    return f"Use {best} for calls like these, once it has been fuzzed: a dispatch rule would gain under 5%."


def _failed(rows: pd.DataFrame) -> list[str]:
    return list(rows.loc[rows["status"].isin(FAULTS) & (rows["known_fault"] == ""), "variant"].unique())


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
