"""`profile`."""

import json
import tempfile
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from bakeoff.harness.api.options import Spec, overrides_of, require_positive, specs_of
from bakeoff.harness.api.session import PathLike, Variants, Where, named, pool_of, session, unregistered
from bakeoff.harness.common import InvalidArgument, OutputKind
from bakeoff.harness.ops import case_of
from bakeoff.harness.report.profiling.bounds import bound
from bakeoff.harness.report.profiling.ncu import find_ncu, ncu_report
from bakeoff.harness.report.profiling.render import Profile
from bakeoff.harness.report.profiling.timeline import Step, Timeline, timeline
from bakeoff.harness.report.show.progress import progress_for
from bakeoff.harness.runs.frame import load
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.runs.sweep import open_sweep
from bakeoff.harness.workers import DEFAULT_TIMEOUT, Worker, WorkerLost
from bakeoff.harness.workers.protocol import WriteTrace

MOST_CALLS = 500
_TRACE = OutputKind("a trace of bakeoff's", lambda text: text.startswith('{"bakeoff"') and "\n" not in text.strip())
_OF_THE_ROW = ["op", "variant", "case", "status", "message", "known_fault", "time_us", "host_us", "floor_share"]
_COLUMNS = [*_OF_THE_ROW, "device", "bound", "reason", *Timeline._fields[1:], "step", *Step._fields, "ncu"]


def profile(
    spec: Spec,
    *,
    variants: Variants | None = None,
    trace: PathLike | None = None,
    ncu: bool = False,
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    set: Any = None,
    seed: int = 0,
    progress: bool = False,
    **where: Unpack[Where],
) -> Profile:
    """What each variant's call is made of on each case, and what bounds it. It is checked and timed first.

        bakeoff.profile({"op": "topk", "shape": [8, 100_000], "k": 50}, variants=["torch", my_topk])

    A row is one kernel, copy or fill, or on a CPU one operator. docs/reference/profiling.md lists the columns.

    trace: a Chrome trace of all the calls is written there
    ncu:   also run each call under Nsight Compute, whose report goes into the column `ncu`
    """
    pool, (names, functions) = pool_of(where), named(variants)
    require_positive(timeout=timeout)
    if pool.is_spread:
        raise InvalidArgument("a profile takes one device, and no ray")
    if trace is not None:
        _TRACE.require_room(Path(trace))
    if ncu:
        find_ncu()
    events: list[Any] = []
    with session(pool) as at, progress_for(progress) as bar, tempfile.TemporaryDirectory() as folder:
        (worker,), out = at.workers, Path(folder, "run.db")
        cases = read_specs(specs_of(spec), worker.catalogue().ops, seed=seed, overrides=overrides_of(set))
        ops = list(dict.fromkeys(case.op for case in cases))
        at.send([unregistered(op, name, function) for op in ops for name, function in functions.items()])
        if ncu and worker.catalogue().environment["device"] != "cuda":
            raise InvalidArgument("--ncu profiles CUDA kernels, and so needs --device cuda")
        with open_sweep(at.workers, ops, out, names=names, timer=timer, timeout=timeout, progress=bar) as run:
            if (count := sum(case.op == one.op for case in cases for one in run.variants)) > MOST_CALLS:
                raise InvalidArgument(f"that is {count:,} calls to profile, and the limit is {MOST_CALLS}; name fewer")
            run.measure(cases)
        frame, rows = load(out), []
        for row in frame.to_dict("records"):
            environment = frame.attrs["environments"][row["environment"]]
            rows += _rows(worker, row, environment, Path(folder, "trace.json"), events, timeout, ncu)
        if environment["device"] != "cpu":  # once the profiler has been attached, launches stay slower
            worker.retire()
    if trace is not None:
        _TRACE.write(Path(trace), json.dumps({"bakeoff": "profile", "displayTimeUnit": "ns", "traceEvents": events}))
    counts = dict.fromkeys(["step", "registers", "shared_bytes"], "Int64")
    return Profile(pd.DataFrame(rows, columns=_COLUMNS).astype(counts))


def _rows(
    worker: Worker, row: Any, environment: Any, path: Path, events: list[Any], timeout: float, ncu: bool
) -> list[dict[str, Any]]:
    call, case = (
        {key: row[key] for key in _OF_THE_ROW} | {"device": environment["device"], "ncu": ""},
        case_of(row["case"]),
    )
    if pd.isna(row["time_us"]):
        return [call]
    label = f"{row['variant']} on {case}"
    try:
        worker.request(WriteTrace(case, row["variant"], str(path)), timeout)
    except WorkerLost as lost:
        return [call | {"status": lost.failure.status, "message": f"under the profiler: {lost}", "time_us": None}]
    own = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
    own = [event | {"name": label} if event.get("name") == "bakeoff call" else event for event in own]
    events += own
    line = timeline(own, label, environment["device"] == "cpu")
    call |= dict(zip(("bound", "reason"), bound(row, line, environment), strict=True)) | line._asdict()
    call["ncu"] = ncu_report(worker.setup, case, row["variant"], timeout) if ncu else ""
    return [call | {"step": at} | step._asdict() for at, step in enumerate(line.steps, start=1)] or [call]
