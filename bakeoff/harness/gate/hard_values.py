"""Tries each case on value patterns that show faults which ordinary data hides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from bakeoff.harness.common import Failure, InvalidArgument, Status
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.gate.comparison import NOT_PASSED, PASSED, Comparison, Verdict, is_shared_fault
from bakeoff.harness.gate.sides import as_declared
from bakeoff.harness.ops import Case, Signature, Trial, inputs_of, with_setting
from bakeoff.harness.workers import Worker

# A case with more elements than this is tried only on the hardest patterns, where a tensor has many.
_SMALL = 2**17
_HARDEST = ("integers", "ascending", "descending", "late", "ties", "negative", "special", "normal*100")
_SCALED = ("normal*100", "normal+1000")


def hard_cases(case: Case, op: Signature) -> Iterator[tuple[str, Case]]:
    """The case with the values of one tensor replaced, and the setting that does it."""
    seen = {case}
    for tensor in inputs_of(case):
        if op.spec_of(tensor).made:
            continue
        patterns = (*op.patterns_of(tensor, case.dtype), *(_SCALED if op.scalable(tensor) else ()))
        if case.elements > _SMALL and len(patterns) > len(_HARDEST):
            patterns = tuple(pattern for pattern in patterns if pattern in _HARDEST) or patterns
        for pattern in sorted(patterns, key=lambda pattern: pattern not in _HARDEST):
            with suppress(InvalidArgument):
                hard = op.case(with_setting(case, "values", tensor, pattern).to_data())
                if hard not in seen:
                    seen.add(hard)
                    yield f"values{f'.{tensor}' if len(op.tensor_names) > 1 else ''}={pattern}", hard


def try_hard_values(
    comparisons: Sequence[Comparison],
    ops: Mapping[str, Signature],
    workers: Sequence[Worker],
    timeout: float,
    say: Callable[[str], None],
) -> None:
    """Marks as broken each comparison whose candidate fails on a pattern where its baseline does not."""
    by_case: dict[Case, list[Comparison]] = {}
    for comparison in comparisons:
        if comparison.verdict not in NOT_PASSED:
            by_case.setdefault(comparison.case, []).append(comparison)
    if by_case:
        say(f"trying {len(by_case)} cases on hard value patterns")
    tester = _Tester(workers, timeout)
    for case, own in by_case.items():
        tester.test(case, ops[case.op], own)


class _Tester:
    def __init__(self, workers: Sequence[Worker], timeout: float) -> None:
        self._baseline, self._candidate = (Runner(worker, timeout=timeout) for worker in workers)
        self._before, self._after = (worker.catalogue() for worker in workers)

    def test(self, case: Case, read_with: Signature, comparisons: list[Comparison]) -> None:
        op = self._after.ops[case.op]
        shared: list[tuple[Comparison, str]] = []
        pending = comparisons
        for setting, hard in hard_cases(as_declared(case, op, read_with), op):
            failures = self._failures(hard, list(dict.fromkeys(one.names[1] for one in pending)))
            for comparison in pending:
                now = failures.get(comparison.names[1])
                if now is None or now.known:
                    continue
                was = self._baseline_status(hard, comparison.names[0])
                if comparison.outcome[0] in PASSED or not is_shared_fault(was, now.status):
                    comparison.outcome = now.status, f"with {setting}: {now.message}"
                if is_shared_fault(was, now.status):
                    shared.append((comparison, setting))
                else:
                    comparison.verdict = Verdict.BROKEN
                    comparison.note = f"with {setting}, was {was}, is {now.status}: {now.message}"
                # Each further hang would take the whole timeout again.
                if comparison.verdict == Verdict.BROKEN or now.status == Status.TIMEOUT:
                    pending = [other for other in pending if other is not comparison]
        for comparison in comparisons:
            settings = [setting for owner, setting in shared if owner is comparison]
            if settings and comparison.verdict != Verdict.BROKEN:
                more = f" and {len(settings) - 1} more" if len(settings) > 1 else ""
                comparison.add_note(f"both sides fail with {settings[0]}{more}")

    def _failures(self, case: Case, names: list[str]) -> dict[str, Failure]:
        try:
            return self._candidate.run_all(Trial(case), names)
        except InvalidArgument:  # the reference itself does not take these values
            return {}

    def _baseline_status(self, case: Case, name: str) -> Status:
        """A lost worker excuses the candidate only if a fresh one is lost too."""
        if not any((v.op, v.name) == (case.op, name) and not v.obstacle for v in self._before.variants):
            return Status.UNSUPPORTED
        try:
            trial = Trial(as_declared(case, self._before.ops[case.op], self._after.ops[case.op]))
            status = self._baseline.outcome(trial, name).status
            # A wrong answer is the variant's own doing, whatever else happens on the machine.
            is_certain = status in (Status.OK, Status.INCONCLUSIVE, Status.UNSUPPORTED, Status.WRONG)
            return status if is_certain else self._baseline.outcome(trial, name, fresh=True).status
        except InvalidArgument:
            return Status.UNSUPPORTED
