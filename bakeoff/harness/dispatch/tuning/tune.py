"""Measures for a table within a time budget: a spec's own cases, and then new shapes among and around them."""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bakeoff.harness.dispatch.tuning.neighbours import multiples_in, neighbour
from bakeoff.harness.ops import Case, Signature
from bakeoff.harness.runs.sweep import Sweep

# New shapes are drawn this many at a time. If ten times as many draws give none, there are no more.
_ROUND = 8
# Time kept back for the fit, for each case measured.
_FIT_SECONDS_EACH = 0.006


@dataclass
class Tuner:
    sweep: Sweep
    ops: Mapping[str, Signature]
    seed: int

    def run(self, cases: Sequence[Case], deadline: float) -> None:
        """The cases that a program calls most often come first, and the others in shuffled order."""
        rng = random.Random(self.seed)
        ordered = sorted(rng.sample(cases, len(cases)), key=lambda case: -case.calls)
        # However short the budget, each op gets a case.
        self.sweep.measure(list({case.op: case for case in reversed(ordered)}.values()))
        self.sweep.measure(ordered, deadline=deadline)

        # No new case is larger than the spec's largest, which is known to fit in memory.
        by_op = {op: [case for case in cases if case.op == op] for op in {case.op for case in cases}}
        largest = {op: max(case.elements for case in own) for op, own in by_op.items()}
        multiples = {op: multiples_in(self.ops[op], own) for op, own in by_op.items()}
        while time.monotonic() < (end := deadline - _FIT_SECONDS_EACH * len(done := self.sweep.cases_held())):
            parents = rng.choices(ordered, [case.calls for case in ordered], k=10 * _ROUND)
            drawn = dict.fromkeys(
                neighbour(self.ops[one.op], one, largest[one.op], rng, multiples[one.op]) for one in parents
            )
            if not (new := [case for case in drawn if case.key not in done]):
                return
            self.sweep.measure(new[:_ROUND], deadline=end)
