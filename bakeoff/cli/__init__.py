"""The `bakeoff` command: parse, call the harness, print. Heavy imports wait until a command needs them."""

import gc
import os
import sys
from typing import Any

import click

from bakeoff import __version__
from bakeoff.cli import check, dispatch, fuzz, gate, kernels, profile, programs, sweeps
from bakeoff.cli.options import EXIT_BAD_INPUT, EXIT_INTERRUPTED, say, unwinding_on_termination
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.workers import WorkerLost, WorkerMoved


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().main(*arguments, **options)
        except OSError as error:  # a full disk, say. click deals with a closed pipe.
            say(f"error: {error.filename or 'cannot write'}: {error.strerror or error}")
            # Or else the interpreter would fail once more, as it flushes what is left.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(EXIT_BAD_INPUT)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with unwinding_on_termination():
                return super().invoke(ctx)
        except InvalidArgument as error:
            say(f"error: {error}")
            sys.exit(EXIT_BAD_INPUT)
        except (WorkerLost, WorkerMoved) as lost:
            say(f"error: a worker failed outside any variant's turn: {lost}")
            sys.exit(EXIT_BAD_INPUT)
        except KeyboardInterrupt:
            say("interrupted; a sweep, tune, fuzz or history keeps its finished work, and the same command resumes")
            sys.exit(EXIT_INTERRUPTED)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Commands,
    commands=[
        *(kernels.list_command, sweeps.sweep, sweeps.show, sweeps.report, profile.profile, fuzz.fuzz, gate.gate),
        *(gate.history, gate.bisect),
        *(dispatch.fit, dispatch.tune, dispatch.export, programs.record, programs.run, kernels.compile_command),
        check.check,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Learn which kernel is right, which is fastest where, and what the dispatch rule should be.

    Exit codes: 0 nothing new found, 1 a finding, 2 bad input, 3 it could not tell, or checked nothing.
    """
    # Looking for garbage among the objects of pandas, Matplotlib and torch would take a quarter of a short command.
    gc.set_threshold(100_000)
