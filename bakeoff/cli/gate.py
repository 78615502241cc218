"""`gate`, `history` and `bisect`."""

import functools
import shlex
import sys
from collections.abc import Callable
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
    """The gate's command, with the options that were given, and without the files that it writes."""
    specs, words = list(context.params["specs"]), []
    for option in gate.params:
        name = option.name or ""
        is_given = name in replaced or context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if isinstance(option, click.Option) and is_given and name not in ("format", "markdown", "junit"):
            value = replaced.get(name) or context.params[name]
            for one in value if option.multiple else [value]:
                words += [option.opts[0]] if option.is_flag else [option.opts[0], str(one)]
    words = [*words, "--", *specs] if any(spec.startswith("-") for spec in specs) else [*specs, *words]
    return shlex.join(["bakeoff", "gate", *words])


def _pinned_command(result: Any) -> str:
    sides = zip(("baseline", "candidate"), result.origins, strict=True)
    pinned = {name: f"git:{origin.commit}" for name, origin in sides if origin.label.startswith("git:")}
    return _command(click.get_current_context(), pinned)


def _with_options(*decorators: Any) -> Callable[[options.Command], options.Command]:
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


_specs = click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
_rules = _with_options(
    click.option("--accept", type=Path, metavar="FILE", help="Known regressions, with their reasons."),
    click.option("--host-time", is_flag=True, help="Gate on the host's time too, under a device's timer."),
    click.option("--budget", type=options.seconds, metavar="SECONDS", help="When to give up on undecided cases."),
    click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True, help="Of the verdicts."),
    click.option("--markdown", type=Path, metavar="FILE", help="Write Markdown there too."),
    click.option("--junit", type=Path, metavar="FILE", help="Write JUnit XML there too."),
)
_measuring = _with_options(
    click.option("--threshold", type=_share, default="0.05", show_default=True, metavar="SHARE", help="A regression."),
    click.option("--build", metavar="COMMAND", help="Run it in each revision's folder. The result is kept by commit."),
    click.option(
        "--from-working-tree", multiple=True, metavar="PATH", help="Put this file or folder in each revision. Repeats."
    ),
    *(options.timer, options.timeout, options.settings, options.variant, options.seed, options.with_worker),
)


@click.command()
@_specs
@click.option(
    "--baseline", required=True, metavar="SIDE", help="VARIANT, git:REV, python:PATH, run:FILE or table:FILE."
)
@click.option("--candidate", metavar="SIDE", help="The same.  [default: the working tree]")
@click.option("--relative", is_flag=True, help="Compare stored runs as ratios to torch, as other hardware needs.")
@_rules
@_measuring
def gate(specs: tuple[str, ...], format: str, **rest: Any) -> None:
    """Did a change make any case of SPEC slower, or wrong?"""
    from bakeoff.harness.api.gating import gate
    from bakeoff.harness.gate.render import render

    result = gate(specs, command=_pinned_command, **rest)
    click.echo(render(result, format, whole=rest["verbose"]), nl=False)
    sys.exit(options.EXIT_FINDING if result.failed else options.EXIT_UNDECIDED if result.undecided else 0)


@click.command()
@_specs
@click.option("--revisions", required=True, metavar="A..B", help="The first parents from A to B, or one commit.")
@click.option("--out", required=True, type=Path, metavar="RUN", help="The run file. An existing one grows.")
@click.option("--replicates", type=click.IntRange(2, 1000), default=8, show_default=True, help="For each commit.")
@click.option("--budget", type=options.seconds, metavar="SECONDS", help="Begin no commit after this time.")
@click.option("--retake-noisy", is_flag=True, help="Try again where a time is noisy, or a commit was stepped over.")
@click.option("--fail-if-worse", is_flag=True, help="Exit with 1 if this shows a new slowdown or failure.")
@_measuring
def history(specs: tuple[str, ...], fail_if_worse: bool, **rest: Any) -> None:
    """Measure a range of commits into one run, and show each case's trend."""
    from bakeoff.harness.api.commits import history

    rows = history(specs, **rest)
    click.echo(repr(rows) if len(rows) else "No commit could be measured.")
    sys.exit(
        options.EXIT_UNDECIDED if rows.empty else options.EXIT_FINDING * (fail_if_worse and rows.attrs["is_worse"])
    )


@click.command()
@_specs
@click.option("--good", required=True, metavar="REV", help="A revision that is fast and right.")
@click.option("--bad", required=True, metavar="REV", help="A later one that is not.")
@_rules
@_measuring
def bisect(specs: tuple[str, ...], format: str, **rest: Any) -> None:
    """Print the first commit that made a case of SPEC slower, or wrong."""
    from bakeoff.harness.api.commits import bisect
    from bakeoff.harness.gate.render import render

    result = bisect(specs, command=_pinned_command, **rest)
    click.echo(f"\n{render(result.gate, format, whole=rest['verbose'])}", err=True)
    for line in repr(result).split("\n"):
        options.say(line)
    if not result:
        sys.exit(options.EXIT_UNDECIDED)
    click.echo(result.commit)
