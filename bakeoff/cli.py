"""The `bakeoff` command: parse, call the harness, print. Heavy imports wait until a command needs them."""

import functools
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bakeoff import __version__
from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.fuzz.runner import DEFAULT_TIMEOUT as FUZZ_TIMEOUT
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.fuzz.sanitizer import TOOLS, under_sanitizer
from bakeoff.harness.show import FORMATS
from bakeoff.harness.show.tables import Style, Table
from bakeoff.harness.specs import built_in_specs, parse_overrides, read_specs
from bakeoff.harness.timing import TIMERS
from bakeoff.harness.worker import Setup, Worker
from bakeoff.harness.worker.client import DEFAULT_TIMEOUT

EXIT_FINDING, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130
_A_YEAR = 365 * 86400


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InvalidArgument as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(EXIT_BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("interrupted; finished work is kept, and the same command resumes", err=True)
            sys.exit(EXIT_INTERRUPTED)


def _say(line: str) -> None:
    click.echo(Style().text(line), err=True)


def _seconds(text: str) -> float:
    seconds = float(text)
    if math.isnan(seconds) or not 0 < seconds <= _A_YEAR:
        raise ValueError(f"{text} is not a number of seconds above 0 and up to a year")
    return seconds


def _shard(text: str) -> slice:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"{text} is not I/N with I from 1 to N, as in 2/8")
    return slice(int(found[1]) - 1, None, int(found[2]))


def _with_worker(command: Callable[..., None]) -> Callable[..., None]:
    """The options that say where variants run. The command gets them as `setup`."""

    @click.option("--device", help="cpu, cuda, cuda:1, ...  [default: the accelerator, or else the CPU]")
    @click.option("--plugin", "plugins", multiple=True, metavar="FILE", help="Load variants from a file.")
    @click.option("--python", metavar="PATH", help="The interpreter of the worker's environment.")
    @click.option("--threads", type=click.IntRange(1, 4096), help="CPU threads.  [default: torch's]")
    @click.option("--verbose", is_flag=True, help="Pass on what the worker prints.")
    @functools.wraps(command)
    def wrapped(**options: Any) -> None:
        where = {name: options.pop(name) for name in ("device", "plugins", "python", "threads", "verbose")}
        command(setup=Setup(**where), **options)

    return wrapped


