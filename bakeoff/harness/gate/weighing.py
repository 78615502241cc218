"""Keeps noise out of a verdict: a disturbed replicate counts only toward a change too large for noise to explain."""

from bakeoff.harness.gate.comparison import Verdict
from bakeoff.harness.gate.evidence import FEWEST_REPLICATES, Evidence
from bakeoff.harness.runs.estimates import NOISE_ALLOWANCE


class Weighing:
    """The replicates of one quantity of one case."""

    def __init__(self, limit: float, cases: int) -> None:
        self._quiet, self._all = Evidence(limit, cases), Evidence(limit, cases, NOISE_ALLOWANCE)
        self.replicates = self.disturbed = 0

    def add(self, log: float, *, is_noisy: bool = False) -> None:
        if not self.wants_more:
            return
        self.replicates += 1
        self.disturbed += is_noisy
        self._all.add(log)
        if not is_noisy:
            self._quiet.add(log)

    def conclude(self) -> None:
        """Time is up. The first replicates, and a suspect's rerun, are still wanted."""
        if self.replicates >= FEWEST_REPLICATES:
            self._quiet.conclude()
            self._all.conclude()

    @property
    def verdict(self) -> Verdict:
        return self._best.verdict

    @property
    def wants_more(self) -> bool:
        if self.verdict != Verdict.UNDECIDED:
            return self._best.wants_more
        return self._quiet.wants_more or (self._all.wants_more and self.disturbed > 0)

    @property
    def is_suspect(self) -> bool:
        return self._best.is_suspect

    @property
    def ratios(self) -> tuple[float, float, float]:
        return self._best.ratios

    @property
    def _best(self) -> Evidence:
        if not self.disturbed or self._quiet.verdict != Verdict.UNDECIDED:
            return self._quiet
        is_better = self._all.verdict != Verdict.UNDECIDED or len(self._quiet.logs) < FEWEST_REPLICATES
        return self._all if is_better else self._quiet
