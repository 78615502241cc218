"""`fit`, `tune` and `export`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.harness.dispatch.export import FORMATS
from bakeoff.harness.dispatch.fitting.summary import overview, summary
from bakeoff.harness.dispatch.tables import Table, load_table, save_table
from bakeoff.harness.dispatch.tables.table_file import require_room_for_table
from bakeoff.harness.dispatch.tables.tree import DEFAULT_LEAVES, MOST_LEAVES
from bakeoff.harness.ops import BASELINE

_out = click.option("--out", required=True, type=Path, metavar="TABLE.json")
_fallback = click.option(
    "--fallback", default=BASELINE, show_default=True, metavar="NAME", help="For calls with no clearly better variant."
)
_leaves = click.option(
    "--leaves", type=click.IntRange(1, MOST_LEAVES), default=DEFAULT_LEAVES, show_default=True, help="At most."
)
_precision = click.option("--precision", metavar="P", help="Accept variants down to this precision: tf32, or a dtype.")
_overwrites = click.option(
    "--overwrites", multiple=True, metavar="INPUT", help="Accept variants that destroy it. Repeats."
)


def _announce(table: Table, out: Path, verbose: bool) -> None:
    click.echo(summary(table) if verbose else overview(table, shlex.join(["bakeoff", "export", str(out)])), nl=False)
    options.say(f"The table is in {out}")


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@_out
@options.variant
@_fallback
@_leaves
@_precision
@_overwrites
@click.option("--verbose", is_flag=True, help="Show every rule and limit.")
def fit(runs: tuple[Path, ...], out: Path, verbose: bool, **rest: Any) -> None:
    """Learn a dispatch table from runs, by minimising regret."""
    from bakeoff.harness.dispatch.fitting.fit import fit
    from bakeoff.harness.runs.frame import load

    require_room_for_table(out)
    table = fit(load(*runs), say=options.say, **rest)
    save_table(table, out)
    _announce(table, out, verbose)


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--budget", type=options.seconds, default=60.0, show_default=True, metavar="SECONDS")
@_out
@click.option("--run", type=Path, metavar="RUN", help="Keeps the times, and resumes.  [default: TABLE.db]")
@options.variant
@_fallback
@_leaves
@_precision
@_overwrites
@options.timer
@options.timeout
@options.settings
@options.retake_noisy
@options.seed
@options.with_pool
def tune(specs: tuple[str, ...], out: Path, **rest: Any) -> None:
    """Measure SPEC, and new shapes near it; then fit a table. A family of many settings is searched."""
    from bakeoff.harness.api.tuning import tune

    table = tune(specs, out=out, **rest)
    _announce(table, out, rest["verbose"])
    sys.exit(options.EXIT_FINDING if table.has_findings else 0)


@click.command()
@click.argument("table", metavar="TABLE.json", type=Path)
@click.option("--format", type=click.Choice(FORMATS), default="markdown", show_default=True)
@click.option("--out", type=Path, metavar="FILE", help="[default: standard output]")
@click.option("--op", help="Only this op.")
@click.option("--hardware", metavar="TEXT", help="Only the hardware with TEXT in its name.")
@click.option("--namespace", default="bakeoff", show_default=True, help="Of the C++ header.")
def export(table: Path, format: str, out: Path | None, **rest: Any) -> None:
    """Write a table as a Python module, a C++ header, or rules to read."""
    from bakeoff.harness.dispatch.export.render import EXPORT, export

    text = export(load_table(table), format, **rest)
    if out is None:
        click.echo(text, nl=False)
    else:
        EXPORT.write(out, text)
