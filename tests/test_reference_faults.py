"""The fuzzer finds each kind of fault in ops from references, and accuses no variant that only rounds differently.

This is the quick part of benchmarks/fuzzer_detection.py and benchmarks/false_findings.py.
"""

import contextlib

import pytest

from bakeoff.harness.common import Status
from bakeoff.harness.fuzz.cases.steering import Steering
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.workers import Setup, Worker
from tests.helpers import ROOT

# One fault of each kind, with words that its finding must hold.
FAULTS = [
    ("softmax", "keeps_the_maximum", "output 0"),
    ("rms_norm", "epsilon_outside_the_root", "output 0"),
    ("matmul", "drops_the_tail_of_k", "k=65"),
    ("attention", "head_modulo_groups", "groups=2"),
    ("rms_norm", "takes_the_weight_for_contiguous", "weight="),
    ("scatter_add", "loses_duplicates", "m=2"),
    ("matmul", "undeclared_tf32", "output 0"),
    ("layer_norm", "ignores_the_bias", "output 0"),
    ("softmax", "zeros_for_long_rows", "n=400000"),
    ("add_rms_norm", "updates_a_copy_of_the_residual", "residual"),
    ("swiglu", "scale_gradient_of_one_tile", "the gradient of scale"),
]
# Reaching these sizes unaided takes a while, and is left to the benchmark.
PINS = {"zeros_for_long_rows": {"rows": 1, "n": 400_000}}
RIGHT = {
    "softmax": ["online_softmax", "base_two_softmax"],
    "layer_norm": ["welford", "two_passes"],
    "matmul": ["split_k", "declared_tf32"],
    "scatter_add": ["reordered_atomics", "float32_totals"],
    "swiglu": ["fused_backward"],
}


class Found(Exception):
    pass


def stop(line):
    raise Found


@pytest.fixture(scope="module")
def worker():
    with Worker(Setup("cpu", (str(ROOT / "tests" / "plugins" / "faulty_references.py"),), threads=1)) as worker:
        yield worker


def hunt_for(worker, op, names, cases):
    steering = Steering(PINS.get(names[0], {}))
    hunt = Hunt(Runner(worker, timeout=60), worker.catalogue().signature(op), names, None, stop, steering=steering)
    with contextlib.suppress(Found):
        hunt.run(budget=600, most_trials=cases, seed=0)
    return hunt


@pytest.mark.parametrize(("op", "name", "words"), FAULTS)
def test_a_fault_is_found(worker, op, name, words):
    (finding,) = hunt_for(worker, op, [name], 1000).findings
    assert finding.failure.status == Status.WRONG
    assert words in "\n".join(finding.lines()).replace(name, "")


@pytest.mark.parametrize("op", RIGHT)
def test_other_rounding_is_no_fault(worker, op):
    hunt = hunt_for(worker, op, RIGHT[op], 60)
    assert not hunt.findings, hunt.tally.report()
    assert all(hunt.runner.tally[name][Status.OK] >= 10 for name in RIGHT[op]), hunt.tally.report()
