"""`tune`'s choice of cases against a random one, for equal numbers of cases, replayed on stored H100 times.

python benchmarks/sampling.py [--seeds 10]

Both pick from the cases of a random spec, and are judged on those of another seed. Choosing's own time is not charged.
"""

import argparse
import random
import statistics
import time

import numpy as np
from ship_tables import ROOT

import bakeoff
from bakeoff.harness.fitting import quality
from bakeoff.harness.fitting.fit import problems
from bakeoff.harness.tuning.tune import OPENING, next_round, round_size
from bakeoff.harness.tuning.uncertainty import expected_regret

BUDGETS = {"topk": (60, 150, 400), "sort": (40, 100, 250)}


def by_doubt(learner, pool, order: list[int], budget: int, rng: random.Random) -> list[int]:
    chosen = order[: int(OPENING * budget)]
    while len(chosen) < budget:
        rest = sorted(set(order) - set(chosen))
        generator = np.random.default_rng(rng.getrandbits(64))
        scores = expected_regret(learner, pool.take(np.array(chosen)), [pool.cases[at] for at in rest], generator)
        chosen += (rest[at] for at in next_round(scores, min(round_size(len(chosen)), budget - len(chosen)), rng))
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    for op, budgets in BUDGETS.items():
        rows, fresh = (bakeoff.load(ROOT / "results" / f"h100-{op}-{name}.db") for name in ("random", "fresh"))
        problem = problems(rows, (), "torch", 48)[-1]
        learner, pool, test = (
            problem.learner,
            problem.costs,
            problems(fresh, set(rows["variant"]), "torch", 48)[-1].costs,
        )
        for budget in budgets:
            regrets, seconds = {"random": [], "doubt": []}, []
            for rng in map(random.Random, seeds):
                order, start = rng.sample(range(len(pool.cases)), len(pool.cases)), time.monotonic()
                picked = {"random": order[:budget], "doubt": by_doubt(learner, pool, order, budget, rng)}
                seconds.append(time.monotonic() - start)
                for way, places in picked.items():
                    tree = learner.learn(pool.take(np.array(places)))
                    regrets[way].append(quality.figures(test, quality.picks(tree, test), {})["regret_geomean"])
            means = (
                f"{w} {statistics.mean(r):.3f} +- {statistics.stdev(r) / len(r) ** 0.5:.3f}" for w, r in regrets.items()
            )
            print(
                f"{op}, {budget} cases: regret by {', by '.join(means)}; choosing took {statistics.mean(seconds):.1f} s"
            )


if __name__ == "__main__":
    main()
