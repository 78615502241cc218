"""`list` and `compile`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, cast

import click

from bakeoff.cli import options
from bakeoff.harness.api.session import Where, pool_of, session
from bakeoff.harness.common import Style, TextTable
from bakeoff.harness.common.text import terminal_width
from bakeoff.harness.runs.specs import built_in_specs
from bakeoff.harness.workers import VariantInfo


@click.command("list")
@options.with_worker
def list_command(**where: Any) -> None:
    """List the ops, their variants and the built-in specs."""
    with session(pool_of(cast(Where, where))) as at:
        catalogue = at.workers[0].catalogue()
    variants, style = sorted(catalogue.variants, key=lambda variant: variant.op), Style(width=terminal_width())
    heading = f"on {catalogue.environment['hardware']}"
    click.echo("\n\n".join(_in_full(variants, heading) if where["verbose"] else _in_brief(variants, heading, style)))


def _in_full(variants: Sequence[VariantInfo], heading: str) -> Iterator[str]:
    rows = [
        [v.op, v.name, ", ".join(v.devices or ["any"]), f"unavailable: {v.obstacle}" if v.obstacle else "ready"]
        for v in variants
    ]
    specs = [[name, path.read_text().partition("\n")[0].lstrip("# ")] for name, path in built_in_specs().items()]
    yield Style().table(TextTable(["op", "variant", "devices", heading], rows, left=range(4)))
    yield Style().table(TextTable(["spec", "cases"], specs, left=range(2)))


def _in_brief(variants: Sequence[VariantInfo], heading: str, style: Style) -> Iterator[str]:
    def families(own: Iterable[VariantInfo]) -> str:
        return ", ".join(dict.fromkeys(variant.family for variant in own))

    ready = [[op, families(v for v in own if not v.obstacle)] for op, own in groupby(variants, lambda v: v.op)]
    yield style.table(TextTable(["op", f"variants that are ready {heading}"], ready, left=range(2)))
    for obstacle in dict.fromkeys(v.obstacle for v in variants if v.obstacle):
        yield style.paragraph(f"Unavailable ({obstacle}): {families(v for v in variants if v.obstacle == obstacle)}")
    yield style.paragraph(f"Specs: {', '.join(built_in_specs())}")
    yield "--verbose shows each setting of a family, and what each spec holds."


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
