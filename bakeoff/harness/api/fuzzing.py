"""`fuzz`."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Unpack

from bakeoff.harness.api.options import Spec, overrides_of, require_positive, specs_of
from bakeoff.harness.api.session import PathLike, Variants, Where, named, op_name, pool_of, session, unregistered
from bakeoff.harness.common import InvalidArgument, Style, make_folder, speaker, unknown
from bakeoff.harness.fuzz.cases.steering import Steering
from bakeoff.harness.fuzz.cliffs import CliffSearch
from bakeoff.harness.fuzz.pool import FuzzerPool
from bakeoff.harness.fuzz.runner import DEFAULT_TIMEOUT, Runner
from bakeoff.harness.workers.sanitizer import TOOLS


class Findings(list[Any]):
    """What a fuzz has found, known faults aside. It prints as the whole report.

    `unchecked` names the variants that no case could have shown a fault in. If `is_conclusive` is false, an empty list
    proves nothing: no case ran at all, or none for a variant that was asked for.
    """

    def __init__(self, found: Sequence[Any], report: list[str], unchecked: list[str], is_conclusive: bool) -> None:
        super().__init__(found)
        self.report, self.unchecked, self.is_conclusive = report, unchecked, is_conclusive

    def __repr__(self) -> str:
        return "\n".join(map(Style().text, self.report))


def fuzz(
    op: str | Callable[..., Any],
    *,
    variants: Variants | None = None,
    budget: float = 60,
    cases: int | None = None,
    out: PathLike | None = None,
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
    `out` is a folder for reproducers. The other options have the names of the command's flags.
    """
    pool, folder = pool_of(where), None if out is None else Path(out)
    require_positive(budget=budget, cases=cases, timeout=timeout, factor=factor)
    if sanitize not in (None, *TOOLS):
        raise unknown("sanitizer", sanitize, TOOLS)
    if cliffs and (large or sanitize or cases):
        raise InvalidArgument("--cliffs goes with none of --large, --sanitize and --cases")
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
    with session(pool, sanitize=sanitize, folder=folder) as at:
        signature = at.workers[0].catalogue().signature(op_name(op))
        at.send([unregistered(signature.name, name, function) for name, function in functions.items()])
        catalogue = at.workers[0].catalogue()
        chosen = catalogue.select([signature.name], names)
        steering = Steering.read(signature, catalogue.ops, pins, specs, seed)
        make_folder(folder)
        say(f"fuzzing {len(chosen)} {signature.name} variants for up to {budget:g} s")
        search: CliffSearch | FuzzerPool
        if cliffs:
            search = CliffSearch(at.workers[0], signature, chosen, factor, timeout, folder, say, steering)
            search.run(budget=budget, seed=seed)
        else:
            runners = [Runner(worker, timeout=timeout, sanitize=sanitize) for worker in at.workers]
            search = FuzzerPool(runners, signature, [variant.name for variant in chosen], folder, say, steering)
            search.run(budget=budget, most_trials=cases or math.inf, seed=seed, large=large)
    # A family's name stands for all its settings, and one of those that ran is enough.
    checked = {name for v in chosen if v.name not in search.unchecked for name in (v.name, v.family)}
    return Findings(search.findings, search.report(), search.unchecked, bool(checked) and checked.issuperset(names))
