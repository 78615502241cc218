"""`check`."""

import copy
import dataclasses
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from bakeoff.harness.api.options import overrides_of, require_positive
from bakeoff.harness.api.session import PathLike, Where, listed, pool_of
from bakeoff.harness.check.batch import Ledger, paired
from bakeoff.harness.check.evaluations import EVALUATIONS, write_evaluations
from bakeoff.harness.check.judge import Judge, Options
from bakeoff.harness.check.kernelbench.judge import KernelBenchJudge
from bakeoff.harness.check.trace_json import pairing
from bakeoff.harness.check.trace_json.judge import TraceJsonJudge
from bakeoff.harness.check.verdicts import Judgement, Judgements
from bakeoff.harness.common import InvalidArgument, make_folder, speaker
from bakeoff.harness.ops.concessions import parse_precision
from bakeoff.harness.workers import DEFAULT_TIMEOUT, Worker, WorkerLost, WorkerMoved, merged


def check(
    problem: PathLike,
    solutions: Any,
    *,
    workload: PathLike | None = None,
    set: Any = None,
    max_elements: int | None = None,
    precision: str | None = None,
    compile: bool = False,
    timed: bool = True,
    other_sizes: bool = True,
    out: PathLike | None = None,
    jsonl: PathLike | None = None,
    evaluations: PathLike | None = None,
    reproducers: PathLike | None = None,
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    progress: bool = False,
    on_verdict: Callable[[Judgement], None] = lambda judgement: None,
    **where: Unpack[Where],
) -> Judgements:
    """Judge solutions in the format of KernelBench, FlashInfer-Trace or SOL-ExecBench, and time the right ones.

        (judgement,) = bakeoff.check("19_ReLU.py", "mine.py", max_elements=2**20)
        print(judgement.verdict, judgement.speedup)

    Either argument may be a folder. The options have the names of the command's flags. `on_verdict` hears of each
    solution as soon as it is judged, and with `progress` its verdict is printed.
    """
    is_json, pool = pairing.holds_definitions(Path(problem)), pool_of(where)
    pairs = (pairing.paired if is_json else paired)(Path(problem), list(map(Path, listed(solutions))))
    judge_class: type[Judge] = TraceJsonJudge if is_json else KernelBenchJudge
    if not is_json and (workload or evaluations):
        raise InvalidArgument("--workload and --evaluations are for a definition in JSON, not a KernelBench problem")
    if evaluations is not None:
        if not timed:
            raise InvalidArgument("--evaluations does not go with --untimed, since a pass must have a time")
        EVALUATIONS.require_room(Path(evaluations))
    require_positive(max_elements=max_elements, timeout=timeout)
    how = overrides_of(set), max_elements, parse_precision(precision), compile, timed, other_sizes, timer, timeout, seed
    options = Options(*how, None if workload is None else Path(workload).resolve())
    ledger = Ledger(None if jsonl is None else Path(jsonl))
    found = None if reproducers is None else Path(reproducers)
    make_folder(found)

    def shift(worker: Worker) -> Iterator[Judgement]:
        with tempfile.TemporaryDirectory() as folder:
            judge = judge_class(worker, options, Path(folder), Path(out or Path(folder, "run.db")), found)
            while True:
                try:
                    path, own = pending.popleft()
                except IndexError:
                    return
                try:
                    own = [dataclasses.replace(one, is_final=True) for one in _judged(judge, path, own)]
                except (InvalidArgument, WorkerLost, WorkerMoved) as error:
                    if Path(problem).is_file():
                        raise
                    for judgement in own:  # one bad problem does not end a batch
                        judgement.reason = f"the problem cannot be run: {error}"
                for judgement in own:
                    ledger.add(judgement)
                    yield judgement

    def unjudged(path: Path, file: Path, hardware: str) -> Judgement:
        key = options.key(judge_class.files_of(path, file, options), file, hardware)
        return Judgement(str(path), str(file), key, hardware=hardware)

    with pool.workers() as workers:
        environment = workers[0].catalogue().environment
        blank = {
            path: [unjudged(path, file, environment["hardware"]) for file in files] for path, files in pairs.items()
        }
        missing = ((path, [one for one in own if one.key not in ledger.held]) for path, own in blank.items())
        pending = deque((path, own) for path, own in missing if own)
        keys = [one.key for own in blank.values() for one in own]
        for judgement in [ledger.held[key] for key in keys if key in ledger.held]:
            on_verdict(judgement)
        for judgement in merged([shift(worker) for worker in workers]):
            speaker(progress)(f"{judgement.solution}: {judgement.verdict}")
            on_verdict(judgement)
    judgements = Judgements(ledger.held[key] for key in keys)
    if evaluations is not None:
        write_evaluations(Path(evaluations), judgements, environment)
    return judgements


def _judged(judge: Judge, problem: Path, blank: list[Judgement]) -> list[Judgement]:
    """A worker that loses its machine starts the problem again on another, once."""
    with suppress(WorkerMoved):
        judge.judge(problem, judgements := copy.deepcopy(blank))
        return judgements
    judge.judge(problem, judgements := copy.deepcopy(blank))
    return judgements
