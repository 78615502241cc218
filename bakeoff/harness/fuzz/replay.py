"""Runs a stored finding again."""

import sys
from dataclasses import replace
from typing import Any

from bakeoff.harness.common import FAULTS, InvalidArgument, Status, Style
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.findings import require_current, trials_of
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.workers import Setup, WorkerLost, worker_for
from bakeoff.harness.workers.sanitizer import under_sanitizer


def replay(finding: dict[str, Any]) -> int:
    """The exit code of a reproducer: 1 while the fault stands, 0 once it is gone, 2 if that cannot be told.

    sys.exit(bakeoff.replay(FINDING))
    """
    try:
        return _replay(finding)
    except (InvalidArgument, WorkerLost) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def _replay(finding: dict[str, Any]) -> int:
    name, tool = finding["variant"], finding["sanitize"]
    setup = Setup(finding["device"], tuple(finding["plugins"]), finding["python"], finding["threads"])
    setup = replace(setup, is_refereed=finding.get("refereed", False))
    with worker_for(under_sanitizer(setup, tool) if tool else setup) as worker:
        worker.catalogue().select([finding["op"]], [name])
        runner = Runner(worker, timeout=finding["timeout"], sanitize=tool)
        op, trials = worker.catalogue().signature(finding["op"]), trials_of(finding)
        require_current(trials, op)
        runner.work = Space.of(worker, op, [name]).work
        for trial in trials:
            outcome = runner.replay(trial, name)
            if outcome.status == Status.OOM:
                raise InvalidArgument(f"{trial} does not fit in memory here: {outcome.message}")
            print(Style().text(f"{name} on {trial}: {outcome.status} {outcome.message}"))
            if outcome.status in FAULTS:
                return 1
    return 0
