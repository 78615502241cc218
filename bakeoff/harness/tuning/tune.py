"""Measures for a table within a time budget: a spec's own cases, and new shapes among and around them."""

import math
import random
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bakeoff.harness.core import Case, InvalidArgument, Signature
from bakeoff.harness.fitting.fit import problems
from bakeoff.harness.runs.frame import load
from bakeoff.harness.sweep import Sweep
from bakeoff.harness.tuning.neighbours import neighbour
from bakeoff.harness.tuning.uncertainty import expected_regret

# The share of the budget that goes to the spec's cases as they come. The rest waits for a first fit.
OPENING = 0.35
# A round adds this share to what is measured, and picks from this many times as many candidates.
_GROWTH, _FEWEST_IN_A_ROUND, _CANDIDATES_EACH, _MOST_CANDIDATES = 0.2, 8, 10, 3000
# The share of a round that is drawn blindly. A committee agrees where it is all wrong, too.
_BLIND = 0.25
# Time kept back for the last fit, for each case measured.
_FIT_SECONDS_EACH = 0.006


def next_round(scores: Sequence[float], size: int, rng: random.Random) -> list[int]:
    """The places of the candidates to measure next."""
    ranked = sorted(range(len(scores)), key=lambda at: -scores[at])
    chosen, rest = ranked[: math.ceil(size * (1 - _BLIND))], ranked[math.ceil(size * (1 - _BLIND)) :]
    return chosen + rng.sample(rest, min(size - len(chosen), len(rest)))


def round_size(measured: int) -> int:
    return max(int(_GROWTH * measured), _FEWEST_IN_A_ROUND)


@dataclass
class Tuner:
    sweep: Sweep
    ops: Mapping[str, Signature]
    names: Collection[str]
    fallback: str
    leaves: int
    blind: bool  # whether to pick every round at random
    seed: int

    def run(self, cases: Sequence[Case], deadline: float) -> None:
        """Cases that a program calls often come first, and are never passed over for a new shape."""
        rng, start = random.Random(self.seed), time.monotonic()
        ordered = sorted(rng.sample(cases, len(cases)), key=lambda case: -case.calls)
        self.sweep.measure([case for case in ordered if case.calls > ordered[-1].calls], deadline=deadline)
        # However short the budget, each op gets a case.
        self.sweep.measure(list({case.op: case for case in reversed(ordered)}.values()))
        self.sweep.measure(ordered, deadline=time.monotonic() + OPENING * (deadline - max(start, time.monotonic())))

        # No new case is larger than the spec's largest, which is known to fit in memory.
        largest = {op: max(case.elements for case in cases if case.op == op) for op in {case.op for case in cases}}
        while time.monotonic() < (end := deadline - _FIT_SECONDS_EACH * len(done := self.sweep.cases_held())):
            size = round_size(len(done))
            wanted = min(size * _CANDIDATES_EACH, _MOST_CANDIDATES)
            unmeasured = [case for case in ordered if case.key not in done]
            candidates = rng.sample(unmeasured, min(len(unmeasured), wanted))
            if len(unmeasured) <= size:  # no more than a round is left of what was asked for
                self.sweep.measure(unmeasured, deadline=end)
                candidates = []
            parents = rng.choices(ordered, [case.calls for case in ordered], k=wanted - len(candidates))
            drawn = (neighbour(self.ops[parent.op], parent, largest[parent.op], rng) for parent in parents)
            candidates += (case for case in dict.fromkeys(drawn) if case.key not in done)
            if not candidates or time.monotonic() > end:
                return
            scores = [rng.random() for _ in candidates] if self.blind else self._scores(candidates, rng)
            self.sweep.measure([candidates[at] for at in next_round(scores, size, rng)], deadline=end)

    def _scores(self, candidates: Sequence[Case], rng: random.Random) -> list[float]:
        scores, generator = np.zeros(len(candidates)), np.random.default_rng(rng.getrandbits(64))
        try:
            found = problems(load(self.sweep.out), self.names, self.fallback, self.leaves)
        except InvalidArgument:  # nothing to fit yet; if that stays so, the last fit says why
            found = []
        for problem in found:
            if places := [at for at, case in enumerate(candidates) if case.op == problem.learner.op.name]:
                scores[places] += expected_regret(
                    problem.learner, problem.costs, [candidates[at] for at in places], generator
                )
        return list(scores)
