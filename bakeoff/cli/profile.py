"""`profile`."""

import sys
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.cli.program_reports import profile_lines
from bakeoff.cli.scripts import Script
from bakeoff.harness.common import FAULTS, InvalidArgument


@click.command()
@click.argument("specs", metavar="SPEC... | -- SCRIPT [ARGS]...", nargs=-1, required=True)
@click.option("--trace", type=Path, metavar="FILE", help="Write a Chrome trace of the calls there.")
@click.option("--ncu", is_flag=True, help="Also run each call under Nsight Compute.")
@options.timer
@options.timeout
@options.settings
@options.variant
@options.seed
@options.with_worker
def profile(specs: tuple[str, ...], **rest: Any) -> None:
    """Say what each variant's call on each case of SPEC is made of, and what bounds it.

    Given a Python SCRIPT, or -m and a module, rank that program's time by module class and by operator.
    """
    if specs[0] == "-m" or specs[0].lower().endswith(".py"):
        code, found = Script(specs, ()).run(profile=True)
        if not found.get("seconds"):
            raise InvalidArgument("the program ran no operator of torch's" if not code else "the program failed")
        click.echo("\n".join(profile_lines(found)))
        sys.exit(options.EXIT_FINDING if code else 0)
    from bakeoff.harness.api.profiling import profile

    rows = profile(specs, **rest)
    click.echo(rows.as_text(whole=rest["verbose"]))
    sys.exit(options.EXIT_FINDING if (rows["status"].isin(FAULTS) & (rows["known_fault"] == "")).any() else 0)
