"""The search for faults: draw batches of trials until the budget is spent."""

import itertools
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bakeoff.harness.common import Failure, InvalidArgument, Status, counted
from bakeoff.harness.fuzz.cases import draws
from bakeoff.harness.fuzz.cases.batch import Batch
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.cases.steering import UNSTEERED, Steering
from bakeoff.harness.fuzz.coverage import Coverage
from bakeoff.harness.fuzz.findings import Finding, require_current, stored_findings, trials_of
from bakeoff.harness.fuzz.investigation import Investigation
from bakeoff.harness.fuzz.pace import WARM_UP, Pace
from bakeoff.harness.fuzz.regions import Region
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import Case, Signature, Trial

_BATCH, _SMALL_BATCH = 150, 30
_FIRST_BATCHES, _FIRST_POWER = (30, 90), 15
# (the power of two of the largest case, the work that costs as much as an empty trial)
_CPU_SCALE, _ACCELERATOR_SCALE, _SANITIZER_SCALE = (21, 20_000), (24, 2_000_000), (18, 100_000)
# The time for shrinking one finding, and for one that takes a new worker with each failure.
_SHRINK_SECONDS, _COSTLY_SHRINK_SECONDS = 8.0, 20.0
# A fault found in the last moment is still shrunk for this long.
_GRACE_SECONDS = 5.0
# Once a variant has findings, further failures with their symptoms get at most this share of the time.
_LOOKALIKE_SHARE = 0.4
_LARGE_SHARE = 0.6
# One in this many trials inside the region of a crash is run all the same. A GPU's worker is slower to start.
_CPU_SAMPLING, _ACCELERATOR_SAMPLING = 8, 100
# A variant skips a trial that might take more than this share of the timeout.
_PACE_SHARE = 0.3


