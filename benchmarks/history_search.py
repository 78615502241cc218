"""How well `bisect` and `history` find what was planted in generated repositories.

    python benchmarks/history_search.py bisect [--tries 20] [--seed 0]
    python benchmarks/history_search.py drift | flat [--tries 20] [--commits 64]

bisect: 64 commits, with merges and six broken ones. One of two cases gets 30% slower at a random commit.
drift:  a line of commits. One of two cases gets 2% slower at each of ten. flat: nothing changes.
The plugin lies outside the repository. All options of the commands are at their defaults.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import bakeoff
from bakeoff.harness.runs.trends import trends
from tests.histories import BREAKAGES, PLUGIN, library, with_a_step, write_history


def command(folder: Path, *words: str) -> subprocess.CompletedProcess[str]:
    (folder / "plugin.py").write_text(PLUGIN)
    (folder / "spec.csv").write_text("op,shape\nsum,8x2049\nsum,16x1024\n")
    whole = [sys.executable, "-m", "bakeoff", *words, "../spec.csv", "--plugin=../plugin.py"]
    done = subprocess.run(whole, cwd=folder / "repository", capture_output=True, text=True)
    if done.returncode not in (0, 3):
        raise SystemExit(done.stderr)
    return done


def bisect(folder: Path, seed: int) -> str:
    graph, culprit, broken = with_a_step(seed)
    slow = graph.descendants(culprit)
    texts = [BREAKAGES[at % 3] if at in broken else library(1.3 if at in slow else 1) for at in range(64)]
    hashes = write_history(folder / "repository", [{"library.py": text} for text in texts], graph.parents)
    done = command(folder, "bisect", f"--good={hashes[0]}", f"--bad={hashes[-1]}")
    if done.stdout.strip() == hashes[culprit]:
        return "right"
    print(done.stderr, file=sys.stderr)
    return "wrong" if done.stdout else "could not tell"


def history(folder: Path, seed: int, count: int, rate: float) -> str:
    start = random.Random(seed).randrange(count - 10)
    slowness = [rate ** min(max(at - start, 0), 10) for at in range(count)]
    hashes = write_history(folder / "repository", [{"library.py": library(one, base=100)} for one in slowness])
    done = command(folder, "history", f"--revisions={hashes[0]}..{hashes[-1]}", "--out=../history.db")
    print(f"planted: commits {start} to {start + 10}" * (rate > 1), done.stdout, sep="\n", file=sys.stderr)
    events = [(one.case, event) for one in trends(bakeoff.load(folder / "history.db")) for event in one.events]
    true = [
        e
        for case, e in events
        if rate > 1 and "2049" in case and e.before.position < start + 10 and e.after.position > start
    ]
    return "a false change point" if len(true) < len(events) else "found" if true else "no change point"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["bisect", "drift", "flat"])
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commits", type=int, default=64, help="of a history")
    options, outcomes, begun = parser.parse_args(), Counter[str](), time.monotonic()
    for seed in range(options.seed, options.seed + options.tries):
        with tempfile.TemporaryDirectory() as folder:
            start = time.monotonic()
            if options.kind == "bisect":
                outcome = bisect(Path(folder), seed)
            else:
                outcome = history(Path(folder), seed, options.commits, 1.02 if options.kind == "drift" else 1)
        outcomes[outcome] += 1
        print(f"{seed}: {outcome} in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    print(f"{options.kind}: {tally}; {(time.monotonic() - begun) / options.tries:.0f} s each")


if __name__ == "__main__":
    main()
