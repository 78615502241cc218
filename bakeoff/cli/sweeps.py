"""`sweep`, `show` and `report`."""

import sys
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.harness.common import counted
from bakeoff.harness.report.show import FORMATS

_MOST_SEEDS = 100_000


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--out", required=True, type=Path, metavar="RUN", help="The run file. An existing one resumes.")
@options.timer
@options.timeout
@options.settings
@click.option("--shard", default="1/1", metavar="I/N", help="Take every N-th case, from the I-th on.")
@click.option(
    "--seeds", type=click.IntRange(1, _MOST_SEEDS), default=1, metavar="N", help="Report the slowest of N seeds."
)
@options.retake_noisy
@click.option("--probe/--no-probe", default=True, help="Check the winners on the kinds of call that SPEC lacks.")
@options.variant
@options.seed
@options.with_pool
def sweep(specs: tuple[str, ...], out: Path, **rest: Any) -> None:
    """Check and time variants on every case of each SPEC, a built-in name or a file."""
    from bakeoff.harness.api.sweeping import measure

    cases, findings, inconclusive, noisy, untried = measure(specs, out, **rest)
    if noisy:
        options.say(f"{noisy} cases have a noisy time. On a quiet machine, repeat this with --retake-noisy.")
    if untried:
        options.say(f"Nothing is known of {', '.join(untried)}: none of these cases is supported.")
    unchecked = f" ({inconclusive} inconclusive: an output of zeros would pass too)" if inconclusive else ""
    options.say(
        f"{counted(cases, 'case')}{unchecked}, {counted(findings, 'finding')}. See them with: bakeoff show {out}"
    )
    sys.exit(options.EXIT_FINDING if findings else options.EXIT_UNDECIDED if untried else 0)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True)
@click.option("--summary", is_flag=True, help="Leave out the cases of a table or of Markdown.")
@click.option("--verbose", "--all", "whole", is_flag=True, help="Show every variant and case.")
@options.variant
@click.option("--where", metavar="CONDITION", help="Only rows that meet it, as in \"n > 1000 and dtype == 'float32'\".")
def show(
    runs: tuple[Path, ...], format: str, summary: bool, whole: bool, variants: tuple[str, ...], where: str | None
) -> None:
    """Say who wins where: a summary for each variant, then the cases if they are few."""
    from bakeoff.harness.common.text import terminal_width
    from bakeoff.harness.report.show.render import render
    from bakeoff.harness.report.show.selection import selected
    from bakeoff.harness.runs.frame import load

    frame = load(*runs)
    rows = selected(frame, variants, where)
    if rows.empty and not frame.empty and format in ("table", "markdown"):
        click.echo("No row meets that.")
    else:
        extent = {"summary_only": summary, "whole": whole, "is_selection": bool(variants or where)}
        click.echo(render(rows, format, width=terminal_width(), **extent), nl=False)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--out", required=True, type=Path, metavar="FILE", help="The HTML file to write.")
@click.option("--table", type=Path, metavar="FILE", help="Add this dispatch table's boundaries and regret.")
def report(runs: tuple[Path, ...], out: Path, table: Path | None) -> None:
    """Write the summary, figures, failures and cases as one HTML page."""
    from bakeoff.harness.api.sweeping import report

    report(*runs, out=out, table=table, progress=True)
