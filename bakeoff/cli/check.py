"""`check`."""

import sys
from pathlib import Path
from typing import Any

import click

from bakeoff.cli import options


@click.command()
@click.argument("problem", type=Path)
@click.argument("solutions", metavar="SOLUTION...", type=Path, nargs=-1, required=True)
@click.option("--workload", type=Path, metavar="FILE", help="A definition's workloads, as JSON lines.")
@click.option("--set", multiple=True, metavar="NAME=VALUE", help="Override a global, or a variable axis. Repeats.")
@click.option("--max-elements", type=click.IntRange(1), metavar="N", help="Scale the problem down to fit this.")
@click.option("--precision", metavar="P", help="Accept the errors of tf32, bfloat16 or float16.")
@click.option("--compile", is_flag=True, help="Also compare with torch.compile.")
@click.option("--timed/--untimed", default=True, help="Whether to time the right solutions.")
@click.option("--other-sizes/--no-other-sizes", default=True, help="Whether to try the right ones at odd sizes too.")
@click.option("--out", type=Path, metavar="RUN", help="Keep the times in this run file.")
@click.option("--jsonl", type=Path, metavar="FILE", help="Append each verdict there, and resume from it.")
@click.option("--evaluations", type=Path, metavar="FILE", help="Write the verdicts in the definition's own format.")
@click.option("--reproducers", type=Path, metavar="FOLDER", help="Write a script there for each fault.")
@options.timer
@options.timeout
@options.seed
@options.with_pool
def check(problem: Path, solutions: tuple[Path, ...], **rest: Any) -> None:
    """Judge each SOLUTION of a PROBLEM, and time the right ones. Either may be a folder.

    A problem is a .py file of KernelBench, or a definition of FlashInfer-Trace or SOL-ExecBench in JSON.

    Exit codes: 0 all are right, 1 one is not, 3 the problem cannot tell.
    """
    from bakeoff.harness.api.checking import check
    from bakeoff.harness.check.verdicts import IMPRECISE, INCONCLUSIVE, WRONG, tally

    judgements = check(problem, solutions, on_verdict=click.echo, **rest)
    click.echo(tally(judgements))
    verdicts = {judgement.verdict for judgement in judgements}
    sys.exit(
        options.EXIT_FINDING if verdicts & {WRONG, IMPRECISE} else options.EXIT_UNDECIDED * (INCONCLUSIVE in verdicts)
    )
