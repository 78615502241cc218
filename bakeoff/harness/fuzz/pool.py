"""A hunt on each of several workers. They draw different cases, and share what they find."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bakeoff.harness.fuzz.cases.steering import UNSTEERED, Steering
from bakeoff.harness.fuzz.findings import Finding
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import Signature
from bakeoff.harness.workers import WorkerMoved, at_once


class FuzzerPool:
    def __init__(
        self,
        runners: Sequence[Runner],
        op: Signature,
        variants: Sequence[str],
        folder: Path | None,
        say: Callable[[str], None],
        steering: Steering = UNSTEERED,
    ) -> None:
        findings: list[Finding] = []
        lock = threading.Lock()
        self._hunts = [Hunt(runner, op, variants, folder, say, findings, lock, steering) for runner in runners]

    def run(self, *, budget: float, most_trials: float, seed: int, large: bool) -> None:
        deadline, count = time.monotonic() + budget, len(self._hunts)
        self._hunts[0].replay()

        def go(place: int) -> None:
            hunt, seeds = self._hunts[place], random.Random(f"{seed} {place}")
            own_seed = seeds.getrandbits(62) if place else seed
            share = most_trials if most_trials == float("inf") else (most_trials + count - 1 - place) // count
            while (left := deadline - time.monotonic()) > 0:
                try:
                    return hunt.run(budget=left, most_trials=share, seed=own_seed, large=large)
                except WorkerMoved as moved:
                    hunt.say(f"a worker was lost: {moved}")
                    own_seed = seeds.getrandbits(62)
            return None

        at_once(go, range(count))
        first, *others = self._hunts
        for other in others:
            first.trials += other.trials
            first.large_trials += other.large_trials
            first.too_slow += other.too_slow
            for name, tally in other.runner.tally.items():
                first.runner.tally[name].update(tally)

    @property
    def findings(self) -> list[Finding]:
        """The findings of all workers, without the known faults."""
        return [finding for finding in self._hunts[0].findings if not finding.failure.known]

    @property
    def unchecked(self) -> list[str]:
        return self._hunts[0].unchecked

    def report(self) -> list[str]:
        return self._hunts[0].report()
