"""`run` and `record`, which take a user's program as it is."""

import json
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.cli.scripts import Script
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.outputs import RECORDED_SPEC
from bakeoff.harness.dispatch.tables import load_table


def _with_program(command: options.Command) -> options.Command:
    for option in (
        click.argument("arguments", metavar="[ARGS]...", nargs=-1),
        click.argument("script"),
        click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for `python -m`."),
        click.option("--plugin", "plugins", multiple=True, metavar="FILE", help="Load it first. Repeats."),
    ):
        command = option(command)
    return command


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--table", "tables", multiple=True, type=Path, metavar="FILE", help="Ahead of the shipped ones. Repeats.")
@_with_program
def run(
    tables: tuple[Path, ...], plugins: tuple[str, ...], is_module: bool, script: str, arguments: tuple[str, ...]
) -> None:
    """Run a Python SCRIPT, with its calls of top-k, sorts, sum and index_select routed to the fastest kernels.

    It ends by saying what was routed. The exit code is the script's.
    """
    for table in tables:
        load_table(table)
    Script([*["-m"] * is_module, script, *arguments], plugins).run_routed(tables)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", required=True, type=Path, metavar="SPEC", help="The TOML file to write.")
@_with_program
def record(out: Path, plugins: tuple[str, ...], is_module: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python SCRIPT, and write its calls of top-k, sorts, sum, index_select and plugins' ops as a spec."""
    program = Script([*["-m"] * is_module, script, *arguments], plugins)
    if out.suffix.lower() in (".csv", ".tsv"):
        raise InvalidArgument(f"{out}: a recorded spec is TOML; give --out a name that ends in .toml")
    RECORDED_SPEC.require_room(out)
    with tempfile.TemporaryDirectory(prefix="bakeoff-") as folder:
        code = program.run_recorded(path := Path(folder, "record.json"))
        recorded: Any = json.loads(path.read_text()) if path.exists() else {"notes": [], "cases": 0}
    for note in recorded["notes"]:
        options.say(note)
    if not recorded["cases"]:
        cause = f"ended with {signal.strsignal(-code)!r}" if code < 0 else "made no call that a spec can hold"
        raise InvalidArgument(f"{script} {cause}, so {out} is not written")
    RECORDED_SPEC.write(out, RECORDED_SPEC.sealed(recorded["spec"], "#"))
    options.say(f"{out} holds {recorded['cases']:,} cases, from {recorded['calls']:,} calls")
    if code:
        options.say(f"{script} failed, so the spec may be incomplete")
        sys.exit(options.EXIT_INTERRUPTED if code == -signal.SIGINT else options.EXIT_FINDING)
