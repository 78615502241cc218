"""Gets one result for each variant of a case, and charges a lost worker to the variant that caused it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bakeoff.harness.common import FAULTS, Failure, Status
from bakeoff.harness.ops import Case, Result
from bakeoff.harness.workers import VariantInfo, Worker, WorkerLost
from bakeoff.harness.workers.protocol import Linger, Measure

# A variant can leave these behind for another to meet, through a corrupt heap, a stray thread or a leak.
_INHERITABLE = (Status.CRASH, Status.OOM)
# How long a suspect's own worker is watched after its last call.
_LINGER_SECONDS = 0.5
# The search for a culprit goes back this many (case, variant) pairs.
_MOST_SUSPECTS = 32

Task = tuple[Case, VariantInfo]


@dataclass
class CaseRunner:
    worker: Worker
    timer: str
    floor: dict[str, float]
    timeout: float
    record: Callable[[Result], None]
    seeds: int = 1
    _history: list[Task] = field(default_factory=list)  # what the current process has been given
    _generation: int = -1

    def measure(self, case: Case, variants: Sequence[VariantInfo], *, effort: float = 1) -> None:
        """A lost worker takes the samples of the unfinished variants with it, and they start again."""
        pending = {variant.name: variant for variant in variants}
        while pending:
            results, lost = self._attempt(case, list(pending.values()), effort)
            earlier = self._history
            for result in results:
                del pending[result.variant]
                self._record(result)
            if lost is not None:
                running = pending.pop(lost.variant) if lost.variant in pending else None
                for name in self._blame(case, running, lost, earlier, list(pending.values())):
                    pending.pop(name, None)

    def _blame(
        self,
        case: Case,
        variant: VariantInfo | None,
        lost: WorkerLost,
        earlier: list[Task],
        rest: list[VariantInfo],
    ) -> list[str]:
        """Record who is to blame for a worker that was lost while `variant`, if any, was running.

        Returns the names of further variants whose result for `case` is now in.
        """
        if variant is None:
            return self._blame_between_turns(case, lost, earlier, rest)
        others = [run for run in earlier if run[1] != variant]
        if lost.failure.status not in _INHERITABLE or not others:
            self._record(_failure((case, variant), lost.failure))
            return []
        alone, died = self._alone((case, variant))
        if died or lost.failure.status == Status.OOM:
            self._record(alone)
            return []
        culprit = self._find_culprit(others)
        if culprit is None:
            occasion = "once, in this variant's turn; it did not happen again in a fresh worker"
            self._record(_failure((case, variant), lost.failure.but(occasion=occasion)))
            return []
        self._record(alone)
        return [culprit.variant] if culprit.case == case else []

    def _blame_between_turns(
        self, case: Case, lost: WorkerLost, earlier: list[Task], rest: list[VariantInfo]
    ) -> list[str]:
        """The worker died between turns. Either a variant left something behind, or the case itself cannot be built."""
        culprit = self._find_culprit(earlier) if lost.failure.status == Status.CRASH else None
        if culprit is not None:
            return [culprit.variant] if culprit.case == case else []
        if any(other != case for other, _ in earlier):
            return []  # a fresh worker tries again
        for variant in rest:
            self._record(
                _failure((case, variant), lost.failure.but(occasion="while preparing the input and its check"))
            )
        return [variant.name for variant in rest]

    def _find_culprit(self, suspects: list[Task]) -> Result | None:
        """Record the latest run that brings down a worker of its own. That replaces any result it had."""
        for run in list(dict.fromkeys(reversed(suspects)))[:_MOST_SUSPECTS]:
            result, died = self._alone(run)
            if died and result.status == Status.CRASH:
                self._record(result)
                return result
        return None

    def _alone(self, run: Task) -> tuple[Result, bool]:
        """The result of one run in a fresh worker, and whether that worker died."""
        self.worker.retire()
        results, lost = self._attempt(run[0], [run[1]])
        if lost is None:
            try:
                self.worker.request(Linger(_LINGER_SECONDS))
            except WorkerLost as later:
                lost = WorkerLost(later.failure.but(occasion="after the variant's last call returned"), None)
        self.worker.retire()
        return (results[0], False) if lost is None else (_failure(run, lost.failure), True)

    def _attempt(
        self, case: Case, variants: list[VariantInfo], effort: float = 1
    ) -> tuple[list[Result], WorkerLost | None]:
        if self._generation != self.worker.generation:
            self._history, self._generation = [], self.worker.generation
        self._history = [*self._history[-_MOST_SUSPECTS:], *((case, variant) for variant in variants)]
        results: list[Result] = []
        job = Measure(case, [variant.name for variant in variants], self.timer, self.floor, effort, self.seeds)
        try:
            # On a cluster, the worker's case names its own copies of any files.
            self.worker.request_each(
                job, lambda result: results.append(dataclasses.replace(result, case=case)), self.timeout
            )
        except WorkerLost as lost:
            return results, lost
        return results, None

    def _record(self, result: Result) -> None:
        if result.status in FAULTS:
            known = self.worker.known_fault(result.case, result.variant, result.message)
            result = dataclasses.replace(result, known_fault=known)
        self.record(result)


def _failure(run: Task, failure: Failure) -> Result:
    return Result.failed(run[0], run[1].name, run[1].source_hash, failure)
