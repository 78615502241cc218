"""The figures of the shipped tables: regret on fresh shapes, the drop-ins against torch, and the cost of choosing.

python benchmarks/dispatch_quality.py            from the runs in results/
python benchmarks/dispatch_quality.py FOLDER     the regret alone, from the fresh runs in that folder
python benchmarks/dispatch_quality.py --choosing on this machine's default device

For another GPU, fill the folder with `refresh_results.py --out FOLDER h100-topk-fresh h100-sort-fresh`.
"""

import statistics
import sys
import timeit
from pathlib import Path

from ship_tables import ROOT, training_rows

import bakeoff
from bakeoff.harness.report.show.summary import geomean

TABLES = ROOT / "bakeoff" / "dropin" / "tables"
FRESH = {(op, mode): f"{op}-fresh" for op in ("topk", "sort") for mode in ("eager", "graph")}


def regret_on_fresh_shapes(folder: Path) -> None:
    table, seen = bakeoff.load_table(TABLES / "h100.json"), training_rows("h100").set_index(["op", "shape"]).index
    for (op, mode), run in FRESH.items():
        rows = bakeoff.load(folder / f"h100-{run}.db")
        rows = rows[~rows.set_index(["op", "shape"]).index.isin(seen)]
        regret = bakeoff.regrets(rows, table, graph=mode == "graph")["regret"]
        print(
            f"{op}, {mode}, {len(list(table.find(op, mode).rules()))} leaves, {len(regret)} unseen shapes: regret "
            f"{geomean(regret):.3f}, 95th percentile {regret.quantile(0.95):.2f}, worst {regret.max():.2f}"
        )


def drop_ins_against_torch() -> None:
    for run in sorted((ROOT / "results").glob("*-dropin-*.db")):
        for op, rows in bakeoff.load(run).groupby("op"):
            times = rows.pivot(index="case", columns="variant", values="time_us").dropna()
            ratio = times["torch"] / times["dropin"]
            slower = (ratio < 1 / 1.1) & (times["dropin"] - times["torch"] > 5)
            print(
                f"{run.stem}, {op}, {len(times)} cases: {geomean(ratio):.2f}x torch, worst {ratio.min():.2f}x; "
                f"{slower.sum()} ({slower.mean():.1%}) are more than 10% and 5 us slower"
            )


def cost_of_choosing() -> None:
    import torch

    from bakeoff.dropin.choice import choice_for

    device = "cuda" if torch.cuda.is_available() else "cpu"
    whole = bakeoff.load_table(TABLES / ("h100.json" if device == "cuda" else "cpu.json"))
    exported: dict = {}
    exec(bakeoff.export(whole, "python", op="topk"), exported)
    x = torch.empty(64, 20_000, device=device)
    ways = {
        "in a drop-in": lambda x: choice_for("topk", x, 50, 1, True, True),
        "Table.choose": lambda x: whole.choose(x, 50, 1, op="topk"),
        "the Python export": lambda x: exported["choose_topk"](x.shape, x.stride(), 1, "float32", 50),
    }
    for name, choose in ways.items():
        choose(x)
        again = statistics.median(timeit.repeat(lambda choose=choose: choose(x), number=10_000, repeat=9)) * 100
        fresh = [x[:, :n] for n in range(10_000, 12_000)]
        first = timeit.timeit(lambda choose=choose, fresh=fresh: list(map(choose, fresh)), number=1) * 1e6 / len(fresh)
        print(f"{name}, on {device}: {again:.2f} us a call, and {first:.1f} us for a shape that is new")


if __name__ == "__main__":
    if sys.argv[1:] == ["--choosing"]:
        cost_of_choosing()
    elif sys.argv[1:]:
        regret_on_fresh_shapes(Path(sys.argv[1]))
    else:
        regret_on_fresh_shapes(ROOT / "results")
        drop_ins_against_torch()
