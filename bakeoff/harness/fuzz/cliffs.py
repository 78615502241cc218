"""The search for speed cliffs: cases where a variant is much slower than the baseline, or than on a similar case."""

import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bakeoff.harness.common import FAULTS, OutputKind, counted
from bakeoff.harness.fuzz.cases.neighbours import Neighbour, neighbours, round_case
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.cases.steering import UNSTEERED, Steering
from bakeoff.harness.ops import BASELINE, Case, Result, Signature
from bakeoff.harness.runs.case_runner import CaseRunner
from bakeoff.harness.workers import VariantInfo, Worker
from bakeoff.harness.workers.protocol import ChooseTimer

# Smaller gaps are a launch or two, whatever their ratio.
_LEAST_GAP_US = 30
# The search times with this share of a sweep's budget. A suspect is then timed in full.
_SCREENING_EFFORT = 0.05
_CPU_ELEMENTS, _ACCELERATOR_ELEMENTS = (2**17, 2**22), (2**19, 2**26)
_AGAINST_BASELINE = f"against {BASELINE}"

Times = dict[str, Result]


@dataclass(frozen=True)
class Cliff:
    """`slow` and `fast` are the pair. `ratio` is what counts, after allowing for any real change in work."""

    cause: str
    slow: Result
    fast: Result
    ratio: float
    baselines: tuple[Result, Result] | None = None

    def lines(self) -> list[str]:
        name = self.slow.variant
        if self.cause == _AGAINST_BASELINE:
            head = f"{name}: {self.ratio:.1f}x slower than {BASELINE}"
        else:
            relative = f", beyond what {BASELINE} loses" if self.baselines else ""
            head = f"{name}: {self.ratio:.1f}x slower with {self.cause}{relative}"
        results = [self.slow, self.fast, *(self.baselines or ())]
        return [
            head,
            *(f"  {result.time_us:>12,.1f} us  {result.variant}  {result.case}" for result in results),
        ]

    def save(self, folder: Path) -> Path:
        """Write the pair as a spec, so that `bakeoff sweep` can measure it again."""
        cases = dict.fromkeys([self.slow.case, self.fast.case])
        words = re.sub(r"[^A-Za-z0-9]+", "_", f"cliff {self.slow.case.op} {self.slow.variant[:80]} {self.cause}")
        kind, text = OutputKind("the spec of a cliff"), "\n".join(case.to_toml() for case in cases)
        return kind.write_beside(folder / f"{words}.toml", kind.sealed(text, "#"))


