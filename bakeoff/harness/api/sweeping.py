"""`sweep` and `report`."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from bakeoff.harness.api.options import Spec, overrides_of, require_positive, specs_of
from bakeoff.harness.api.session import PathLike, Variants, Where, listed, named, pool_of, session, unregistered
from bakeoff.harness.common import InvalidArgument, speaker
from bakeoff.harness.common.git import working_tree
from bakeoff.harness.dispatch.tables import TableLike, as_table
from bakeoff.harness.ops import BASELINE
from bakeoff.harness.report.show.progress import progress_for
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.runs.sweep import open_sweep
from bakeoff.harness.workers import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    import pandas as pd


# Probes take up to a quarter of a sweep's time, or this long.
_PROBE_SECONDS = 30.0


class Tally(NamedTuple):
    cases: int
    findings: int
    inconclusive: int
    noisy: int
    untried: list[str]  # the variants that were asked for, and support no case


def sweep(spec: Spec, *, out: PathLike | None = None, **options: Any) -> pd.DataFrame:
    """Check and time variants on every case of a spec. A variant that fails is a row, not an exception.

        rows = bakeoff.sweep([{"op": "topk", "shape": [8, 100_000], "k": [1, 50]}], variants={"mine": my_topk})

    spec:     a built-in name, a path, or a list of dicts with "op". A list as a value makes a grid.
    variants: names, functions, or functions by name; by default all. With a function, the baseline is measured too.
    out:      the run file, which resumes if it is there; by default none is kept

    The other options have the names of the command's flags: `device`, `plugin`, `threads`, `timer`, `timeout`, `set`,
    `seed`, `seeds`, `shard`, `retake_noisy`, `probe`, `python`, `ray` and `verbose`. `progress=False` keeps it silent.
    """
    from bakeoff.harness.report.show.results import Results
    from bakeoff.harness.runs.frame import load

    with tempfile.TemporaryDirectory() as folder:
        run = Path(out or Path(folder, "run.db"))
        measure(spec, run, **options)
        return Results.of(load(run))


def measure(
    spec: Spec,
    out: Path,
    *,
    variants: Variants | None = None,
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    set: Any = None,
    shard: tuple[int, int] | str = (1, 1),
    seeds: int = 1,
    retake_noisy: bool = False,
    probe: bool = True,
    seed: int = 0,
    progress: bool = True,
    **where: Unpack[Where],
) -> Tally:
    """A sweep into a run file, which is not read back."""
    from bakeoff.harness.fuzz.probes import probe_winners

    require_positive(timeout=timeout, seeds=seeds)
    start = time.monotonic()
    specs, overrides, part, (names, functions) = specs_of(spec), overrides_of(set), _shard(shard), named(variants)
    source = working_tree((pool := pool_of(where)).setup.plugins)
    with session(pool) as at, progress_for(progress) as bar:
        everything = read_specs(specs, at.workers[0].catalogue().ops, seed=seed, overrides=overrides)
        ops, cases = list(dict.fromkeys(case.op for case in everything)), everything[part]
        at.send([unregistered(op, name, function) for op in ops for name, function in functions.items()])
        has_baseline = any(one.op in ops and one.name == BASELINE for one in at.workers[0].catalogue().variants)
        names += [BASELINE] * bool(functions and has_baseline)
        with open_sweep(
            at.workers, ops, out, names=names, timer=timer, timeout=timeout, progress=bar, seeds=seeds, source=source
        ) as run:
            if retake_noisy:
                run.measure(run.noisy_cases(cases), again=True)
            run.measure(cases)
            if probe:
                probe_winners(run, time.monotonic() + max(_PROBE_SECONDS, (time.monotonic() - start) / 4), bar.note)
            for op in ops:
                bar.note(f"{op}: " * (len(ops) > 1) + run.gaps(at.workers[0].catalogue().ops[op]))
            counts = len(cases), run.findings(cases), run.inconclusive(cases), len(run.noisy_cases(cases))
            return Tally(*counts, run.untried(cases, names))


def _shard(shard: tuple[int, int] | str) -> slice:
    words = shard.split("/") if isinstance(shard, str) else list(map(str, shard))
    is_numbers = len(words) == 2 and all(word.isascii() and word.isdigit() and len(word) < 10 for word in words)
    if not is_numbers or not 1 <= int(words[0]) <= int(words[1]):
        raise InvalidArgument(f"the shard {'/'.join(words)} is not I/N with I from 1 to N, as in 2/8")
    return slice(int(words[0]) - 1, None, int(words[1]))


def report(*runs: Any, out: PathLike, table: TableLike | None = None, progress: bool = False) -> Path:
    """Write the summary, figures, failures and cases as one HTML page, and return its path.

        bakeoff.report(rows, out="report.html")

    runs:  run files, or one DataFrame from `sweep` or `load`
    table: adds this dispatch table's boundaries and regret
    """
    import pandas as pd

    from bakeoff.harness.report.page import write_report
    from bakeoff.harness.runs.frame import load

    if len(runs) == 1 and isinstance(runs[0], pd.DataFrame):
        frame = runs[0]
    elif any(isinstance(run, pd.DataFrame) for run in runs):
        raise InvalidArgument("report takes run files, or one DataFrame")
    else:
        frame = load(*(path for run in runs for path in listed(run)))
    write_report(frame, Path(out), None if table is None else as_table(table))
    speaker(progress)(f"The report is in {out}")
    return Path(out)
