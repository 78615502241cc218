"""The figures of docs/results.md: our best kernel on each case, against the baselines of the same run.

python benchmarks/best_own.py RUN... [--cases] [--from-megabytes N] [--launch-us US]
"""

import argparse

import pandas as pd

import bakeoff
from bakeoff.harness.ops import case_of
from bakeoff.harness.report.show.summary import fastest, geomean

# These call torch, CUB or Thrust for the work.
NOT_OURS = ["torch", "cub", "thrust", "sort_slice", "divide_conquer", "divide_conquer_any", "contiguous_first"]


def best_of_each_case(timed: pd.DataFrame) -> pd.DataFrame:
    best = fastest(timed[~timed["variant"].isin(NOT_OURS)]).sort_index().set_index("case")
    others = timed[timed["variant"].isin(NOT_OURS)]
    return best.assign(against_others=others.groupby("case")["time_us"].min() / best["time_us"])


def with_launch_time(rows: pd.DataFrame, launch_us: float) -> pd.DataFrame:
    """An empty kernel's time differs by 0.2 us from run to run, which moves a small case's floor by 6%."""
    stored = {number: found["launch_us"] for number, found in rows.attrs["environments"].items()}
    floor_us = rows["floor_us"] - rows["environment"].map(stored) + launch_us
    return rows.assign(floor_us=floor_us, floor_share=floor_us / rows["time_us"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--cases", action="store_true", help="list every case")
    parser.add_argument("--from-megabytes", type=float, default=0, help="only cases with so much input")
    parser.add_argument("--launch-us", type=float, help="an empty kernel's time in the floor, instead of the run's")
    options = parser.parse_args()
    for run in options.runs:
        rows = bakeoff.load(run).query("status == 'ok'")
        if options.launch_us:
            rows = with_launch_time(rows, options.launch_us)
        is_large = rows["case"].map(lambda key: case_of(key).input_bytes >= 1e6 * options.from_megabytes)
        for op, timed in rows[is_large].groupby("op"):
            best = best_of_each_case(timed)
            print(
                f"{run}, {op}, {len(best)} cases: {geomean(best['speedup']):.2f}x torch "
                f"(worst {best['speedup'].min():.2f}x), {geomean(best['against_others']):.2f}x the best baseline "
                f"(worst {best['against_others'].min():.2f}x), {1 / geomean(best['floor_share']):.2f}x the floor"
            )
            if options.cases:
                described = best.loc[:, "variant":"values"].dropna(axis=1, how="all")
                figures = best[["time_us", "floor_us", "speedup", "against_others", "peak_bytes"]].round(2)
                print(pd.concat([described, figures], axis=1).to_string(index=False))


if __name__ == "__main__":
    main()