@dataclass
class CliffSearch:
    """Finds at most one cliff for each variant and cause. A failure met on the way is kept too."""

    worker: Worker
    op: Signature
    variants: Sequence[VariantInfo]
    factor: float
    timeout: float
    folder: Path | None
    say: Callable[[str], None]
    steering: Steering = UNSTEERED
    cliffs: dict[tuple[str, str], Cliff] = field(default_factory=dict)
    failures: dict[str, Result] = field(default_factory=dict)
    measured: int = 0
    _timed: set[str] = field(default_factory=set)
    _paths: dict[tuple[str, str], Path] = field(default_factory=dict)

    def run(self, *, budget: float, seed: int) -> None:
        catalogue = self.worker.catalogue()
        self._baseline = [v for v in catalogue.select([self.op.name], ()) if v.name == BASELINE]
        self._space = Space.of(self.worker, self.op, [variant.name for variant in self.variants], self.steering)
        timer, floor = self.worker.request(ChooseTimer(None)), self.worker.floor()
        self._case_runner = CaseRunner(self.worker, timer, floor, self.timeout, self._record)
        sizes = _CPU_ELEMENTS if catalogue.environment["device"] == "cpu" else _ACCELERATOR_ELEMENTS
        rng, deadline = random.Random(seed), time.monotonic() + budget
        spent = dict.fromkeys(self.variants, 0.0)
        while (start := time.monotonic()) < deadline:
            variant = min(spent, key=spent.__getitem__)  # so that a slow one does not starve the others
            written = self.steering.cases
            case = rng.choice(written) if written else round_case(self._space, rng, variant.name, *sizes)
            if case is not None:
                self._explore(variant, case.replace(seed=seed), rng, deadline)
            spent[variant] += time.monotonic() - start

    @property
    def findings(self) -> list[object]:
        return [*self.cliffs.values(), *self.failures.values()]

    @property
    def unchecked(self) -> list[str]:
        """The variants that were never timed."""
        return [variant.name for variant in self.variants if variant.name not in self._timed]

    def report(self) -> list[str]:
        lines = []
        for key in sorted(self.cliffs):
            lines += [*self.cliffs[key].lines(), *([f"  spec: {self._paths[key]}"] if self.folder else []), ""]
        lines += [f"{r.variant}: {r.status} on {r.case}: {r.message}" for r in self.failures.values()]
        lines += [f"{name}: no case was timed" for name in self.unchecked]
        counts = {"measurement": self.measured, "cliff": len(self.cliffs), "failure": len(self.failures)}
        return [*lines, ", ".join(counted(count, noun) for noun, count in counts.items())]

    def _explore(self, variant: VariantInfo, start: Case, rng: random.Random, deadline: float) -> None:
        here = self._measure(variant, start, _SCREENING_EFFORT)
        if variant.name not in here:
            return
        self._judge(variant, Neighbour(_AGAINST_BASELINE, start), here, here)
        for step in neighbours(self._space, rng, variant.name, start):
            if (variant.name, step.cause) not in self.cliffs and time.monotonic() < deadline:
                there = self._measure(variant, step.case, _SCREENING_EFFORT)
                self._judge(variant, step, here, there)
                self._judge(variant, Neighbour(_AGAINST_BASELINE, step.case), there, there)

    def _judge(self, variant: VariantInfo, step: Neighbour, here: Times, there: Times) -> None:
        """Measure a suspected cliff again in a fresh worker. It must hold even between the ends of the intervals."""
        suspect, key = self._cliff(variant.name, step, here, there, strict=False), (variant.name, step.cause)
        if suspect is None or key in self.cliffs:
            return
        self.worker.retire()
        cases = dict.fromkeys(times[variant.name].case for times in (here, there))
        again = [self._measure(variant, case, 1) for case in cases]
        cliff = self._cliff(variant.name, step, again[0], again[-1], strict=True)
        if cliff is not None and cliff.slow.case == suspect.slow.case:
            self.cliffs[key] = cliff
            if self.folder:
                self._paths[key] = cliff.save(self.folder)
            self.say(cliff.lines()[0])

    def _cliff(self, name: str, step: Neighbour, here: Times, there: Times, *, strict: bool) -> Cliff | None:
        cause, _, growth, relative = step
        needs = [name, BASELINE] if relative or cause == _AGAINST_BASELINE else [name]
        if not all(other in times for other in needs for times in (here, there)):
            return None
        slow, fast = (there[name], there[BASELINE]) if cause == _AGAINST_BASELINE else (there[name], here[name])
        if not relative and cause != _AGAINST_BASELINE and _us(slow) < _us(fast):
            slow, fast = fast, slow
        allowance = growth if slow is there[name] else 1
        if relative:
            allowance = max(allowance, _us(there[BASELINE]) / _us(here[BASELINE]))
        least = (slow.low_us or 0) / (fast.high_us or 1) if strict else _us(slow) / _us(fast)
        if least / allowance < self.factor or _us(slow) - _us(fast) < _LEAST_GAP_US:
            return None
        baselines = (there[BASELINE], here[BASELINE]) if relative else None
        return Cliff(cause, slow, fast, _us(slow) / _us(fast) / allowance, baselines)

    def _measure(self, variant: VariantInfo, case: Case, effort: float) -> Times:
        self._times: Times = {}
        self._case_runner.measure(case, list(dict.fromkeys([variant, *self._baseline])), effort=effort)
        self.measured += 1
        return self._times

    def _record(self, result: Result) -> None:
        if result.time_us is not None:
            self._times[result.variant] = result
            self._timed.add(result.variant)
        elif result.status in FAULTS and not result.known_fault:
            self.failures.setdefault(result.variant, result)


def _us(result: Result) -> float:
    assert result.time_us is not None
    return result.time_us
