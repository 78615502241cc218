"""How often `bakeoff gate` is wrong: on identical code, and with one case of twenty made slower.

python benchmarks/gate_error_rates.py [--runs 40] [--threshold 0.1] [--slowdown 0.3] [--sides git] [--lanes 2]

With `--sides variants` one process times both sides. With `--sides git` each side has its own.
With `--lanes`, that many gates run at once, each on its own share of the cores.
"""

import argparse
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

SHAPES = [(rows, elements // rows + rows) for elements in (2**15, 2**16, 2**17, 2**18) for rows in (2, 8, 16, 32, 64)]
EXITS = {0: "passed", 1: "failed", 3: "undecided"}


def prepare(folder: Path) -> None:
    """In the one commit, `second` is never slowed."""
    (folder / "spec.csv").write_text("op,shape\n" + "".join(f"sum,{rows}x{n}\n" for rows, n in SHAPES))
    source = Path(__file__).with_name("gate_plugin.py")
    (folder / "plugin.py").write_text(source.read_text().replace('"GATE_SLOW_N"', '"UNSET"'))
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Baseline"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    shutil.copy(source, folder / "plugin.py")


def gate(folder: Path, options: argparse.Namespace, seed: int, slow: tuple[int, int] | None) -> tuple[str, list[str]]:
    """The outcome, and the cases that failed."""
    by_git = options.sides == "git" or (options.sides == "both" and seed % 2)
    sides = ["--baseline=git:HEAD", "--variant=second"] if by_git else ["--baseline=first", "--candidate=second"]
    command = [sys.executable, "-m", "bakeoff", "gate", "spec.csv", "--plugin=plugin.py", "--format=junit", *sides]
    command += [f"--threshold={options.threshold}", f"--seed={seed}"]
    variables = {"GATE_SLOW_N": str(slow[1] if slow else 0), "GATE_SLOWDOWN": str(options.slowdown)}
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode not in EXITS or not done.stdout:
        raise SystemExit(done.stderr)
    failed = [test.attrib["name"] for test in ElementTree.fromstring(done.stdout).findall(".//failure/..")]
    return EXITS[done.returncode], failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=40, help="of each kind")
    parser.add_argument("--first", type=int, default=0, help="the first run's seed, to go on from an earlier call")
    parser.add_argument("--threshold", type=float, default=0.1)
    parser.add_argument("--slowdown", type=float, default=0.3)
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin no run after this time")
    parser.add_argument("--sides", choices=["variants", "git", "both"], default="both", help="both: in turns")
    parser.add_argument("--lanes", type=int, default=1)
    options = parser.parse_args()

    outcomes: dict[str, Counter[str]] = {"identical": Counter(), "slowed": Counter()}
    seconds: dict[str, list[float]] = {kind: [] for kind in outcomes}
    deadline = time.monotonic() + options.seconds
    cores = sorted(os.sched_getaffinity(0))
    shares = [cores[lane :: options.lanes] for lane in range(options.lanes)]

    def one_run(seed: int, kind: str) -> None:
        if (start := time.monotonic()) > deadline:
            return
        slow = SHAPES[7 * seed % len(SHAPES)] if kind == "slowed" else None
        outcome, failed = gate(Path(folder), options, seed, slow)
        if slow and outcome == "failed":
            right = [name for name in failed if " {}x{} ".format(*slow) in name]
            outcome = "caught" if failed == right else "caught, with a false alarm" if right else "false alarm"
        outcomes[kind][outcome] += 1
        seconds[kind].append(time.monotonic() - start)
        print(f"{kind} {seed}: {outcome} in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)

    # A thread's affinity passes to the processes that it starts.
    lanes = ThreadPoolExecutor(options.lanes, initializer=lambda: os.sched_setaffinity(0, shares.pop()))
    with tempfile.TemporaryDirectory() as folder, lanes:
        prepare(Path(folder))
        seeds = range(options.first, options.first + options.runs)
        for run in [lanes.submit(one_run, seed, kind) for seed in seeds for kind in outcomes]:
            run.result()
    for kind, counts in outcomes.items():
        tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        times = f"median {statistics.median(seconds[kind]):.0f} s, longest {max(seconds[kind]):.0f} s"
        print(f"{kind}, {counts.total()} runs: {tally}; {times}")


if __name__ == "__main__":
    main()
