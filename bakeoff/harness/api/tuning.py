"""`tune`."""

import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Unpack

from bakeoff.harness.api.options import Spec, overrides_of, require_positive, specs_of
from bakeoff.harness.api.session import PathLike, Variants, Where, named, pool_of, session, unregistered
from bakeoff.harness.common import FAULTS, InvalidArgument, speaker
from bakeoff.harness.common.git import working_tree
from bakeoff.harness.dispatch.fitting.candidates import require_inputs
from bakeoff.harness.dispatch.fitting.fit import fit
from bakeoff.harness.dispatch.fitting.summary import overview
from bakeoff.harness.dispatch.tables import Table, save_table
from bakeoff.harness.dispatch.tables.table_file import require_room_for_table
from bakeoff.harness.dispatch.tables.tree import DEFAULT_LEAVES, MOST_LEAVES
from bakeoff.harness.dispatch.tuning.coverage import with_missing_cases, with_the_spec_in_front
from bakeoff.harness.dispatch.tuning.search import narrow_families
from bakeoff.harness.dispatch.tuning.tune import Tuner
from bakeoff.harness.fuzz.probes import probe_winners
from bakeoff.harness.ops import BASELINE, Case, Concessions
from bakeoff.harness.ops.rules.coverage import is_fuzzed
from bakeoff.harness.report.show.progress import Findings
from bakeoff.harness.report.show.results import Results
from bakeoff.harness.runs.frame import load
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.runs.sweep import Progress, Sweep, open_sweep
from bakeoff.harness.workers import DEFAULT_TIMEOUT

# The share of the budget that is kept for probing the winners.
_PROBE_SHARE = 0.1


class Tuned(Table):
    """A table, with the `rows` that it was fitted to. It prints as its rules."""

    def __init__(self, table: Table, rows: Any) -> None:
        super().__init__(table.trees, table.source)
        self.rows = rows

    @property
    def has_findings(self) -> bool:
        return bool((self.rows["status"].isin(FAULTS) & (self.rows["known_fault"] == "")).any())

    def __repr__(self) -> str:
        return overview(self, 'bakeoff.export(table, "markdown")')


def tune(
    spec: Spec,
    *,
    budget: float = 60,
    out: PathLike | None = None,
    run: PathLike | None = None,
    variants: Variants | None = None,
    fallback: str = BASELINE,
    leaves: int = DEFAULT_LEAVES,
    precision: object = None,
    overwrites: str | Iterable[str] = (),
    timer: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    set: Any = None,
    retake_noisy: bool = False,
    seed: int = 0,
    progress: bool = True,
    **where: Unpack[Where],
) -> Tuned:
    """Measure a spec, and new shapes near it, for `budget` seconds; then fit a table. A large family is searched.

        table = bakeoff.tune([{"op": "matmul", "m": [16, 4096], "k": 4096, "n": 4096}], budget=120)
        fast_matmul = bakeoff.dispatcher("matmul", table)

    out: where to save the table
    run: keeps the times, and resumes; by default it lies beside `out`, or is not kept

    The other options have the names of the command's flags.
    """
    require_positive(budget=budget, timeout=timeout)
    deadline, say = time.monotonic() + budget, speaker(progress)
    if not 1 <= leaves <= MOST_LEAVES:
        raise InvalidArgument(f"a tree has 1 to {MOST_LEAVES} leaves, not {leaves}")
    specs, overrides, (names, functions) = specs_of(spec), overrides_of(set), named(variants)
    accepted = Concessions.parse(precision, overwrites)
    with tempfile.TemporaryDirectory() as folder:
        times = Path(run or Path(out or Path(folder, "table")).with_suffix(".db"))
        if out is not None:
            require_room_for_table(Path(out))
            if times.resolve() == Path(out).resolve():
                raise InvalidArgument(f"{out} cannot be both the table and its run; end the table's name in .json")
        with session(pool_of(where)) as at:
            cases = read_specs(specs, at.workers[0].catalogue().ops, seed=seed, overrides=overrides)
            ops = list(dict.fromkeys(case.op for case in cases))
            at.send([unregistered(op, name, function) for op in ops for name, function in functions.items()])
            catalogue = at.workers[0].catalogue()
            require_inputs(accepted, map(catalogue.signature, ops))
            for op in ops:
                if [variant.name for variant in catalogue.select([op], [fallback])] != [fallback]:
                    raise InvalidArgument(f"--fallback {fallback} stands for several settings; name one in full")
            wanted, heard = (*names, fallback, BASELINE) if names else (), Findings() if progress else Progress()
            source = working_tree(pool_of(where).setup.plugins)
            with open_sweep(
                at.workers, ops, times, names=wanted, timer=timer, timeout=timeout, progress=heard, source=source
            ) as sweep:
                _leave_out_concessions(sweep, cases, accepted, fallback, say)
                is_probed = any(v.name != BASELINE and not is_fuzzed(v.op, v.name) for v in sweep.variants)
                end, deadline = deadline, deadline - _PROBE_SHARE * budget * is_probed
                kept = narrow_families(sweep, cases, fallback, deadline, seed, say)
                if retake_noisy:
                    sweep.measure(sweep.noisy_cases(), deadline=deadline, again=True)
                Tuner(sweep, catalogue.ops, seed).run(cases, deadline)
                probe_winners(sweep, end, say, [fallback])
                measured = sweep.cases_held()
        frame = load(times)
    say(f"{times} holds {frame['case'].nunique()} cases" if out or run else f"{frame['case'].nunique()} cases measured")
    # The baseline was measured for the speed-ups, which does not make it a candidate.
    timed = (name for name in kept if name in frame["variant"].to_numpy())
    chosen = [name for name in timed if name != BASELINE or not names or BASELINE in names] or names
    table = fit(
        with_the_spec_in_front(frame, cases),
        variants=chosen,
        fallback=fallback,
        leaves=leaves,
        say=say,
        **vars(accepted),
    )
    table = with_missing_cases(table, cases, measured)
    if out is not None:
        save_table(table, out)
    return Tuned(table, Results.of(frame))


def _leave_out_concessions(
    sweep: Sweep, cases: Sequence[Case], accepted: Concessions, fallback: str, say: Callable[[str], None]
) -> None:
    """No time is spent on a variant that the table could not pick for any case."""
    dtypes, kept, notes = {(case.op, case.dtype) for case in cases}, [], dict[str, None]()
    for variant in sweep.variants:
        needed = [variant.concessions.beyond(accepted, dtype) for op, dtype in sorted(dtypes) if op == variant.op]
        if not all(needed):
            kept.append(variant)
        elif variant.name == fallback:
            raise InvalidArgument(
                f"{fallback!r} cannot be the fallback: it {needed[0]}; {needed[0].options} accepts that"
            )
        else:
            notes[f"{variant.op}: {variant.family} is left out: it {needed[0]}; {needed[0].options} accepts that"] = (
                None
            )
    for note in notes:
        say(note)
    sweep.narrow(kept)
