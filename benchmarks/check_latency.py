"""How long a warm `bakeoff.check` takes on a small problem, for each kind of verdict.

    python benchmarks/check_latency.py [--device cpu] [--pause 2] [--rounds 5]

The pause stands for the time in which a loop writes its next solution. The next solution's process starts meanwhile.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import bakeoff

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(256, 256), nn.LayerNorm(256)

    def forward(self, x):
        return self.norm(self.linear(x).relu())

get_inputs, get_init_inputs = lambda: [torch.rand(64, 256)], list
"""
FORWARDS = {
    "right, and timed": "self.norm(self.linear(x).clamp(min=0))",
    "wrong numbers": "self.norm(self.linear(x))",
    "wrong under random weights": "nn.functional.layer_norm(self.linear(x).relu(), [256])",
    "a syntax error": "(",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--pause", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options, seconds = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        (problem := Path(folder, "problem.py")).write_text(PROBLEM)
        for number in range(1 + options.rounds):
            for what, forward in FORWARDS.items():
                text = f"# {number}\nclass ModelNew(Model):\n    def forward(self, x):\n        return {forward}\n"
                time.sleep(options.pause)
                start = time.monotonic()
                (judgement,) = bakeoff.check(problem, {"attempt": text}, device=options.device)
                seconds[what, judgement.verdict].append(time.monotonic() - start)
    for (what, verdict), (first, *warm) in seconds.items():
        print(f"{what} ({verdict}): {statistics.median(warm):.2f} s, at most {max(warm):.2f}; the first {first:.1f} s")


if __name__ == "__main__":
    main()
