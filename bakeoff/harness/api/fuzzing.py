"""`fuzz`."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import msgspec

from bakeoff.harness.api.options import Spec, overrides_of, require_positive, specs_of
from bakeoff.harness.api.session import PathLike, Variants, Where, named, op_name, pool_of, session, unregistered
from bakeoff.harness.common import InvalidArgument, Style, located, make_folder, speaker, unknown
from bakeoff.harness.fuzz.cases.steering import Steering
from bakeoff.harness.fuzz.cliffs import CliffSearch
from bakeoff.harness.fuzz.lanes import is_long, started_early
from bakeoff.harness.fuzz.pool import FuzzerPool
from bakeoff.harness.fuzz.runner import DEFAULT_TIMEOUT, Runner
from bakeoff.harness.fuzz.tally import Tally
from bakeoff.harness.runs.file import open_run
from bakeoff.harness.runs.writer import RunWriter
from bakeoff.harness.workers import VariantInfo, Worker
from bakeoff.harness.workers.sanitizer import TOOLS


class Findings(list[Any]):
    """What a fuzz has found, known faults aside. It prints as the whole report.

    `unchecked` names the variants that no case could have shown a fault in. If `is_conclusive` is false, an empty list
    proves nothing: no case ran at all, or none for a variant that was asked for.
    `data` has all of it as plain values, with the kinds of call that each variant passed.
    """

    def __init__(
        self, search: CliffSearch | Tally, chosen: Sequence[VariantInfo], names: Sequence[str], format: str = "table"
    ) -> None:
        self._format = format
        super().__init__(search.faults if isinstance(search, Tally) else search.findings)
        self.report, self.unchecked = search.report(), search.unchecked
        # A family's name stands for all its settings, and one of those that ran is enough.
        checked = {name for v in chosen if v.name not in self.unchecked for name in (v.name, v.family)}
        self.is_conclusive = bool(checked) and checked.issuperset(names)
        self.data = search.to_data() | {"is_conclusive": self.is_conclusive} if isinstance(search, Tally) else {}

    def __repr__(self) -> str:
        if self._format == "json":
            return msgspec.json.format(msgspec.json.encode(self.data)).decode()
        return "\n".join(map(Style().text, self.report))


class Interrupted(KeyboardInterrupt):
    """Has the `findings` so far, and prints as their report."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return f"\n{self.findings!r}"


def fuzz(
    op: str | Callable[..., Any],
    *,
    variants: Variants | None = None,
    budget: float = 60,
    cases: int | None = None,
    out: PathLike | None = None,
    run: PathLike | None = None,
    format: str = "table",
    set: Any = None,
    spec: Spec = None,
    large: bool = False,
    sanitize: str | None = None,
    cliffs: bool = False,
    factor: float = 2,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    progress: bool = True,
    **where: Unpack[Where],
) -> Findings:
    """Find wrong answers, crashes and hangs in the variants of an op, and shrink each to its smallest case.

        findings = bakeoff.fuzz("sum", variants={"mine": my_sum}, budget=20)

    It stops after `budget` seconds, or `cases` cases. A finding has `variant`, `status`, `message` and `case`.
    `out` is a folder for reproducers, and `run` a run file that gets the evidence, for `fit`.
    With `format="json"`, the result prints as JSON. The other options have the names of the command's flags.
    """
    pool, folder = pool_of(where), None if out is None else Path(out)
    require_positive(budget=budget, cases=cases, timeout=timeout, factor=factor)
    deadline = time.monotonic() + budget
    if format not in ("table", "json"):
        raise unknown("format", format, ["table", "json"])
    if sanitize not in (None, *TOOLS):
        raise unknown("sanitizer", sanitize, TOOLS)
    if cliffs and (large or sanitize or cases or run or format != "table"):
        raise InvalidArgument("--cliffs goes with none of --large, --sanitize, --cases, --run and --format")
    if cliffs and pool.is_spread:
        raise InvalidArgument("--cliffs compares times, and so takes one --device and no --ray")
    if large and spec:
        raise InvalidArgument("--large draws its own sizes, and so does not go with --spec")
    pins, specs, (names, functions), say = (
        overrides_of(set),
        specs_of(spec) if spec else None,
        named(variants),
        speaker(progress),
    )
    shares = is_long(budget, cases or math.inf) and not (cliffs or large or sanitize or pool.is_spread)
    with (
        started_early(replace(pool.setup, device=next(iter(pool.devices), None)) if shares else None) as assistants,
        session(pool, sanitize=sanitize, folder=folder) as at,
    ):
        signature = at.workers[0].catalogue().signature(op_name(op))
        at.send([unregistered(signature.name, name, function) for name, function in functions.items()])
        catalogue = at.workers[0].catalogue()
        chosen = catalogue.select([signature.name], names)
        steering = Steering.read(signature, catalogue.ops, pins, specs, seed)
        make_folder(folder)
        say(f"fuzzing {len(chosen)} {signature.name} variants for up to {budget:g} s")
        if cliffs:
            search = CliffSearch(at.workers[0], signature, chosen, factor, timeout, folder, say, steering)
            search.run(budget=budget, seed=seed)
            return Findings(search, chosen, names)
        runners = [Runner(worker, timeout=timeout, sanitize=sanitize) for worker in at.workers]
        with _evidence_for(run, at.workers[0]) as writer:
            hunts = FuzzerPool(runners, signature, [one.name for one in chosen], folder, say, steering, assistants)
            try:
                hunts.run(deadline=deadline, most_trials=cases or math.inf, seed=seed, large=large)
            except KeyboardInterrupt:
                raise Interrupted(Findings(hunts.tally, chosen, names, format)) from None
            finally:
                for variant in chosen if writer else ():
                    writer.cover(variant.code, hunts.tally.records_of(variant.name))
    return Findings(hunts.tally, chosen, names, format)


@contextmanager
def _evidence_for(run: PathLike | None, worker: Worker) -> Iterator[Any]:
    """The writer of a run that was measured in this worker's environment, or None."""
    if run is None:
        yield None
        return

    def refuse() -> None:
        raise InvalidArgument("holds no times yet; sweep into it first")

    with open_run(Path(run)):  # which refuses a file that is not there
        pass
    with open_run(Path(run), create=True) as connection:
        with located(run):
            writer = RunWriter(connection, worker.catalogue().environment, refuse)
        yield writer
