"""`fit`, `tune` and `export`."""

import sys
import time
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.harness.cluster.pool import Pool
from bakeoff.harness.core import BASELINE, InvalidArgument
from bakeoff.harness.core.files import require_replaceable, write_whole
from bakeoff.harness.core.status import FAULTS
from bakeoff.harness.export import FORMATS
from bakeoff.harness.fitting.summary import summary
from bakeoff.harness.specs import parse_overrides, read_specs
from bakeoff.harness.tables.table import Table
from bakeoff.harness.tables.table_file import load_table, require_room_for_table, save_table
from bakeoff.harness.tables.tree import DEFAULT_LEAVES, MOST_LEAVES

_out = click.option("--out", required=True, type=Path, metavar="TABLE.json")
_fallback = click.option(
    "--fallback", default=BASELINE, show_default=True, metavar="NAME", help="For calls with no clearly better variant."
)
_leaves = click.option(
    "--leaves", type=click.IntRange(1, MOST_LEAVES), default=DEFAULT_LEAVES, show_default=True, help="At most."
)


def _save(table: Table, out: Path) -> None:
    save_table(table, out)
    click.echo(summary(table), nl=False)
    options.say(f"The table is in {out}")


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@_out
@options.variant
@_fallback
@_leaves
def fit(runs: tuple[Path, ...], out: Path, names: tuple[str, ...], fallback: str, leaves: int) -> None:
    """Learn a dispatch table from runs, by minimising regret."""
    from bakeoff.harness.fitting.fit import fit
    from bakeoff.harness.runs.frame import load

    require_room_for_table(out)
    _save(fit(load(*runs), variants=names, fallback=fallback, leaves=leaves, say=options.say), out)


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--budget", type=options.seconds, default=60.0, show_default=True, metavar="SECONDS")
@_out
@click.option("--run", type=Path, metavar="RUN", help="Keeps the times, and resumes.  [default: TABLE.db]")
@click.option("--sampling", type=click.Choice(["doubt", "random"]), default="doubt", show_default=True)
@options.variant
@_fallback
@_leaves
@options.timer
@options.timeout
@options.settings
@options.retake_noisy
@options.seed
@options.with_pool
def tune(
    specs: tuple[str, ...],
    budget: float,
    out: Path,
    run: Path | None,
    sampling: str,
    names: tuple[str, ...],
    fallback: str,
    leaves: int,
    timer: str | None,
    timeout: float,
    settings: tuple[str, ...],
    retake_noisy: bool,
    seed: int,
    pool: Pool,
) -> None:
    """Measure SPEC, and new shapes where the choice is in doubt; then fit a table."""
    deadline = time.monotonic() + budget
    from bakeoff.harness.fitting.fit import fit
    from bakeoff.harness.runs.frame import load
    from bakeoff.harness.show.progress import Findings
    from bakeoff.harness.sweep import open_sweep
    from bakeoff.harness.tuning.coverage import with_missing_cases
    from bakeoff.harness.tuning.tune import Tuner

    require_room_for_table(out)
    overrides, run = parse_overrides(settings), run or out.with_suffix(".db")
    if run.resolve() == out.resolve():
        raise InvalidArgument(f"{out} cannot be both the table and its run; end the table's name in .json")
    with pool.workers() as workers:
        catalogue = workers[0].catalogue()
        cases = read_specs(specs, catalogue.ops, seed=seed, overrides=overrides)
        ops = list(dict.fromkeys(case.op for case in cases))
        for op in ops:
            if [variant.name for variant in catalogue.select([op], [fallback])] != [fallback]:
                raise InvalidArgument(f"--fallback {fallback} stands for several settings; name one in full")
        wanted = (*names, fallback, BASELINE) if names else ()
        with open_sweep(workers, ops, run, names=wanted, timer=timer, timeout=timeout, progress=Findings()) as sweep:
            if retake_noisy:
                sweep.measure(sweep.noisy_cases(), deadline=deadline, again=True)
            Tuner(sweep, catalogue.ops, names, fallback, leaves, sampling == "random", seed).run(cases, deadline)
            measured = sweep.cases_held()
    frame = load(run)
    options.say(f"{run} holds {frame['case'].nunique()} cases")
    table = fit(frame, variants=names, fallback=fallback, leaves=leaves, say=options.say)
    _save(with_missing_cases(table, cases, measured), out)
    sys.exit(options.EXIT_FINDING if (frame["status"].isin(FAULTS) & (frame["known_fault"] == "")).any() else 0)


@click.command()
@click.argument("table", metavar="TABLE.json", type=Path)
@click.option("--format", type=click.Choice(FORMATS), default="markdown", show_default=True)
@click.option("--out", type=Path, metavar="FILE", help="[default: standard output]")
@click.option("--op", help="Only this op.")
@click.option("--hardware", metavar="TEXT", help="Only the hardware with TEXT in its name.")
@click.option("--namespace", default="bakeoff", show_default=True, help="Of the C++ header.")
def export(table: Path, format: str, out: Path | None, **rest: Any) -> None:
    """Write a table as a Python module, a C++ header, or rules to read."""
    from bakeoff.harness.export.render import export, is_an_export

    text = export(load_table(table), format, **rest)
    if out is None:
        click.echo(text, nl=False)
    else:
        require_replaceable(out, "an earlier export", is_an_export)
        write_whole(out, text)
