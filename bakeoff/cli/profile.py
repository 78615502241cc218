"""`profile`."""

import sys
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.harness.common import FAULTS


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--trace", type=Path, metavar="FILE", help="Write a Chrome trace of the calls there.")
@click.option("--ncu", is_flag=True, help="Also run each call under Nsight Compute.")
@options.timer
@options.timeout
@options.settings
@options.variant
@options.seed
@options.with_worker
def profile(specs: tuple[str, ...], **rest: Any) -> None:
    """Say what each variant's call on each case of SPEC is made of, and what bounds it."""
    from bakeoff.harness.api.profiling import profile

    rows = profile(specs, **rest)
    click.echo(repr(rows))
    sys.exit(options.EXIT_FINDING if (rows["status"].isin(FAULTS) & (rows["known_fault"] == "")).any() else 0)
