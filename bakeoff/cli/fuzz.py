"""`fuzz`."""

import math
import sys
from pathlib import Path

import click

from bakeoff.cli import options
from bakeoff.harness.cluster.pool import Pool
from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.fuzz.runner import DEFAULT_TIMEOUT, Runner
from bakeoff.harness.show.tables import Style
from bakeoff.harness.worker.sanitizer import TOOLS


@click.command()
@click.argument("op")
@click.option("--out", type=Path, metavar="DIR", help="For reproducers. Those in it are replayed.")
@click.option("--budget", type=options.seconds, default=60.0, show_default=True, metavar="SECONDS")
@click.option("--cases", type=click.IntRange(1), metavar="N", help="Stop after this many cases.")
@click.option("--large", is_flag=True, help="Add inputs past 2^31 bytes and 2^31 elements.")
@click.option("--sanitize", type=click.Choice(TOOLS), help="Run the worker under compute-sanitizer.")
@click.option("--cliffs", is_flag=True, help="Search for speed cliffs instead of faults.")
@click.option("--factor", type=click.FloatRange(1.1), default=2.0, show_default=True, help="A cliff's slowdown.")
@click.option(
    "--timeout",
    type=options.seconds,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For a small case.",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Pin a key in every case. Repeats.")
@click.option("--spec", metavar="SPEC", help="Draw sizes, dtypes and arguments from this spec's cases.")
@options.variant
@options.seed
@options.with_pool
def fuzz(
    op: str,
    out: Path | None,
    budget: float,
    cases: int | None,
    large: bool,
    sanitize: str | None,
    cliffs: bool,
    factor: float,
    timeout: float,
    settings: tuple[str, ...],
    spec: str | None,
    names: tuple[str, ...],
    seed: int,
    pool: Pool,
) -> None:
    """Find wrong answers, crashes and hangs in the variants of OP, and shrink each to its smallest case."""
    from bakeoff.harness.fuzz.cliffs import CliffSearch
    from bakeoff.harness.fuzz.party import Party
    from bakeoff.harness.fuzz.steering import Steering
    from bakeoff.harness.specs import parse_overrides

    if cliffs and (large or sanitize or cases):
        raise InvalidArgument("--cliffs goes with none of --large, --sanitize and --cases")
    if cliffs and pool.is_spread:
        raise InvalidArgument("--cliffs compares times, and so takes one --device and no --ray")
    if large and spec:
        raise InvalidArgument("--large draws its own sizes, and so does not go with --spec")
    pins = parse_overrides(settings)
    search: CliffSearch | Party
    with pool.workers(sanitize) as workers:
        signature = workers[0].catalogue().signature(op)
        variants = workers[0].catalogue().select([signature.name], names)
        steering = Steering.read(signature, workers[0].catalogue().ops, pins, spec, seed)
        try:
            if out:
                out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidArgument(f"{out}: cannot be made a folder: {error.strerror}") from None
        options.say(f"fuzzing {len(variants)} {signature.name} variants for up to {budget:g} s")
        if cliffs:
            search = CliffSearch(workers[0], signature, variants, factor, timeout, out, options.say, steering)
            search.run(budget=budget, seed=seed)
        else:
            runners = [Runner(worker, timeout=timeout, sanitize=sanitize) for worker in workers]
            search = Party(runners, signature, [variant.name for variant in variants], out, options.say, steering)
            search.run(budget=budget, most_trials=cases or math.inf, seed=seed, large=large)
    click.echo("\n".join(map(Style().text, search.report())))
    if search.found:
        sys.exit(options.EXIT_FINDING)
    # A family's name stands for all its settings, and one of those that ran is enough.
    checked = {name for v in variants if v.name not in search.unchecked for name in (v.name, v.family)}
    sys.exit(0 if checked and checked >= set(names) else options.EXIT_UNDECIDED)
