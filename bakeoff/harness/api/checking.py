"""`check`."""

import copy
import dataclasses
import hashlib
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from bakeoff.harness.api.options import overrides_of, require_positive
from bakeoff.harness.api.session import PathLike, Where, listed, pool_of, session
from bakeoff.harness.check.batch import Ledger, paired
from bakeoff.harness.check.evaluations import EVALUATIONS, write_evaluations
from bakeoff.harness.check.judge import Judge, Options, variant_names
from bakeoff.harness.check.kernelbench.judge import KernelBenchJudge
from bakeoff.harness.check.trace_json import pairing
from bakeoff.harness.check.trace_json.judge import TraceJsonJudge
from bakeoff.harness.check.verdicts import Judgement, Judgements
from bakeoff.harness.common import InvalidArgument, make_folder, speaker, write_whole
from bakeoff.harness.common.build_cache import cache_folder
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

    Either argument may be a folder, and `solutions` a dict from names to source text. The options have the names of the
    command's flags. `on_verdict` hears of each solution as soon as it is judged, and with `progress` that is printed.
    """
    is_json, pool = pairing.holds_definitions(Path(problem)), pool_of(where)
    pool = dataclasses.replace(pool, setup=dataclasses.replace(pool.setup, is_refereed=True))
    if isinstance(solutions, Mapping):
        solutions = [_stored(name, text, ".json" if is_json else ".py") for name, text in solutions.items()]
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

    def shift(worker: Worker, kept: dict[object, Any], folder: Path) -> Iterator[Judgement]:
        if not isinstance(kept.get(worker), judge_class):
            kept[worker] = judge_class(worker, pool.setup.plugins, Path(tempfile.mkdtemp(dir=folder)))
        with tempfile.TemporaryDirectory() as temporary:
            run = Path(out or Path(temporary, "run.db"))
            while True:
                try:
                    path, own = pending.popleft()
                except IndexError:
                    return
                obstacle = ""
                for judgement, name in zip(own, variant_names([Path(one.solution) for one in own]), strict=True):
                    try:
                        judgement = judgement if obstacle else judged(kept[worker], path, judgement, name, run)
                    except (InvalidArgument, WorkerLost, WorkerMoved) as error:
                        if Path(problem).is_file():
                            raise
                        obstacle = f"the problem cannot be run: {error}"  # which does not end a batch
                    judgement.reason = obstacle or judgement.reason
                    ledger.add(judgement)
                    yield judgement

    def judged(judge: Judge, path: Path, blank: Judgement, name: str, run: Path) -> Judgement:
        """A worker that loses its machine starts the solution again on another, once."""

        def attempt() -> Judgement:
            judge.take_up(path, options)
            judge.judge(judgement := copy.deepcopy(blank), name, run, found)
            return judgement

        with suppress(WorkerMoved):
            return attempt()
        return attempt()

    def unjudged(path: Path, file: Path, hardware: str) -> Judgement:
        key = options.key(judge_class.files_of(path, file, options), file, hardware)
        return Judgement(str(path), str(file), key, hardware=hardware)

    with session(pool) as own_session:
        workers, kept = own_session.workers, own_session.kept
        environment = workers[0].catalogue().environment
        blank = {
            path: [unjudged(path, file, environment["hardware"]) for file in files] for path, files in pairs.items()
        }
        missing = ((path, [one for one in own if one.key not in ledger.held]) for path, own in blank.items())
        pending = deque((path, own) for path, own in missing if own)
        keys = [one.key for own in blank.values() for one in own]
        for judgement in [ledger.held[key] for key in keys if key in ledger.held]:
            on_verdict(judgement)
        for judgement in merged([shift(worker, kept, own_session.folder) for worker in workers]):
            speaker(progress)(f"{judgement.solution}: {judgement.verdict}")
            on_verdict(judgement)
    judgements = Judgements(ledger.held[key] for key in keys)
    if evaluations is not None:
        write_evaluations(Path(evaluations), judgements, environment)
    return judgements


def _stored(name: object, text: object, suffix: str) -> Path:
    """A solution's text as a file in the cache, where compilers, tracebacks and reproducers can find it."""
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w .+-]{0,199}", name) and isinstance(text, str)):
        raise InvalidArgument(f"solutions must map plain file names to source text, and {name!r} does not")
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
    path = cache_folder() / "solutions" / f"text_{digest}" / f"{name.removesuffix(suffix)}{suffix}"
    make_folder(path.parent)
    write_whole(path, text)
    return path
