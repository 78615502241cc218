"""The fuzzer, called from a user's own test."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bakeoff.harness.api.options import specs_of
from bakeoff.harness.api.session import named, pool_of, session, unregistered
from bakeoff.harness.common import InvalidArgument, Status, speaker
from bakeoff.harness.fuzz.cases.steering import Steering
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import DEFAULT_TIMEOUT, Runner
from bakeoff.harness.ops import Case


def assert_correct(
    op: str,
    variant: str | Callable[..., Any],
    *,
    supports: Callable[[Case], bool] | None = None,
    set: Mapping[str, Any] | None = None,
    spec: str | Path | None = None,
    device: str | None = None,
    cases: int = 500,
    budget: float = 60,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    large: bool = False,
    sanitize: str | None = None,
    progress: bool = False,
) -> None:
    """Fuzz one variant in a worker, and raise an AssertionError that lists each fault with its smallest case.

        bakeoff.assert_correct("sum", my_sum, cases=200)

    `variant` is a registered name or a function, registered or not; `supports` goes with one that is not.
    `set` pins keys, as in {"d": 4096, "layout.weight": "stepped"}, and `spec` gives the sizes to draw from.
    It stops after `cases` cases or `budget` seconds.
    """
    __tracebackhide__ = True
    (wanted, functions), deadline = named(variant), time.monotonic() + budget
    if supports is not None and not functions:
        raise InvalidArgument("a registered variant has its own `supports`; give it there")
    with session(pool_of({"device": device}), sanitize=sanitize) as at:
        at.send([unregistered(op, *one, supports=supports or (lambda case: True)) for one in functions.items()])
        catalogue = at.workers[0].catalogue()
        signature, names = catalogue.signature(op), [one.name for one in catalogue.select([op], wanted)]
        runner = Runner(at.workers[0], timeout=timeout, sanitize=sanitize)
        steering = Steering.read(signature, catalogue.ops, set or {}, specs_of(spec) if spec else None, seed)
        hunt = Hunt(runner, signature, names, None, speaker(progress), steering=steering)
        hunt.run(budget=max(deadline - time.monotonic(), 0), most_trials=cases, seed=seed, large=large)
    if hunt.tally.faults:
        raise AssertionError("\n".join(hunt.tally.report()))
    if not all(runner.tally[name][Status.OK] for name in names):
        raise AssertionError("\n".join(["no case passed", *hunt.tally.report()]))
