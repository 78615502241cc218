"""The search for faults: draw batches of trials until the budget is spent."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bakeoff.harness.common import Failure, InvalidArgument, Status
from bakeoff.harness.fuzz.cases import draws
from bakeoff.harness.fuzz.cases.batch import Batch
from bakeoff.harness.fuzz.cases.compiled import siblings
from bakeoff.harness.fuzz.cases.guesses import ask_reference, with_guesses
from bakeoff.harness.fuzz.cases.opening import opening
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.cases.steering import UNSTEERED, Steering
from bakeoff.harness.fuzz.findings import Finding, require_current, stored_findings, trials_of
from bakeoff.harness.fuzz.investigation import Investigation
from bakeoff.harness.fuzz.lanes import Lanes, is_long
from bakeoff.harness.fuzz.pace import WARM_UP, Pace
from bakeoff.harness.fuzz.pairs import FeaturePairs
from bakeoff.harness.fuzz.reduce import Reducer
from bakeoff.harness.fuzz.regions import Region
from bakeoff.harness.fuzz.runner import Report, Runner
from bakeoff.harness.fuzz.tally import Tally
from bakeoff.harness.ops import Case, Meaning, Signature, Trial, is_file, setting_of
from bakeoff.harness.ops.values import FINITE_PATTERNS, Pattern
from bakeoff.harness.workers import OutOfTime
from bakeoff.harness.workers.assistants import Assistant
from bakeoff.harness.workers.precompiling import Precompiler

_BATCH, _SMALL_BATCH = 150, 30
_FIRST_BATCHES, _FIRST_POWER = (30, 90), 15
# (the power of two of the largest case, the work that costs as much as an empty trial)
_CPU_SCALE, _ACCELERATOR_SCALE, _SANITIZER_SCALE = (21, 20_000), (24, 2_000_000), (18, 100_000)
# The time for shrinking one finding, and for one that takes a new worker with each failure.
_SHRINK_SECONDS, _COSTLY_SHRINK_SECONDS = 8.0, 20.0
# Compiling and starting a worker do not count, until shrinking has taken this many times as long.
_COMPILING_FACTOR = 3
# The end of the budget is kept for shrinking a fault that is found in the last moment.
_GRACE_SECONDS, _GRACE_SHARE = 5.0, 0.1
# Past its budget, a search goes on for this long to find one case that some variant takes.
_PATIENCE = 2.0
# A size around an argument's value may be this many powers of two more work than any other case.
_POWERS_FOR_A_WINDOW = 5
# Once a variant has findings, further failures with their symptoms get at most this share of the time.
_LOOKALIKE_SHARE = 0.4
_LARGE_SHARE, _LARGE_WORK = 0.6, 2**28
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
    tally: Tally = field(default=None)  # type: ignore[assignment]  # by default its own; several hunts may share one
    steering: Steering = UNSTEERED
    assistants: Sequence[Assistant] = ()  # that have been started for it
    trials: int = 0
    _investigation: Investigation | None = None  # while one is under way
    _lookalike_seconds: float = 0
    _spared: int = 0
    _batches: dict[Trial, Batch | None] = field(default_factory=dict)  # that drew the trials under way
    _end: float = math.inf  # of the budget

    def __post_init__(self) -> None:
        worker = self.runner.worker
        self._device = worker.catalogue().environment["device"]
        if self.runner.sanitize and self._device != "cuda":
            raise InvalidArgument(f"--sanitize needs a CUDA device, not {self._device}")
        self.space = Space.of(worker, self.op, self.variants, self.steering)
        self.tally = self.tally or Tally(self.space.op, self.variants)
        self.findings = self.tally.findings
        self.space = with_guesses(worker, self.space, self._note_lack_of_an_answer)
        self.runner.work, self.runner.is_a_guess = self.space.work, self.space.is_a_guess
        self._pace = Pace(self.space, _PACE_SHARE * self.runner.timeout)

    def run(self, *, budget: float, most_trials: float = math.inf, seed: int, large: bool = False) -> None:
        """However short the budget, one case is checked. Whatever else is under way at its end is cut off."""
        self._start, worker = time.monotonic(), self.runner.worker
        self._end = self._start + budget
        self._deadline = self._end - min(_GRACE_SECONDS, _GRACE_SHARE * budget)
        shares = self._is_plainly_on_a_gpu and is_long(budget, most_trials) and not (large or worker.is_remote)
        lanes = Lanes(self.runner, self.assistants if shares else None)
        self._precompiler = Precompiler(worker, self.runner.timeout, lanes.helpers)
        try:
            with self._precompiler, closing(lanes):
                for trial, report in lanes.reports(self._trials(random.Random(seed), large), self._takers):
                    self._take_in(trial, report)
                    if self._is_over or self.trials >= most_trials:
                        return
        except OutOfTime:
            self.stop()
        finally:
            worker.deadline = math.inf

    def stop(self) -> None:
        """Keep what is known of a failure that was being looked into."""
        investigation, self._investigation = self._investigation, None
        if investigation:
            self._add(investigation.so_far())

    @property
    def _is_over(self) -> bool:
        return time.monotonic() > self._deadline and (self._has_checked or time.monotonic() > self._end + _PATIENCE)

    @property
    def _is_plainly_on_a_gpu(self) -> bool:
        """There most kernels are compiled for each kind of call, and a trial leaves the device mostly idle."""
        return self._device != "cpu" and not self.runner.sanitize

    @property
    def _has_checked(self) -> bool:
        return any(map(self.runner.checked, self.variants))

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

    def _trials(self, seeds: random.Random, large: bool) -> Iterator[Trial]:
        """On a GPU each group is drawn before the last one runs, so that idle cores can compile for it meanwhile."""

        def announced() -> Iterator[list[tuple[Trial, Batch | None]]]:
            for batch, trials in self._groups(seeds, large):
                self._precompiler.expect((trial.case, self.variants) for trial in trials)
                yield [(trial, batch) for trial in trials]

        groups = announced()
        if self._is_plainly_on_a_gpu and not large:
            groups = (group for group, _ in itertools.pairwise(itertools.chain(groups, [[]])))
        for trial, batch in itertools.chain.from_iterable(groups):
            if self._is_over:
                return
            self._precompiler.advance()
            self._batches[trial] = batch
            yield trial

    def _groups(self, seeds: random.Random, large: bool) -> Iterator[tuple[Batch | None, list[Trial]]]:
        """Of trials, each with the batch that drew it, or None for a planned one."""
        scale = _CPU_SCALE if self._device == "cpu" else _ACCELERATOR_SCALE
        power, unit = _SANITIZER_SCALE if self.runner.sanitize else scale
        pairs, size = FeaturePairs(self.space, unit), _SMALL_BATCH if self.runner.sanitize else _BATCH
        large_ones, large_seconds = self._large_trials(seeds), 0.0
        rounds = draws.planned_rounds(self.space, random.Random(seeds.getrandbits(64)), power, unit)
        if not self.runner.sanitize:  # which gets through too few cases, and copies whole buffers
            yield None, opening(self.space, seeds, 2 ** (power + _POWERS_FOR_A_WINDOW))
        for number in itertools.count():
            if self._is_over:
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
            chosen = list(pairs.choose(drawn))
            yield batch, chosen if small else self._with_siblings(chosen, seeds, unit)
            if number and not self.runner.sanitize:
                yield None, self._with_siblings(list(next(rounds, ())), seeds, unit)
            while large and large_seconds < _LARGE_SHARE * ((now := time.monotonic()) - self._start):
                if (large_one := next(large_ones, None)) is None:
                    break
                yield None, [large_one]
                large_seconds += time.monotonic() - now

    def _with_siblings(self, trials: list[Trial], rng: random.Random, most_work: int) -> list[Trial]:
        """Further cases for the kernels that these trials compile. They come last, when those are in the cache."""
        cheap = (one.case for one in trials if self._is_plainly_on_a_gpu and self.space.work(one) <= most_work)
        return [*trials, *(Trial(other) for case in cheap for other in siblings(self.space, rng, case))]

    def _large_trials(self, seeds: random.Random) -> Iterator[Trial]:
        pairs = FeaturePairs(self.space, 2**29)
        while trials := Batch(partial(draws.large_trial, self.space), seeds.getrandbits(64), _SMALL_BATCH).draw():
            yield from itertools.islice(pairs.choose(trials), 8)
        self.say("--large: these limits leave no case past 2^31 bytes")

    def _takers(self, trial: Trial) -> list[str]:
        """The variants to run on a trial."""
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
        if not (trial.work > _LARGE_WORK or self.steering.cases):
            slow = [name for name in names if not self._pace.allows(name, trial)]
            self.tally.too_slow.update(slow)
            names = [name for name in names if name not in slow]
        return names

    def _take_in(self, trial: Trial, report: Report) -> None:
        batch = self._batches.pop(trial, None)
        if outcomes := self.runner.count(report).outcomes:
            self.trials += 1
            self.tally.add(trial.case, outcomes)
        if self._has_checked:
            self.runner.worker.deadline = self._end
        if any(outcome.lacks_an_answer for outcome in outcomes.values()) and self._has_finite_inputs(trial.case):
            self._note_lack_of_an_answer(trial.case)
        if report.reference_was_slow:
            self.say(f"the reference is too slow on {trial.case}, so such cases are left out")
            self._pace.record_slow_reference(trial)
        for name, seconds in report.seconds.items():
            self._pace.record(name, trial, seconds)
            self.space.taken.get(name, []).append(trial.case)
        for name, failure in report.faults.items():
            if self._is_new(name, trial, failure):
                self._investigate(name, trial, failure, report.history, batch)

    def _has_finite_inputs(self, case: Case) -> bool:
        words = (setting_of(case, "values", name) for name in self.op.tensor_names)
        return not any(is_file(word) or (word and Pattern.parse(word).name not in FINITE_PATTERNS) for word in words)

    def _note_lack_of_an_answer(self, case: Case) -> None:
        """The reference gives NaN here. That is said once, with the smallest such case, since it may be a fault too."""

        def gives_nan(trial: Trial) -> bool:
            return ask_reference(self.runner.worker, trial.case) == Meaning.NOT_FINITE

        if self.tally.without_an_answer is None:
            deadline = time.monotonic() + 1
            reducer = Reducer(self.space, None, Trial(case), gives_nan, lambda: time.monotonic() < deadline)
            self.tally.without_an_answer = reducer.reduce().case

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
        deadline = min(start + _COMPILING_FACTOR * seconds, (self._deadline + self._end) / 2)

        def is_new(other: Trial, its_failure: Failure) -> bool:
            return self._is_new(name, other, its_failure)

        investigation = self._investigation = Investigation(
            self.runner, self.space, name, failure, is_new, self._precompiler, seconds, deadline, trial
        )
        stateful = any(
            f.variant == name and f.is_stateful and f.failure.status == failure.status for f in self.findings
        )
        finding = investigation.conclude(history, None if lookalike else batch, stateless_only=stateful)
        self._investigation = None
        self._lookalike_seconds += lookalike * (time.monotonic() - start)
        if finding and (investigation.repeated or not self._has_a_known_cause(finding)):
            self._add(finding)

    def _has_a_known_cause(self, once: Finding) -> bool:
        """Whether a failure that never came again can be put down to a fault that is flaky or corrupts memory."""
        return any(
            (f.variant == once.variant and (f.rate or f.is_stateful or f.failure.symptom == once.failure.symptom))
            or (f.failure.may_corrupt and once.failure.status == Status.CRASH)
            for f in self.findings
        )

    def _add(self, new: Finding) -> None:
        with self.tally.lock:
            if not self._is_new(new.variant, new.trials[0], new.failure):
                return
            # What a case that was not shrunk depends on is not known, so it cannot show that a fault is another one.
            same = (f for f in self.findings if f.variant == new.variant and f.failure.symptom == new.failure.symptom)
            twin = next((finding for finding in self.findings if finding.absorbs(new)), None)
            twin = twin or next((finding for finding in same if not (new.is_shrunk and finding.is_shrunk)), None)
            if twin is None:
                twin = new
                self.findings.append(new)
                self.say(f"{time.monotonic() - self._start:.0f} s: {new.lines()[0]}")
            else:
                twin.take_in(new)
                # It may now resemble a finding that it seemed apart from. The earlier of the two stays.
                for other in [other for other in self.findings if other is not twin and twin.absorbs(other)]:
                    twin, later = (finding for finding in self.findings if finding is twin or finding is other)
                    twin.take_in(later)
                    self.findings[:] = [finding for finding in self.findings if finding is not later]
            if self.folder is not None:
                runner = self.runner
                twin.save(self.folder, runner.worker.setup, self._device, runner.timeout, runner.sanitize)