_variant_option = click.option(
    "--variant", "names", multiple=True, metavar="NAME", help="Run only this variant. Repeats."
)
_seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**62), default=0, metavar="N", help="Draws the shapes and the data."
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Learn which kernel is right, and which is fastest where.

    Exit codes: 0 nothing new found, 1 a finding, 2 bad input.
    """


@main.command("list")
@_with_worker
def list_command(setup: Setup) -> None:
    """List the ops, their variants and the built-in specs."""
    with Worker(setup) as worker:
        catalogue = worker.catalogue()
    rows = [
        [
            v.op,
            v.name,
            ", ".join(v.devices or ["any"]),
            f"unavailable: {v.obstacle}" if v.obstacle else "ready",
        ]
        for v in sorted(catalogue.variants, key=lambda variant: variant.op)
    ]
    specs = [[name, path.read_text().partition("\n")[0].lstrip("# ")] for name, path in built_in_specs().items()]
    hardware = catalogue.environment["hardware"]
    click.echo(Style().table(Table(["op", "variant", "devices", f"on {hardware}"], rows, left=range(4))))
    click.echo("\n" + Style().table(Table(["spec", "cases"], specs, left=range(2))))


@main.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--out", required=True, type=Path, metavar="RUN", help="The run file. An existing one resumes.")
@click.option("--timer", type=click.Choice(TIMERS), help="[default: cold on an accelerator, wall on a CPU]")
@click.option(
    "--timeout",
    type=_seconds,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For one call, compiling aside.",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a key in every case.")
@click.option("--shard", type=_shard, default="1/1", metavar="I/N", help="Take every N-th case, from the I-th on.")
@_variant_option
@_seed_option
@_with_worker
def sweep(
    specs: tuple[str, ...],
    out: Path,
    timer: str | None,
    timeout: float,
    settings: tuple[str, ...],
    shard: slice,
    names: tuple[str, ...],
    seed: int,
    setup: Setup,
) -> None:
    """Check and time variants on every case of each SPEC, a built-in name or a file."""
    from bakeoff.harness.show.progress import SweepBar
    from bakeoff.harness.sweep import sweep

    overrides = parse_overrides(settings)
    with Worker(setup) as worker:
        catalogue = worker.catalogue()
        cases = read_specs(specs, catalogue.ops, seed=seed, overrides=overrides)[shard]
        with SweepBar() as bar:
            findings = sweep(worker, catalogue, cases, out, names=names, timer=timer, timeout=timeout, progress=bar)
    click.echo(f"{len(cases)} cases, {findings} findings. See them with: bakeoff show {out}", err=True)
    sys.exit(EXIT_FINDING if findings else 0)


@main.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True)
@click.option("--summary", is_flag=True, help="Leave out the cases of a table or of Markdown.")
def show(runs: tuple[Path, ...], format: str, summary: bool) -> None:
    """Say who wins where: a summary for each variant, then the cases."""
    from bakeoff.harness.runs.frame import load
    from bakeoff.harness.show.render import render

    click.echo(render(load(*runs), format, summary_only=summary), nl=False)


@main.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--out", required=True, type=Path, metavar="FILE", help="The HTML file to write.")
def report(runs: tuple[Path, ...], out: Path) -> None:
    """Write the summary, figures, failures and cases as one HTML page."""
    from bakeoff.harness.report.page import write_report
    from bakeoff.harness.runs.frame import load

    write_report(load(*runs), out)
    _say(f"The report is in {out}")


@main.command()
@click.argument("op")
@click.option("--out", required=True, type=Path, metavar="DIR", help="For reproducers. Those in it are replayed.")
@click.option("--budget", type=_seconds, default=60.0, show_default=True, metavar="SECONDS")
@click.option("--cases", type=click.IntRange(1), metavar="N", help="Stop after this many cases.")
@click.option("--large", is_flag=True, help="Add inputs past 2^31 bytes and 2^31 elements.")
@click.option("--sanitize", type=click.Choice(TOOLS), help="Run the worker under compute-sanitizer.")
@click.option("--cliffs", is_flag=True, help="Search for speed cliffs instead of faults.")
@click.option(
    "--factor",
    type=click.FloatRange(1.1),
    default=2.0,
    show_default=True,
    help="The slowdown that is a cliff.",
)
@click.option(
    "--timeout",
    type=_seconds,
    default=FUZZ_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For a small case.",
)
@_variant_option
@_seed_option
@_with_worker
def fuzz(
    op: str,
    out: Path,
    budget: float,
    cases: int | None,
    large: bool,
    sanitize: str | None,
    cliffs: bool,
    factor: float,
    timeout: float,
    names: tuple[str, ...],
    seed: int,
    setup: Setup,
) -> None:
    """Find wrong answers, crashes and hangs in the variants of OP, and shrink each to its smallest case."""
    from bakeoff.harness.fuzz.cliffs import CliffSearch
    from bakeoff.harness.fuzz.hunt import Hunt

    if cliffs and (large or sanitize or cases):
        raise InvalidArgument("--cliffs goes with none of --large, --sanitize and --cases")
    search: CliffSearch | Hunt
    with Worker(under_sanitizer(setup, sanitize) if sanitize else setup) as worker:
        signature = worker.catalogue().signature(op)
        variants = worker.catalogue().select([signature.name], names)
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidArgument(f"{out}: cannot be made a folder: {error.strerror}") from None
        _say(f"fuzzing {len(variants)} {signature.name} variants for up to {budget:g} s")
        if cliffs:
            search = CliffSearch(worker, signature, variants, factor, timeout, out, _say)
            search.run(budget=budget, seed=seed)
        else:
            runner = Runner(worker, timeout=timeout, sanitize=sanitize)
            search = Hunt(runner, signature, [variant.name for variant in variants], out, _say)
            search.run(budget=budget, most_trials=cases or math.inf, seed=seed, large=large)
    click.echo("\n".join(map(Style().text, search.report())))
    sys.exit(EXIT_FINDING if search.found else 0)


@main.command("compile")
@click.option("--arch", "archs", multiple=True, metavar="sm_NN", help="Repeats.  [default: this machine's GPU]")
@click.option("--only", multiple=True, metavar="TEXT", help="Only what has TEXT in its file or settings. Repeats.")
@click.option("--plugin", "plugins", multiple=True, metavar="FILE", help="Compile its kernels too.")
def compile_command(archs: tuple[str, ...], only: tuple[str, ...], plugins: tuple[str, ...]) -> None:
    """Compile the CUDA kernels ahead of time. With --arch it needs no GPU."""
    from bakeoff.harness.core.plugins import load_plugins
    from bakeoff.harness.cuda.ahead import compile_ahead

    load_plugins(plugins)
    failures = compile_ahead(archs, only, lambda line: click.echo(line, err=True))
    sys.exit(EXIT_FINDING if failures else 0)