@dataclass
class Hunt:
    """One worker's search. `say` is given the progress lines. With a `folder`, reproducers are written to it."""

    runner: Runner
    op: Signature
    variants: Sequence[str]
    folder: Path | None
    say: Callable[[str], None]
    findings: list[Finding] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)  # for adding to `findings`, which may be shared
    steering: Steering = UNSTEERED
    trials: int = 0
    large_trials: int = 0
    too_slow: Counter[str] = field(default_factory=Counter)  # by variant, the trials that it skipped
    _lookalike_seconds: float = 0
    _spared: int = 0

    def __post_init__(self) -> None:
        self._device = self.runner.worker.catalogue().environment["device"]
        if self.runner.sanitize and self._device != "cuda":
            raise InvalidArgument(f"--sanitize needs a CUDA device, not {self._device}")
        self.space = Space.of(self.runner.worker, self.op, self.variants, self.steering)
        self.runner.work = self.space.work
        self._pace = Pace(self.space, _PACE_SHARE * self.runner.timeout)

    def run(self, *, budget: float, most_trials: float = math.inf, seed: int, large: bool = False) -> None:
        self._start = time.monotonic()
        self._deadline = self._start + budget
        for batch, trial in self._trials(random.Random(seed), large):
            if time.monotonic() > self._deadline or self.trials >= most_trials:
                return
            self._try(trial, batch)

    def replay(self) -> None:
        """Run the reproducers that are in the folder."""
        here = self.op.name, self._device, self.runner.sanitize
        for path, data in stored_findings(self.folder) if self.folder else ():
            if (data["op"], data["device"], data["sanitize"]) != here or data["variant"] not in self.variants:
                continue
            try:
                require_current(trials_of(data), self.op)
            except InvalidArgument as error:
                self.say(f"{path.name} is skipped: {error}")
                continue
            outcomes = [(t, self.runner.replay(t, data["variant"])) for t in trials_of(data)]
            standing = [(trial, outcome.fault) for trial, outcome in outcomes if outcome.fault]
            self.say(f"{path.name} {'still fails' if standing else 'is fixed'}")
            if standing:
                regions = [Region.around(self.space, trial, failure, None) for trial, failure in standing]
                self.findings.append(Finding(data["variant"], regions, data["rate"], path))

    def _trials(self, seeds: random.Random, large: bool) -> Iterator[tuple[Batch | None, Trial]]:
        """Each with the batch that drew it, or None for a planned one."""
        scale = _CPU_SCALE if self._device == "cpu" else _ACCELERATOR_SCALE
        power, unit = _SANITIZER_SCALE if self.runner.sanitize else scale
        coverage, size = Coverage(self.space, unit), _SMALL_BATCH if self.runner.sanitize else _BATCH
        large_ones, large_seconds = self._large_trials(seeds), 0.0
        rounds = draws.planned_rounds(self.space, random.Random(seeds.getrandbits(64)), power, unit)
        for number in itertools.count():
            if time.monotonic() > self._deadline:
                return
            # Small cases first: most faults need no more, and they shrink fastest. A sanitizer gets through too few.
            small = number < len(_FIRST_BATCHES) and not self.runner.sanitize
            most_work, count = (2**_FIRST_POWER, _FIRST_BATCHES[number]) if small else (2**power, size)
            batch = Batch(partial(draws.trial, self.space, most_work), seeds.getrandbits(64), count)
            if not (drawn := batch.draw()) and not small:
                self.say(
                    "found no case inside the variants' limits" + " with the pinned keys" * bool(self.steering.pins)
                )
                return
            # The least work comes first, to show the variants' pace before anything can be too slow.
            drawn = list(dict.fromkeys([*sorted(drawn, key=self.space.work)[:WARM_UP], *drawn]))
            yield from ((batch, trial) for trial in coverage.choose(drawn))
            if number and not self.runner.sanitize:
                yield from ((None, trial) for trial in next(rounds, ()))
            while large and large_seconds < _LARGE_SHARE * ((now := time.monotonic()) - self._start):
                if (large_one := next(large_ones, None)) is None:
                    break
                yield None, large_one
                large_seconds += time.monotonic() - now

    def _large_trials(self, seeds: random.Random) -> Iterator[Trial]:
        coverage = Coverage(self.space, 2**29)
        while trials := Batch(partial(draws.large_trial, self.space), seeds.getrandbits(64), _SMALL_BATCH).draw():
            yield from itertools.islice(coverage.choose(trials), 8)
        self.say("--large: these limits leave no case past 2^31 bytes")

    def _try(self, trial: Trial, batch: Batch | None) -> None:
        # Running into a known crash or hang again would teach nothing, and cost a worker.
        regions = ((finding.variant, region) for finding in self.findings for region in finding.regions)
        costly = [(name, r) for name, r in regions if (r.failure.is_costly or r.failure.may_corrupt) and r.holds(trial)]
        spared = {name for name, _ in costly}
        hung = {name for name, region in costly if region.failure.status == Status.TIMEOUT}
        # A region is a guess, and may hide a fault with another symptom, so it is sampled unless it hangs.
        self._spared += bool(spared)
        if self._spared % (_CPU_SAMPLING if self._device == "cpu" else _ACCELERATOR_SAMPLING) == 0:
            spared = hung
        names = [name for name in self.variants if name not in spared]
        is_large = draws.is_large(trial.case)
        if not (is_large or self.steering.cases):
            slow = [name for name in names if not self._pace.allows(name, trial)]
            self.too_slow.update(slow)
            names = [name for name in names if name not in slow]
        if not names:
            return
        self.trials += 1
        self.large_trials += is_large
        history = self.runner.history()
        failures = self.runner.run_all(trial, names)
        if self.runner.reference_was_slow:
            self.say(f"the reference is too slow on {trial.case}, so such cases are left out")
            self._pace.record_slow_reference(trial)
        for name, seconds in self.runner.seconds.items():
            self._pace.record(name, trial, seconds)
            self.space.taken.get(name, []).append(trial.case)
        for name, failure in failures.items():
            if self._is_new(name, trial, failure):
                self._investigate(name, trial, failure, history, batch)

    def _is_new(self, name: str, trial: Trial, failure: Failure) -> bool:
        return not any(finding.accounts_for(name, trial, failure) for finding in self.findings)

    def _investigate(
        self, name: str, trial: Trial, failure: Failure, history: tuple[Case, ...], batch: Batch | None
    ) -> None:
        start = time.monotonic()
        lookalike = any(f.variant == name and f.failure.symptom == failure.symptom for f in self.findings)
        if lookalike and self._lookalike_seconds > _LOOKALIKE_SHARE * (start - self._start):
            return
        seconds = _COSTLY_SHRINK_SECONDS if failure.is_costly or self.runner.sanitize else _SHRINK_SECONDS
        deadline = min(start + seconds, self._deadline + _GRACE_SECONDS)

        def is_new(other: Trial, its_failure: Failure) -> bool:
            return self._is_new(name, other, its_failure)

        investigation = Investigation(self.runner, self.space, name, failure, is_new, deadline)
        stateful = any(
            f.variant == name and f.is_stateful and f.failure.status == failure.status for f in self.findings
        )
        finding = investigation.conclude(trial, history, None if lookalike else batch, stateless_only=stateful)
        self._lookalike_seconds += lookalike * (time.monotonic() - start)
        if finding and (investigation.repeated or not self._has_a_known_cause(finding)):
            with self.lock:
                self._add(finding)

    def _has_a_known_cause(self, once: Finding) -> bool:
        """Whether a failure that never came again can be put down to a fault that is flaky or corrupts memory."""
        return any(
            (f.variant == once.variant and (f.rate or f.is_stateful or f.failure.symptom == once.failure.symptom))
            or (f.failure.may_corrupt and once.failure.status == Status.CRASH)
            for f in self.findings
        )

    def _add(self, new: Finding) -> None:
        if not self._is_new(new.variant, new.trials[0], new.failure):
            return
        twin = next((finding for finding in self.findings if finding.absorbs(new)), None)
        if twin is None:
            twin = new
            self.findings.append(new)
            self.say(f"{time.monotonic() - self._start:.0f} s: {new.lines()[0]}")
        else:
            twin.regions += new.regions
        if self.folder is not None:
            runner = self.runner
            twin.save(self.folder, runner.worker.setup, self._device, runner.timeout, runner.sanitize)

    @property
    def found(self) -> bool:
        return any(not finding.failure.known for finding in self.findings)

    @property
    def unchecked(self) -> list[str]:
        """The variants on which no trial could have shown a fault."""
        return [name for name in self.variants if not self.runner.checked(name)]

    def report(self) -> list[str]:
        """The findings, and then each variant's count of outcomes."""
        lines = [line for finding in self.findings for line in (*finding.lines(), "")]
        for name in self.variants:
            tally = self.runner.tally[name]
            counts = ", ".join(f"{tally[status]:,} {status}" for status in Status if status in tally)
            spared = f", {self.too_slow[name]:,} left out as maybe too slow" if self.too_slow[name] else ""
            lines.append(f"{name}: {counts or 'no case ran'}{spared}")
            if name in self.unchecked:
                reasons = (
                    f"; {status}: {why.message}" for (of, status), why in self.runner.reasons.items() if of == name
                )
                lines.append(f"  no case was checked{''.join(reasons)}")
        known = sum(bool(finding.failure.known) for finding in self.findings)
        large = f" ({self.large_trials:,} past 2^31 bytes)" if self.large_trials else ""
        found = f"{counted(len(self.findings) - known, 'finding')}, {counted(known, 'known fault')}"
        return [*lines, f"{counted(self.trials, 'case')}{large}, {found}"]
