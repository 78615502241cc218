"""`list` and `compile`."""

import sys
from typing import Any, cast

import click

from bakeoff.cli import options
from bakeoff.harness.api.session import Where, pool_of, session
from bakeoff.harness.common import Style, TextTable
from bakeoff.harness.runs.specs import built_in_specs


@click.command("list")
@options.with_worker
def list_command(**where: Any) -> None:
    """List the ops, their variants and the built-in specs."""
    with session(pool_of(cast(Where, where))) as at:
        catalogue = at.workers[0].catalogue()
    rows = [
        [v.op, v.name, ", ".join(v.devices or ["any"]), f"unavailable: {v.obstacle}" if v.obstacle else "ready"]
        for v in sorted(catalogue.variants, key=lambda variant: variant.op)
    ]
    specs = [[name, path.read_text().partition("\n")[0].lstrip("# ")] for name, path in built_in_specs().items()]
    hardware = catalogue.environment["hardware"]
    click.echo(Style().table(TextTable(["op", "variant", "devices", f"on {hardware}"], rows, left=range(4))))
    click.echo("\n" + Style().table(TextTable(["spec", "cases"], specs, left=range(2))))


@click.command("compile")
@click.option("--arch", "archs", multiple=True, metavar="sm_NN|cpu", help="Repeats.  [default: this machine's]")
@click.option("--only", multiple=True, metavar="TEXT", help="Only what has TEXT in its file or settings. Repeats.")
@click.option("--plugin", "plugins", multiple=True, metavar="FILE", help="Compile its kernels too.")
def compile_command(archs: tuple[str, ...], only: tuple[str, ...], plugins: tuple[str, ...]) -> None:
    """Compile the CUDA and CPU kernels ahead of time. With --arch it needs no GPU."""
    from bakeoff.cli.compiling import compile_ahead
    from bakeoff.harness.ops.plugins import load_plugins

    load_plugins(plugins)
    failures = compile_ahead(archs, only, lambda line: click.echo(line, err=True))
    sys.exit(options.EXIT_FINDING if failures else 0)
