"""`check`."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Unpack

from bakeoff.harness.api.options import overrides_of, require_positive
from bakeoff.harness.api.session import PathLike, Where, listed, pool_of
from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.core.files import make_folder
from bakeoff.harness.core.registry import parse_precision
from bakeoff.harness.judging.batch import Ledger, paired
from bakeoff.harness.judging.judge import Judge, Options
from bakeoff.harness.judging.verdicts import CANNOT_RUN, Judgement, Judgements
from bakeoff.harness.worker import Worker, WorkerLost
from bakeoff.harness.worker.client import DEFAULT_TIMEOUT
from bakeoff.harness.worker.threads import merged


def check(
    problem: PathLike,
    solutions: Any,
    *,
    set: Any = None,
    max_elements: int | None = None,
    precision: str | None = None,
    compile: bool = False,
    timed: bool = True,
    other_sizes: bool = True,
    out: PathLike | None = None,
    jsonl: PathLike | None = None,
    reproducers: PathLike | None = None,
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    on_verdict: Callable[[Judgement], None] = lambda judgement: None,
    **where: Unpack[Where],
) -> Judgements:
    """Judge solutions of KernelBench problems, and time the right ones. Either argument may be a folder.

        (judgement,) = bakeoff.check("19_ReLU.py", "mine.py", max_elements=2**20)
        print(judgement.verdict, judgement.speedup)

    The options have the names of the command's flags. `on_verdict` hears of each solution as soon as it is judged.
    """
    pool, pairs = pool_of(where), paired(Path(problem), list(map(Path, listed(solutions))))
    require_positive(max_elements=max_elements, timeout=timeout)
    if pool.ray is not None:
        raise InvalidArgument("check takes several devices, but no ray")
    how = overrides_of(set), max_elements, parse_precision(precision), compile, timed, other_sizes, timer, timeout, seed
    options, ledger = Options(*how), Ledger(None if jsonl is None else Path(jsonl))
    found = None if reproducers is None else Path(reproducers)
    make_folder(found)

    def shift(worker: Worker) -> Iterator[Judgement]:
        with tempfile.TemporaryDirectory() as folder:
            judge = Judge(worker, options, Path(folder), Path(out or Path(folder, "run.db")), found)
            while True:
                try:
                    path, own = pending.popleft()
                except IndexError:
                    return
                try:
                    judge.judge(path, own)
                except (InvalidArgument, WorkerLost) as error:
                    if Path(problem).is_file():
                        raise
                    for judgement in own:  # one bad problem does not end a batch
                        judgement.reason = judgement.reason or f"{CANNOT_RUN}: {error}"
                for judgement in own:
                    ledger.add(judgement)
                    yield judgement

    with pool.workers() as workers:
        hardware = workers[0].catalogue().environment["hardware"]
        blank = {
            path: [
                Judgement(str(path), str(file), options.key(path, file, hardware), hardware=hardware) for file in files
            ]
            for path, files in pairs.items()
        }
        missing = ((path, [one for one in own if one.key not in ledger.held]) for path, own in blank.items())
        pending = deque((path, own) for path, own in missing if own)
        keys = [one.key for own in blank.values() for one in own]
        for judgement in [ledger.held[key] for key in keys if key in ledger.held]:
            on_verdict(judgement)
        for judgement in merged([shift(worker) for worker in workers]):
            on_verdict(judgement)
    return Judgements(ledger.held[key] for key in keys)
