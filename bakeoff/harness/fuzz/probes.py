"""Checks a run's winners, untimed, on the kinds of call that its spec left out, so that a table may send them those."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from bakeoff.harness.common import FAULTS, Kind, Status
from bakeoff.harness.fuzz.cases.guesses import other_values
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.pace import Pace
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import BASELINE, Case, Trial, case_of, inputs_of, values_of
from bakeoff.harness.ops.rules.coverage import DENSE, Coverage, Record, is_fuzzed, kinds_of, rank_traits, size_traits
from bakeoff.harness.runs.sweep import Sweep
from bakeoff.harness.workers import VariantInfo, WorkerMoved

# Besides every variant that wins a case, this many of the best on average are probed.
_BEST_ON_AVERAGE = 3
# The work of the case that the probes start from, and of the largest probe on a CPU and on an accelerator.
_BASE_WORK, _CPU_WORK, _ACCELERATOR_WORK = 2**12, 2**19, 2**24
# A size is probed at two multiples of its largest timed value: the first of each list that is valid and affordable.
_NEAR, _FAR = (4, 2), (1024, 256, 64, 16)
_LAYOUTS = ("padded:16", "padded:1", "transposed", "stepped", "expanded", "offset")
_RANKS = range(5)
# A probe that might take longer is left out.
_MOST_SECONDS = 2.0

Probe = tuple[str, Case | None]  # the trait that a failure is put down to, and the case


def probe_winners(sweep: Sweep, deadline: float, say: Callable[[str], None], also: Collection[str] = ()) -> None:
    """The best variants come first, and none is begun after `deadline`. What the run holds is not checked again."""
    for worker, writer in sweep.writers():
        catalogue, times = worker.catalogue(), writer.times()
        most_work = _CPU_WORK if catalogue.environment["device"] == "cpu" else _ACCELERATOR_WORK
        for op in dict.fromkeys(variant.op for variant in sweep.variants):
            timed: defaultdict[str, dict[str, float]] = defaultdict(dict)
            for _, key, name, time_us in (row for row in times if row[0] == op):
                timed[name][key] = time_us
            own = [v for v in sweep.variants if v.op == op and v.name in timed and v.name != BASELINE]
            winners = [v for v in _winners(own, timed, also) if not is_fuzzed(op, v.name)]
            if not winners:
                continue
            with suppress(WorkerMoved):
                space = Space.of(worker, catalogue.ops[op], [variant.name for variant in winners])
                for variant in winners:
                    if time.monotonic() > deadline and variant is not winners[0]:
                        say(f"No time was left to probe {variant.name}, so a table sends it only timed kinds of call.")
                        continue
                    runner, cases = Runner(worker, timeout=sweep.timeout), list(map(case_of, timed[variant.name]))
                    prober = _Prober(runner, space, variant.name, cases, writer.coverage(variant.code), most_work)
                    for record in prober.run(partial(writer.cover, variant.code)):
                        failure = f"{case_of(record.case)}: {record.status}: {record.message}"
                        say(f"{variant.name} failed a probe on {failure}. A table sends it no such call.")


def _winners(
    variants: Sequence[VariantInfo], timed: Mapping[str, Mapping[str, float]], also: Collection[str]
) -> list[VariantInfo]:
    """The best first. A table may not be allowed a concession, so a variant without one need only beat its like."""
    best: defaultdict[bool, dict[str, float]] = defaultdict(dict)
    for variant in variants:
        for group in {True, bool(variant.concessions)}:
            for key, time_us in timed[variant.name].items():
                best[group][key] = min(time_us, best[group].get(key, math.inf))

    def regrets(variant: VariantInfo) -> list[float]:
        return [math.log(us / best[bool(variant.concessions)][key]) for key, us in timed[variant.name].items()]

    ranked = sorted(variants, key=lambda variant: sum(regrets(variant)) / len(timed[variant.name]))
    return [v for at, v in enumerate(ranked) if at < _BEST_ON_AVERAGE or v.name in also or 0 in regrets(v)]


class _Prober:
    """Each probe changes one trait of a small case that the variant passes."""

    def __init__(
        self, runner: Runner, space: Space, name: str, timed: Sequence[Case], known: Sequence[Record], most_work: int
    ) -> None:
        self._runner, self._space, self._op, self._name, self._most_work = runner, space, space.op, name, most_work
        self._timed = sorted(timed, key=lambda case: (space.work(Trial(case)), case.key))
        self._coverage = Coverage(space.op, known, timed)
        self._statuses = {record.case: record.status for record in known}
        self._pace = Pace(space, _MOST_SECONDS)
        runner.work, runner.is_a_guess = space.work, lambda case: True

    def run(self, keep: Callable[[Sequence[Record]], None]) -> Iterator[Record]:
        """`keep` is given the new records after each probe. Yields the first new failure of each trait."""
        records = self._coverage.records
        for trait, case in self._probes():
            kept, had_failed = len(records), bool(self._coverage.failed[trait])
            if case is not None and case.key not in self._statuses:
                self._check(trait, case)
                keep(records[kept:])
                yield from (record for record in records[kept : kept + 1] if record.status in FAULTS and not had_failed)

    def _check(self, trait: str, case: Case) -> None:
        if self._pace.allows(self._name, trial := Trial(case)):
            self._runner.seconds = {}
            outcome = self._runner.outcome(trial, self._name)
            if self._name in self._runner.seconds:
                self._pace.record(self._name, trial, self._runner.seconds[self._name])
            self._statuses[case.key] = outcome.status
            is_known = outcome.failure and (outcome.failure.known or outcome.failure.kind == Kind.NOT_MEANT)
            status = Status.INCONCLUSIVE if is_known else outcome.status
            self._coverage.add(Record(trait, kinds_of(self._op, case)[trait], case.key, status, outcome.message))
            if outcome.status == Status.OK:
                self._coverage.add_passed(case)

    def _probes(self) -> Iterator[Probe]:
        """A probe's status is known by the time that the next one is asked for."""
        by_dtype = {case.dtype: case for case in reversed(self._timed)}
        for number, dtype in enumerate(sorted(by_dtype, key=self._op.with_all_dtypes().dtypes.index)):
            # The largest one has the fewest sizes of 1, which hide strides.
            largest = next(case for case in reversed(self._timed) if case.dtype == dtype)
            trait, base = self._shrunk(largest)
            yield trait, base
            if base is None or self._statuses.get(base.key) != Status.OK:
                base = by_dtype[dtype]
            yield from self._layouts(base)
            if number == 0:
                yield from self._arguments(base)
                yield from self._ranks(base)
                yield from self._sizes(base)

    def _shrunk(self, timed: Case) -> Probe:
        """A cheap case like this one, with dense inputs of default values and no size of 1."""
        plain = self._space.changed(timed, {"layout": {}, "values": {}}) or timed
        sizer = self._space.sizer_for(plain, self._name)
        values = sizer.fixed.values(plain)
        while sizer.work(values) > _BASE_WORK:
            longest_first = sorted((name for name in sizer.free if values[name] >= 8), key=values.__getitem__)[::-1]
            smaller = (sizer.nearest(values | {name: values[name] // 2}) for name in longest_first)
            if not (found := next((one for one in smaller if one and sizer.work(one) < sizer.work(values)), None)):
                break
            values = found
        values = sizer.nearest(values | {name: max(values[name], 2) for name in sizer.free}) or values
        base = self._space.changed(plain, sizer.fixed.keys(values)) or plain
        before, after = kinds_of(self._op, timed), kinds_of(self._op, base)
        new = (name for name in size_traits(self._op) if after[name] not in self._coverage.passed[name])
        return next(new, next((name for name in after if after[name] != before[name]), "dtype")), base

    def _layouts(self, base: Case) -> Iterator[Probe]:
        for name, x in inputs_of(base).items():
            for layout in _LAYOUTS if len(x.shape) > 1 else _LAYOUTS[3:]:
                trait = f"address.{name}" if layout == "offset" else f"strides.{name}"
                case = self._space.changed(base, {f"layout.{name}": layout})
                yield trait, case if case and kinds_of(self._op, case)[trait] != DENSE else None

    def _arguments(self, base: Case) -> Iterator[Probe]:
        for arg in (arg for arg in self._op.args if arg.any_value and not isinstance(arg.default, str)):
            timed = [getattr(case, arg.name) for case in self._timed]
            known = list(dict.fromkeys([arg.default, min(timed), max(timed)]))
            odd = [max(timed) + 1] if isinstance(arg.default, int) else []
            for value in dict.fromkeys([*known, *(other for one in known for other in other_values(one)), *odd]):
                yield arg.name, self._changed(base, {arg.name: value})

    def _ranks(self, base: Case) -> Iterator[Probe]:
        """The product of the axes stays, where it has the factors."""
        op = self._op
        for trait in rank_traits(op):
            name = op.dim.outer if op.dim and trait == "rank" else trait.removesuffix("_rank")
            for rank in _RANKS:
                axes = (2,) * (rank - 1) + (max(math.prod(getattr(base, name)) >> max(rank - 1, 0), 2),) * (rank > 0)
                keys = op.as_keys(values_of(base) | {name: axes})
                yield trait, self._space.changed(base, keys | {"layout": {}})

    def _sizes(self, base: Case) -> Iterator[Probe]:
        """Beside the largest timed value, below the least, and then larger and larger."""
        listed = {size.name: size.values for size in self._op.sizes if isinstance(size.values, tuple)}
        most_work = max(self._most_work, self._space.work(Trial(self._timed[-1])))
        for name in size_traits(self._op):
            timed = [kinds_of(self._op, case)[name] for case in self._timed]
            least, most = min(timed), max(timed)
            near = [[size] for size in listed.get(name, (most - 1 | 1, least // 4, 1)) if 0 < size <= _NEAR[0] * most]
            larger = [] if name in listed else [[most * factor for factor in factors] for factors in (_NEAR, _FAR)]
            for number, sizes in enumerate([*near, *larger]):
                bound = self._most_work if number > len(near) else most_work
                cases = (case for size in sizes if (case := self._resized(base, name, size)))
                affordable = (case for case in cases if self._space.work(Trial(case)) <= bound)
                yield name, next((case for case in affordable if self._pace.allows(self._name, Trial(case))), None)

    def _resized(self, base: Case, trait: str, size: int) -> Case | None:
        """The case that the variant takes with about this size. A variadic axis becomes a single one."""
        op, name = self._op, trait
        if op.dim and trait == "rows":
            name = op.dim.inner if getattr(base, op.dim.inner) else op.dim.outer
            base = (
                self._space.changed(
                    base, op.as_keys(values_of(base) | {op.dim.outer: (), op.dim.inner: (), name: (2,)})
                )
                or base
            )
        elif trait in op.variadic:
            base = self._space.changed(base, op.as_keys(values_of(base) | {name: (2,)})) or base
        return self._changed(base, {name: size})

    def _changed(self, base: Case, changes: Mapping[str, Any]) -> Case | None:
        """Other sizes give way first, if a condition needs that."""
        sizer = self._space.sizer_for(base, self._name)
        target = sizer.fixed.values(base) | dict(changes)
        found = sizer.nearest(target, free=[name for name in sizer.free if name not in changes]) or sizer.nearest(
            target
        )
        return self._space.changed(base, sizer.fixed.keys(found)) if found else None
