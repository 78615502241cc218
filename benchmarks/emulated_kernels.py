"""The built-in CUDA kernels in tests/emulator and under its sanitizer, for a fuzz without a GPU.

bakeoff fuzz topk --plugin benchmarks/emulated_kernels.py --variant in_cluster --device cpu --timeout 300

Launch plans depend on the number of multiprocessors. MULTIPROCESSORS=4 spreads a small input as 132 would a large one.
"""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import bakeoff.variants  # noqa: F401
from bakeoff.harness.launch.cuda import driver
from bakeoff.harness.ops import REGISTRY

sys.path.append(str(Path(__file__).parents[1]))
from tests.emulator import stand_in_driver
from tests.emulator.sanitizer import SanitizedGpu

MOST_ELEMENTS, MOST_ROWS = 2**19, 512

driver._driver = stand_in_driver
GPU = driver.GPUS[-1] = SanitizedGpu(int(os.environ.get("MULTIPROCESSORS", "132")))


def is_quick(supports, case):
    return case.rows <= MOST_ROWS and case.rows * case.n <= MOST_ELEMENTS and supports(case)


for key, variant in REGISTRY.variants.items():
    if variant.devices == ("cuda",) and variant.family not in ("cub", "thrust"):
        REGISTRY.variants[key] = replace(
            variant,
            function=partial(GPU.run, variant.function),
            supports=partial(is_quick, variant.supports),
            devices=None,
            unavailable=lambda: None,
        )
