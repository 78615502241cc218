"""`run` and `record`, which take a user's program as it is."""

import atexit
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import click

from bakeoff.cli import options, scripts
from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.core.files import require_replaceable
from bakeoff.harness.core.plugins import load_plugins
from bakeoff.harness.tables.table_file import load_table


def _with_program(command: options.Command) -> options.Command:
    for option in (
        click.argument("arguments", metavar="[ARGS]...", nargs=-1),
        click.argument("script"),
        click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for `python -m`."),
        click.option("--plugin", "plugins", multiple=True, metavar="FILE", help="Load it first. Repeats."),
    ):
        command = option(command)
    return command


def _prepared(script: str, is_module: bool, arguments: tuple[str, ...]) -> Callable[[], int]:
    if script == "-m" and arguments:  # it came after --
        return scripts.prepare(arguments[0], True, arguments[1:])
    return scripts.prepare(script, is_module, arguments)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--table", "tables", multiple=True, type=Path, metavar="FILE", help="Ahead of the shipped ones. Repeats.")
@_with_program
def run(
    tables: tuple[Path, ...], plugins: tuple[str, ...], is_module: bool, script: str, arguments: tuple[str, ...]
) -> None:
    """Run a Python SCRIPT, with its calls of top-k, sorts, sum and index_select routed to the fastest kernels.

    It ends by saying what was routed. The exit code is the script's.
    """
    loaded, program, process = list(map(load_table, tables)), _prepared(script, is_module, arguments), os.getpid()
    if plugins:
        load_plugins(plugins)

    def route() -> None:
        if loaded:
            importlib.import_module("bakeoff.dropin.choice").use_table(*loaded)
        importlib.import_module("bakeoff.dropin.routing").route_the_process()

    def say_what_was_routed() -> None:
        if os.getpid() == process:
            routing = sys.modules.get("bakeoff.dropin.routing")
            for line in (routing and routing.summary()) or ["the program made no call that can be routed"]:
                options.say(f"bakeoff: {line}")

    scripts.once_torch_is_imported(route)
    atexit.register(say_what_was_routed)  # after the program's own threads have ended
    sys.exit(program())


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", required=True, type=Path, metavar="SPEC", help="The TOML file to write.")
@_with_program
def record(out: Path, plugins: tuple[str, ...], is_module: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python SCRIPT, and write its calls of top-k, sorts, sum, index_select and plugins' ops as a spec."""
    from bakeoff.dropin.recording import MARK, Recorder, write_spec

    program = _prepared(script, is_module, arguments)
    if out.suffix.lower() in (".csv", ".tsv"):
        raise InvalidArgument(f"{out}: a recorded spec is TOML; give --out a name that ends in .toml")
    require_replaceable(out, "a recorded spec", lambda head: head.startswith(MARK.encode()))
    load_plugins(plugins)
    recorder, target = Recorder(), out.absolute()  # the script may change folder
    with recorder.watching():
        code = program()
    if cases := recorder.cases():
        write_spec(cases, target)

    for op, count in recorder.skipped.items():
        options.say(f"{count:,} calls of {op} are left out: no kernel takes their dtype, dims or options")
    if recorder.uncovered:
        listed = ", ".join(f"{name} ({count:,})" for name, count in recorder.uncovered.most_common())
        options.say(f"These calls select or sort too, and have no drop-in: {listed}")
    if not cases:
        raise InvalidArgument(f"{script} made no call that a spec can hold, so {out} is not written")
    options.say(f"{out} holds {len(cases):,} cases, from {sum(case.calls for case in cases):,} calls")
    if code:
        options.say(f"{script} failed, so the spec may be incomplete")
        sys.exit(code if code == options.EXIT_INTERRUPTED else options.EXIT_FINDING)
