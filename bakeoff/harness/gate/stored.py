"""Compares two stored runs. Each holds one process's times, so the spread between processes must be allowed for."""

import math
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, Status, hardware_of
from bakeoff.harness.gate.comparison import ABSENT, PASSED, Comparison, Verdict
from bakeoff.harness.gate.evidence import at_one_look
from bakeoff.harness.gate.sides import Offer
from bakeoff.harness.ops import BASELINE, Case, Concessions, case_of, inputs_of, is_file, with_setting
from bakeoff.harness.runs.estimates import DEVIATIONS_PER_MEDIAN, NOISE_ALLOWANCE, MeanEstimate
from bakeoff.harness.runs.frame import load, of_sweeps

# The least standard deviation that is assumed for the log ratio of two processes' times. An H100's is about 1%.
_CPU_SPREAD, _ACCELERATOR_SPREAD = 0.02, 0.01
# The same for the host's time, which has no interval of its own.
_HOST_SPREAD = 0.05
# With this many comparisons of unchanged code, their spread is measured.
_FEWEST_CONTROLS = 8
_DEVIATIONS_IN_AN_INTERVAL = 2 * 1.96
_SURE = 1e9  # degrees of freedom
_PATH = re.compile(r"(?<=^file:).+?\.(safetensors|npy)", re.IGNORECASE)


class StoredRun:
    """A case is found whatever seed drew its data, and wherever its files lay."""

    def __init__(self, path: Path) -> None:
        frame = of_sweeps(load(path), path)
        self.path, self.environments = path, frame.attrs["environments"]
        self.offer: Offer = frame.attrs["variants"]
        self.ops: dict[str, Any] = frame.attrs["ops"]
        cases = {key: _identity(case_of(key)) for key in frame["case"].unique()}
        self._rows = {(cases[row.case], row.variant): row for row in frame.itertuples()}

    def row(self, case: Case, variant: str) -> Any:
        return self._rows.get((_identity(case), variant))


def _identity(case: Case) -> Case:
    """The case without what may differ between two runs. A file is identified by its tensor's key and its digest."""
    for name, operand in inputs_of(case).items():
        if is_file(operand.values):
            case = with_setting(case, "values", name, _PATH.sub("", operand.values))
    return case.replace(seed=0)


def decide(
    comparisons: Sequence[Comparison], runs: Sequence[StoredRun], limit: float, *, relative: bool, gates_host: bool
) -> None:
    timed = [(comparison, rows) for comparison in comparisons if (rows := _timed_rows(comparison, runs, relative))]
    logs = [sum(sign * math.log(row.time_us) for sign, row in rows) for _, rows in timed]
    on_cpu = any(found["device"] == "cpu" for run in runs for found in run.environments.values())
    least = (_CPU_SPREAD if on_cpu else _ACCELERATOR_SPREAD) * math.sqrt(1 + relative)
    controls = [] if relative else list(_controls(runs, {comparison.case for comparison in comparisons}))

    @cache
    def spread(name: str) -> float:
        """The spread between the two processes.

        A variant is no control for itself, since it may have changed in something that its hash does not cover.
        """
        others = [gap for other, gap in controls if other != name]
        return max(least, DEVIATIONS_PER_MEDIAN * statistics.median(others) if len(others) >= _FEWEST_CONTROLS else 0)

    for log, (comparison, rows) in zip(logs, timed, strict=True):
        (_, before), (_, after) = rows[:2]
        errors = [math.log(row.high_us / row.low_us) / _DEVIATIONS_IN_AN_INTERVAL for _, row in rows]
        one_measurement = before.samples_us == after.samples_us and not log
        noisy = [] if one_measurement else [row for _, row in rows if getattr(row, "noisy", False)]
        allowance, has_host = NOISE_ALLOWANCE * bool(noisy), runs[1].environments[after.environment]["timer"] != "wall"
        tests = len(timed) * (1 + (gates_host and has_host))
        error = 0 if one_measurement else math.hypot(spread(comparison.names[1]), *errors)
        found = MeanEstimate(log, error, _SURE, allowance)
        comparison.verdict, comparison.ratio = at_one_look(found, limit, tests), found.as_ratios()
        comparison.times_us, comparison.replicates = (before.time_us, after.time_us), 1
        if has_host and all((row.host_us or 0) > 0 for _, row in rows):
            host_log = sum(sign * math.log(row.host_us) for sign, row in rows)
            host = MeanEstimate(host_log, 0 if one_measurement else _HOST_SPREAD, _SURE, allowance)
            verdict = at_one_look(host, limit, tests)
            is_slower = verdict == Verdict.REGRESSED
            comparison.weigh_host(verdict, math.exp(host_log), is_slower=is_slower, is_gated=gates_host)
        elif has_host:
            comparison.weigh_host(Verdict.UNDECIDED, math.nan, is_slower=False, is_gated=gates_host)
        if noisy:
            comparison.blame_noise(next((row.disturbance for row in noisy if isinstance(row.disturbance, str)), ""))
        comparison.compare_inputs(before.checksum, after.checksum)


