"""`gate`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bakeoff.cli import options
from bakeoff.harness.gate import FORMATS


def _share(text: str) -> float:
    text = str(text).strip()
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < share <= 100 or (share > 1 and share.is_integer() and text.isdigit()):
        raise ValueError(f"{text} is not a share above 0; write 5% as 0.05 or 5%, and 500% as 5.0")
    return share


def _command(context: click.Context, replaced: dict[str, str]) -> str:
    """The command as it was given, without the files that it writes."""
    specs, words = list(context.params["specs"]), []
    for option in context.command.params:
        name = option.name or ""
        is_given = context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if isinstance(option, click.Option) and is_given and name not in ("format", "markdown", "junit"):
            value = replaced.get(name, context.params[name])
            for one in value if option.multiple else [value]:
                words += [option.opts[0]] if option.is_flag else [option.opts[0], str(one)]
    words = [*words, "--", *specs] if any(spec.startswith("-") for spec in specs) else [*specs, *words]
    return shlex.join(["bakeoff", "gate", *words])


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option(
    "--baseline", required=True, metavar="SIDE", help="VARIANT, git:REV, python:PATH, run:FILE or table:FILE."
)
@click.option("--candidate", metavar="SIDE", help="The same.  [default: the working tree]")
@click.option("--threshold", type=_share, default="0.05", show_default=True, metavar="SHARE", help="A regression.")
@click.option("--accept", type=Path, metavar="FILE", help="Known regressions, with their reasons.")
@click.option("--host-time", is_flag=True, help="Gate on the host's time too, under a device's timer.")
@click.option("--relative", is_flag=True, help="Compare stored runs as ratios to torch, as other hardware needs.")
@click.option("--budget", type=options.seconds, metavar="SECONDS", help="When to give up on undecided cases.")
@click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True, help="Of standard output.")
@click.option("--markdown", type=Path, metavar="FILE", help="Write Markdown there too.")
@click.option("--junit", type=Path, metavar="FILE", help="Write JUnit XML there too.")
@options.timer
@options.timeout
@options.settings
@options.variant
@options.seed
@options.with_worker
def gate(specs: tuple[str, ...], format: str, **rest: Any) -> None:
    """Did a change make any case of SPEC slower, or wrong?"""
    from bakeoff.harness.api.gating import gate
    from bakeoff.harness.gate.render import render

    def command(result: Any) -> str:
        sides = zip(("baseline", "candidate"), result.origins, strict=True)
        pinned = {name: f"git:{origin.commit}" for name, origin in sides if origin.label.startswith("git:")}
        return _command(click.get_current_context(), pinned)

    result = gate(specs, command=command, **rest)
    click.echo(render(result, format), nl=False)
    sys.exit(options.EXIT_FINDING if result.failed else options.EXIT_UNDECIDED if result.undecided else 0)
