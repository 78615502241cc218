"""Plans a sweep, skips what the run file already holds, and measures the rest."""

from collections.abc import Collection, Sequence
from pathlib import Path

from bakeoff.harness.core import Case
from bakeoff.harness.core.errors import located
from bakeoff.harness.runs.file import open_run
from bakeoff.harness.runs.writer import Result, RunWriter
from bakeoff.harness.sweep.referee import Referee
from bakeoff.harness.worker import Catalogue, Worker


class Progress:
    """Hears how a sweep goes. This one stays silent."""

    def note(self, text: str) -> None: ...

    def begin(self, cases: Sequence[Case]) -> None: ...

    def measuring(self, case: Case) -> None: ...

    def recorded(self, result: Result) -> None: ...


def sweep(
    worker: Worker,
    catalogue: Catalogue,
    cases: Sequence[Case],
    out: Path,
    *,
    names: Collection[str],
    timer: str | None,
    timeout: float,
    progress: Progress,
) -> int:
    """Returns the number of findings among these cases and variants, those of an earlier attempt included."""
    ops = list(dict.fromkeys(case.op for case in cases))
    variants = catalogue.select(ops, names) if cases else []
    chosen_timer = worker.request("timer", name=timer)
    for variant in catalogue.variants:
        if not names and variant.op in ops and variant.runs_here and variant.unavailable:
            progress.note(f"{variant.name} is left out: {variant.unavailable}")

    with open_run(out, create=True) as connection:
        with located(out):
            environment = catalogue.environment | {"timer": chosen_timer}
            run = RunWriter(connection, environment, lambda: worker.request("floor"))
        for name in run.adopt((variant.op, variant.name, variant.source_hash) for variant in variants):
            progress.note(f"{name} has changed: its earlier results are set aside, and it is measured again")
        wanted = {case: [variant for variant in variants if variant.op == case.op] for case in cases}
        keys = {case: case.key for case in cases}
        finished = run.finished()
        missing = {case: [v for v in wanted[case] if (keys[case], v.name) not in finished] for case in cases}
        remaining = [case for case in cases if missing[case]]
        if len(remaining) < len(cases):
            progress.note(f"{out} already holds {len(cases) - len(remaining)} of the {len(cases)} cases")

        def record(result: Result) -> None:
            run.add(result)
            progress.recorded(result)

        referee = Referee(worker, chosen_timer, run.floor, timeout, record)
        progress.begin(remaining)
        for case in remaining:
            progress.measuring(case)
            referee.measure(case, missing[case])
        finished = run.finished()
    return sum(finished.get((keys[case], v.name), False) for case in cases for v in wanted[case])
