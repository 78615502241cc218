"""`fuzz`."""

import sys
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.harness.fuzz.runner import DEFAULT_TIMEOUT
from bakeoff.harness.workers.sanitizer import TOOLS


@click.command()
@click.argument("op")
@click.option("--out", type=Path, metavar="DIR", help="For reproducers. Those in it are replayed.")
@click.option("--run", type=Path, metavar="RUN", help="Add the evidence to this run, for `fit`.")
@click.option("--format", type=click.Choice(["table", "json"]), default="table", show_default=True)
@click.option("--budget", type=options.seconds, default=60.0, show_default=True, metavar="SECONDS")
@click.option("--cases", type=click.IntRange(1), metavar="N", help="Stop after this many cases.")
@click.option("--large", is_flag=True, help="Add inputs past 2^31 bytes and 2^31 elements.")
@click.option("--sanitize", type=click.Choice(TOOLS), help="Run the worker under compute-sanitizer.")
@click.option("--cliffs", is_flag=True, help="Search for speed cliffs instead of faults.")
@click.option("--factor", type=click.FloatRange(1.1), default=2.0, show_default=True, help="A cliff's slowdown.")
@click.option(
    "--timeout",
    type=options.seconds,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For a small case.",
)
@click.option("--set", multiple=True, metavar="KEY=VALUE", help="Pin a key in every case. Repeats.")
@click.option("--spec", metavar="SPEC", help="Draw sizes, dtypes and arguments from this spec's cases.")
@options.variant
@options.seed
@options.with_pool
def fuzz(op: str, **rest: Any) -> None:
    """Find wrong answers, crashes and hangs in the variants of OP, and shrink each to its smallest case."""
    from bakeoff.harness.api.fuzzing import Interrupted, fuzz

    try:
        findings = fuzz(op, **rest)
    except Interrupted as stopped:
        click.echo(repr(stopped.findings))
        raise
    click.echo(repr(findings))
    sys.exit(options.EXIT_FINDING if findings else 0 if findings.is_conclusive else options.EXIT_UNDECIDED)
