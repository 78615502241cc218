"""How often the test of a distribution finds a rate or a temperature that is off, on one case.

    python benchmarks/random_power.py [--seeds 10] [--quick] [--device cpu]

It makes as many calls as a sweep allows, or with --quick as many as the fuzzer does. An error of 0% is the control.
"""

import argparse
import runpy
import time
from pathlib import Path

from bakeoff.harness.common import WrongResult
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.distribution import require_distribution
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.arguments import Arguments

OPS = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "plugins" / "random_ops.py"))
ERRORS = (0, 0.05, 0.1, 0.2)
VARIANTS = {
    "dropout": lambda off: lambda x, p: OPS["dropped"](x, p, OPS["uniform"](x.shape, x) / (1 + off)),
    "sample": lambda off: lambda logits, temperature: OPS["walks_backwards"](logits, temperature * (1 + off)),
}
CASES = [
    ("dropout", {"rows": 4, "d": 16, "p": 0.1}),
    ("dropout", {"rows": 256, "d": 1024, "p": 0.1}),
    ("dropout", {"rows": 256, "d": 1024, "p": 0.1, "dtype": "bfloat16"}),
    ("dropout", {"rows": 256, "d": 1024, "p": 0.5}),
    ("sample", {"rows": 1, "vocabulary": 1000, "temperature": 1.0}),
    ("sample", {"rows": 64, "vocabulary": 1000, "temperature": 1.0}),
]


def is_found(name: str, keys: dict, off: float, device: Device, is_quick: bool) -> bool:
    op = REGISTRY.ops[name]
    inputs = Arguments(op, op.signature.case(keys), device.torch, is_quick=is_quick).protect()
    try:
        require_distribution(inputs.call(VARIANTS[name](off)), inputs, inputs, device)
    except WrongResult:
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    device = Device(options.device, 1)
    print("| Case | " + " | ".join(f"{off:.0%}" for off in ERRORS) + " | Seconds for a pass |")
    for name, keys in CASES:
        counts, seconds = [], []
        for off in ERRORS:
            start, seeds = time.monotonic(), range(options.seeds)
            counts.append(sum(is_found(name, keys | {"seed": seed}, off, device, options.quick) for seed in seeds))
            seconds.append((time.monotonic() - start) / options.seeds)
        case = " ".join(f"{key}={value}" for key, value in keys.items())
        print(f"| {name} {case} | {' | '.join(map(str, counts))} | {seconds[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
