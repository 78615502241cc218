"""The search for cliffs, on a stand-in for the clock: speed is for benchmarks, not for tests."""

import itertools

import pytest

from bakeoff.harness.common import Status
from bakeoff.harness.fuzz import cliffs
from bakeoff.harness.ops import Result
from bakeoff.harness.ops.rules.limits import Limits
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.runs.specs.sizes import next_prime
from bakeoff.harness.workers import Catalogue
from bakeoff.harness.workers.protocol import EstimateWork
from tests.helpers import SIGNATURES
from tests.made_up import variant_info

TORCH, MINE = (variant_info("topk", name) for name in ("torch", "mine"))


class ModelWorker:
    """Answers `measure` from a model of the time."""

    generation = 0

    def __init__(self, slowdown):
        self.slowdown = slowdown

    def catalogue(self):
        return Catalogue({"device": "cpu"}, SIGNATURES, [TORCH, MINE])

    def limits(self, op, variant):
        return Limits("True", "")

    def retire(self):
        self.generation += 1

    def request(self, job):
        return job.case.elements if isinstance(job, EstimateWork) else "wall"

    def floor(self):
        return {}

    def request_each(self, job, hear, timeout):
        for name in job.variants:
            one, slowdown = job.case, self.slowdown(job.case, job.effort) if name == "mine" else 1
            us = (one.elements + 50 * one.k * one.rows) / 100 * slowdown
            hear(Result(one, name, "", Status.OK, time_us=us, low_us=us * 0.99, high_us=us * 1.01))


def search(tmp_path, monkeypatch, slowdown):
    monkeypatch.setattr(cliffs.time, "monotonic", itertools.count().__next__)
    found = cliffs.CliffSearch(ModelWorker(slowdown), SIGNATURES["topk"], [MINE], 2, 60, tmp_path, lambda line: None)
    found.run(budget=400, seed=0)
    monkeypatch.undo()
    return {cause: cliff for (_, cause), cliff in found.cliffs.items()}


@pytest.mark.parametrize(
    ("slowdown", "causes"),
    [
        (lambda case, effort: 0.5, set()),
        (lambda case, effort: 0.9 if case.layout == "stepped" else 0.1, {"the layout of x"}),
        (lambda case, effort: 0.9 if case.k > 1000 else 0.1, {"large k"}),
        (lambda case, effort: 3, {"against torch"}),
        (
            lambda case, effort: 9 if effort < 1 else 1,
            set(),
        ),  # noise that a fresh measurement does not confirm
    ],
)
def test_a_cliff_is_named_by_its_cause(tmp_path, monkeypatch, slowdown, causes):
    assert set(search(tmp_path, monkeypatch, slowdown)) == causes


def test_a_cliff_is_a_pair_that_can_be_swept_again(tmp_path, monkeypatch):
    found = search(tmp_path, monkeypatch, lambda case, effort: 0.9 if next_prime(case.n) == case.n else 0.1)
    cliff = found["the divisors of n"]
    assert cliff.ratio == pytest.approx(9, rel=0.03) and cliff.slow.case.n == next_prime(cliff.fast.case.n)
    spec = tmp_path / "cliff_topk_mine_the_divisors_of_n.toml"
    assert read_specs([str(spec)], SIGNATURES) == [cliff.slow.case, cliff.fast.case]
