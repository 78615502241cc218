"""How many cases a minute `bakeoff fuzz` checks of Liger-Kernel's ops on a GPU, and how soon it finds planted faults.

    pip install liger-kernel
    python benchmarks/fuzz_throughput.py rates [NAME]... [--budget 60]
    python benchmarks/fuzz_throughput.py faults [NAME]... [--budget 60]

Each fuzz begins with an empty compiler cache, and its time runs from the start of the command.
"""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
OPS = ["liger_rms_norm", "liger_layer_norm", "liger_swiglu", "liger_geglu", "liger_softmax"]
FAULTS = {
    "drops_the_tail_of_long_narrow_rows": "liger_rms_norm",
    "ignores_the_stride_of_a_long_bias": "liger_layer_norm",
    "saturates_in_wide_bfloat16_rows": "liger_swiglu",
    "skips_the_last_of_many_float16_rows": "liger_relu_squared",
}


@contextmanager
def fuzzing(op, variant, options):
    command = [sys.executable, "-m", "bakeoff", "fuzz", op, f"--variant={variant}", "--format=json"]
    command += [f"--plugin={HERE / name}.py" for name in ("published_kernels", "planted_faults")]
    command += [f"--budget={options.budget}", f"--seed={options.seed}"]
    with tempfile.TemporaryDirectory() as cache:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=cache, env=os.environ | {"TRITON_CACHE_DIR": cache}, **pipes) as process:
            yield process


def cases_a_minute(op, options):
    start = time.monotonic()
    with fuzzing(op, "published", options) as process:
        output, errors = process.communicate()
        seconds = time.monotonic() - start
    if not output:
        sys.exit(errors)
    data = json.loads(output)
    rate = 60 * data["variants"]["published"]["outcomes"].get("ok", 0) / seconds
    print(f"{op}: {rate:,.0f} passed cases a minute over {seconds:.0f} s, {len(data['findings'])} findings", flush=True)
    return rate


def time_the_finding(name, options):
    """Until it is announced, which is after shrinking."""
    start = time.monotonic()
    with fuzzing(FAULTS[name], name, options) as process:
        is_found = any(re.search(rf"\d s: {name}", line) for line in process.stderr)
        seconds = time.monotonic() - start
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    cases = [finding["case"] for finding in json.loads(output or "{}").get("findings", ())]
    print(f"{name}: {'found after' if is_found else 'missed in'} {seconds:.0f} s", *cases, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["rates", "faults"])
    parser.add_argument("names", metavar="NAME", nargs="*")
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.what == "rates":
        rates = [cases_a_minute(op, options) for op in options.names or OPS]
        print(f"Geometric mean: {statistics.geometric_mean(rates):,.0f}")
    else:
        for name in options.names or FAULTS:
            time_the_finding(name, options)


if __name__ == "__main__":
    main()
