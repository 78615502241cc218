"""`run` and `record`, which take a user's program as it is."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options
from bakeoff.cli.program_reports import compared
from bakeoff.cli.scripts import Script
from bakeoff.harness.common import InvalidArgument, Style
from bakeoff.harness.common.outputs import RECORDED_PLUGIN, RECORDED_SPEC
from bakeoff.harness.dispatch.tables import load_table
from bakeoff.harness.ops.declaration import dotted_name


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
@click.option("--verify", is_flag=True, help="Judge each call that a variant answers, on its live data.")
@click.option("--reproducers", type=Path, default="found", metavar="FOLDER", help="For --verify.  [default: found]")
@click.option("--compare", is_flag=True, help="Run it plain and routed in turn, and give the ratio of the times.")
@click.option("--rounds", type=click.IntRange(2, 1000), default=6, show_default=True, help="For --compare.")
@_with_program
def run(tables: tuple[Path, ...], verify: bool, reproducers: Path, compare: bool, rounds: int, **program: Any) -> None:
    """Run a Python SCRIPT, with its calls of the built-in ops, such as top-k and sum, and of whatever an op replaces
    routed to the fastest kernels.

    It ends by saying what was routed. The exit code is the script's, or 1 if --verify finds a wrong call.
    """
    if verify and compare:
        raise InvalidArgument("--verify slows the program down, and so does not go with --compare")
    for table in tables:
        load_table(table)
    script = _script(**program)
    if compare:
        click.echo("\n".join(map(Style().text, compared(script, tables, rounds, options.say))))
    elif verify:
        code, report = script.run(tables=tables, reproducers=reproducers)
        sys.exit(options.EXIT_FINDING if report else code if code >= 0 else 128 - code)
    else:
        script.take_over(tables=tables)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", required=True, type=Path, metavar="SPEC", help="The TOML file to write.")
@click.option("--function", "functions", multiple=True, metavar="DOTTED.NAME", help="Declare an op for it. Repeats.")
@click.option(
    "--megabytes", type=click.FloatRange(0), default=256, show_default=True, help="The most, of real tensors."
)
@_with_program
def record(out: Path, functions: tuple[str, ...], megabytes: float, **program: Any) -> None:
    """Run a Python SCRIPT, and write its calls of the built-in ops and of plugins' ops as a spec.

    With --function it also writes a plugin, under the spec's name with .py.
    """
    script, name = _script(**program), program["script"]
    if out.suffix.lower() in (".csv", ".tsv", ".py"):
        raise InvalidArgument(f"{out}: a recorded spec is TOML; give --out a name that ends in .toml")
    RECORDED_SPEC.require_room(out)
    for function in map(dotted_name, functions):
        RECORDED_PLUGIN.require_room(out.with_suffix(".py"))
        if function.startswith("__main__."):
            raise InvalidArgument(f"a worker cannot import {function} without running the script; move it to a module")
    code, recorded = script.run(spec=out, most_bytes=megabytes * 1e6, functions=list(dict.fromkeys(functions)))
    for note in recorded.get("notes", ()):
        options.say(note)
    if not recorded.get("cases"):
        cause = f"ended with {signal.strsignal(-code)!r}" if code < 0 else "made no call that a spec can hold"
        raise InvalidArgument(f"{name} {cause}, so {out} is not written")
    options.say(f"{out} holds {recorded['cases']:,} cases, from {recorded['calls']:,} calls")
    if code:
        options.say(f"{name} failed, so the spec may be incomplete")
    if code or recorded["disagrees"]:
        sys.exit(options.EXIT_INTERRUPTED if code == -signal.SIGINT else options.EXIT_FINDING)


def _script(plugins: tuple[str, ...], is_module: bool, script: str, arguments: tuple[str, ...]) -> Script:
    return Script([*["-m"] * is_module, script, *arguments], plugins)