def _controls(runs: Sequence[StoredRun], cases: Collection[Case]) -> Iterator[tuple[str, float]]:
    """How far apart, as a log, the two runs have each time of code that is the same in both."""
    for case in cases:
        for name in runs[0].offer.get(case.op, ()):
            before, after = (run.row(case, name) for run in runs)
            if before and after and before.status in PASSED and after.status in PASSED:
                versions = runs[0].environments[before.environment], runs[1].environments[after.environment]
                if before.source_hash == after.source_hash and versions[0]["torch"] == versions[1]["torch"]:
                    yield name, abs(math.log(after.time_us / before.time_us))


def _timed_rows(comparison: Comparison, runs: Sequence[StoredRun], relative: bool) -> list[tuple[int, Any]]:
    """The rows behind the ratio, each with its exponent. None at all if the verdict needs no times."""
    case = comparison.case
    before, after = (run.row(case, name) for run, name in zip(runs, comparison.names, strict=True))
    if after is None and comparison.names[1] in runs[1].offer.get(case.op, ()):
        comparison.verdict = Verdict.UNDECIDED if before else Verdict.SKIPPED
        comparison.note = f"{runs[1].path} does not hold this case"
        return []
    if before and after:
        comparison.compare_concessions(Concessions.of_row(before), Concessions.of_row(after))
        require_comparable(
            runs[0].environments[before.environment], runs[1].environments[after.environment], relative=relative
        )
    if comparison.settle_by_status(*((Status(r.status), r.message) if r else ABSENT for r in (before, after))):
        if before is None and comparison.verdict != Verdict.BROKEN:
            comparison.note = f"{runs[0].path} does not hold this case"
        return []
    if not relative:
        return [(-1, before), (1, after)]
    yardsticks = [run.row(case, BASELINE) for run in runs]
    if comparison.names == (BASELINE, BASELINE):
        comparison.verdict, comparison.note = Verdict.SKIPPED, "it is the yardstick"
    elif not all(row and row.status in PASSED for row in yardsticks):
        comparison.note = f"--relative needs a time of {BASELINE} in both runs"
    else:
        return [(-1, before), (1, after), (1, yardsticks[0]), (-1, yardsticks[1])]
    return []


def require_comparable(one: dict[str, Any], other: dict[str, Any], *, relative: bool) -> None:
    """Refuse two environments whose times cannot be compared."""
    if one["timer"] != other["timer"]:
        raise InvalidArgument(f"one side has the {one['timer']} timer, and the other the {other['timer']} timer")
    if hardware_of(one) != hardware_of(other) and not relative:
        raise InvalidArgument(
            f"the sides ran on different hardware, {hardware_of(one)} and {hardware_of(other)}; "
            f"--relative compares each as a ratio to {BASELINE}"
        )
