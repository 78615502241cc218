"""What the commands share: exit codes, progress lines and options."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from bakeoff.harness.common import Style
from bakeoff.harness.measure.timing import TIMERS
from bakeoff.harness.workers import DEFAULT_TIMEOUT

EXIT_FINDING, EXIT_BAD_INPUT, EXIT_UNDECIDED, EXIT_INTERRUPTED = 1, 2, 3, 130
_A_YEAR = 365 * 86400
_DEVICE_HELP = "cpu, cuda, cuda:1, ...{}  [default: the accelerator, or else the CPU]"

Command = Callable[..., None]


def say(line: str) -> None:
    click.echo(Style().text(line), err=True)


def seconds(text: str) -> float:
    value = float(text)
    if math.isnan(value) or not 0 < value <= _A_YEAR:
        raise ValueError(f"{text} is not a number of seconds above 0 and up to a year")
    return value


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP close workers and remove temporary folders, as Ctrl-C does.

    An ignored signal stays ignored.
    """
    signals = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    fatal = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]

    def leave(number: int, _: object) -> None:
        for other in fatal:  # a second signal must not cut the cleaning short
            signal.signal(other, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for number in fatal:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _with_setup(command: Command) -> Command:
    for option in (
        click.option("--verbose", is_flag=True, help="Show all details, and what the worker prints."),
        click.option("--threads", type=click.IntRange(1, 4096), help="CPU threads.  [default: torch's]"),
        click.option("--python", metavar="PATH", help="The interpreter of the worker's environment."),
        click.option("--plugin", multiple=True, metavar="FILE", help="Load variants from a file. Repeats."),
    ):
        command = option(command)
    return command


def with_worker(command: Command) -> Command:
    """The options that say where variants run, under the names that the Python API has for them."""
    return click.option("--device", help=_DEVICE_HELP.format(""))(_with_setup(command))


def with_pool(command: Command) -> Command:
    """The options of `with_worker`, for a command that can use several workers."""
    ray = click.option("--ray", metavar="ADDRESS", help="Spread the work over a Ray cluster; `local` starts one.")
    devices = click.option("--device", multiple=True, help=_DEVICE_HELP.format(" Repeats, for a worker on each."))
    return devices(ray(_with_setup(command)))


variant = click.option("--variant", "variants", multiple=True, metavar="NAME", help="Only this variant. Repeats.")
seed = click.option("--seed", type=click.IntRange(0, 2**62), default=0, metavar="N", help="Draws shapes and data.")
timer = click.option("--timer", type=click.Choice(TIMERS), help="[default: cold on an accelerator, wall on a CPU]")
settings = click.option("--set", multiple=True, metavar="KEY=VALUE", help="Override a key in every case.")
retake_noisy = click.option("--retake-noisy", is_flag=True, help="Measure the cases with a noisy time again.")
timeout = click.option(
    "--timeout",
    type=seconds,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For one call, compiling aside.",
)
