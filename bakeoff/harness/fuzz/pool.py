"""A hunt on each of several workers. They draw different cases, and share what they find."""

import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bakeoff.harness.fuzz.cases.steering import UNSTEERED, Steering
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import Signature
from bakeoff.harness.workers import WorkerMoved, at_once
from bakeoff.harness.workers.assistants import Assistant


class FuzzerPool:
    def __init__(
        self,
        runners: Sequence[Runner],
        op: Signature,
        variants: Sequence[str],
        folder: Path | None,
        say: Callable[[str], None],
        steering: Steering = UNSTEERED,
        assistants: Sequence[Assistant] = (),
    ) -> None:
        first = Hunt(runners[0], op, variants, folder, say, steering=steering, assistants=assistants)
        self.tally = first.tally
        self._hunts = [first, *(Hunt(one, op, variants, folder, say, self.tally, steering) for one in runners[1:])]

    def run(self, *, deadline: float, most_trials: float, seed: int, large: bool) -> None:
        """`deadline` is a time of `time.monotonic`."""
        count = len(self._hunts)
        self._hunts[0].replay()

        def go(place: int) -> None:
            hunt, seeds = self._hunts[place], random.Random(f"{seed} {place}")
            own_seed = seeds.getrandbits(62) if place else seed
            share = most_trials if most_trials == float("inf") else (most_trials + count - 1 - place) // count
            while True:
                try:
                    return hunt.run(
                        budget=max(deadline - time.monotonic(), 0), most_trials=share, seed=own_seed, large=large
                    )
                except WorkerMoved as moved:
                    hunt.say(f"a worker was lost: {moved}")
                    if time.monotonic() > deadline:
                        return None
                    own_seed = seeds.getrandbits(62)

        try:
            at_once(go, range(count))
        except KeyboardInterrupt:
            for hunt in self._hunts:
                hunt.stop()
            raise
