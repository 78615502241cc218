"""`sweep`, `show` and `report`."""

import re
import sys
from pathlib import Path

import click

from bakeoff.cli import options
from bakeoff.harness.cluster.pool import Pool
from bakeoff.harness.show import FORMATS
from bakeoff.harness.specs import parse_overrides, read_specs

_MOST_SEEDS = 100_000


def _shard(text: str) -> slice:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"{text} is not I/N with I from 1 to N, as in 2/8")
    return slice(int(found[1]) - 1, None, int(found[2]))


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--out", required=True, type=Path, metavar="RUN", help="The run file. An existing one resumes.")
@options.timer
@options.timeout
@options.settings
@click.option("--shard", type=_shard, default="1/1", metavar="I/N", help="Take every N-th case, from the I-th on.")
@click.option(
    "--seeds", type=click.IntRange(1, _MOST_SEEDS), default=1, metavar="N", help="Report the slowest of N seeds."
)
@options.retake_noisy
@options.variant
@options.seed
@options.with_pool
def sweep(
    specs: tuple[str, ...],
    out: Path,
    timer: str | None,
    timeout: float,
    settings: tuple[str, ...],
    shard: slice,
    seeds: int,
    retake_noisy: bool,
    names: tuple[str, ...],
    seed: int,
    pool: Pool,
) -> None:
    """Check and time variants on every case of each SPEC, a built-in name or a file."""
    from bakeoff.harness.show.progress import SweepBar
    from bakeoff.harness.sweep import open_sweep

    overrides = parse_overrides(settings)
    with pool.workers() as workers, SweepBar() as bar:
        everything = read_specs(specs, workers[0].catalogue().ops, seed=seed, overrides=overrides)
        ops, cases = list(dict.fromkeys(case.op for case in everything)), everything[shard]
        with open_sweep(workers, ops, out, names=names, timer=timer, timeout=timeout, progress=bar, seeds=seeds) as run:
            if retake_noisy:
                run.measure(run.noisy_cases(cases), again=True)
            run.measure(cases)
            findings, inconclusive, noisy = run.findings(cases), run.inconclusive(cases), run.noisy_cases(cases)
    if noisy:
        options.say(f"{len(noisy)} cases have a noisy time. On a quiet machine, repeat this with --retake-noisy.")
    unchecked = f" ({inconclusive} inconclusive: an output of zeros would pass too)" if inconclusive else ""
    options.say(f"{len(cases)} cases{unchecked}, {findings} findings. See them with: bakeoff show {out}")
    sys.exit(options.EXIT_FINDING if findings else 0)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True)
@click.option("--summary", is_flag=True, help="Leave out the cases of a table or of Markdown.")
def show(runs: tuple[Path, ...], format: str, summary: bool) -> None:
    """Say who wins where: a summary for each variant, then the cases."""
    from bakeoff.harness.runs.frame import load
    from bakeoff.harness.show.render import render

    click.echo(render(load(*runs), format, summary_only=summary), nl=False)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--out", required=True, type=Path, metavar="FILE", help="The HTML file to write.")
@click.option("--table", type=Path, metavar="FILE", help="Add this dispatch table's boundaries and regret.")
def report(runs: tuple[Path, ...], out: Path, table: Path | None) -> None:
    """Write the summary, figures, failures and cases as one HTML page."""
    from bakeoff.harness.report.page import write_report
    from bakeoff.harness.runs.frame import load
    from bakeoff.harness.tables.table_file import load_table

    write_report(load(*runs), out, load_table(table) if table else None)
    options.say(f"The report is in {out}")
