"""Marks the time that `--timeout` does not count: compiling, and the harness's own checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Each is called with True when the clock stops, and with False when it may run again. Stops nest.
listeners: list[Callable[[bool], None]] = []
# While a variant's call is under way, what stops the clock is a compiler, and none of the harness's checks.
is_in_a_call = False


def announce(stopped: bool) -> None:
    for listener in listeners:
        listener(stopped)


@contextmanager
def in_a_call() -> Iterator[None]:
    global is_in_a_call
    is_in_a_call = True
    try:
        yield
    finally:
        is_in_a_call = False


@contextmanager
def off_the_clock() -> Iterator[None]:
    """Stop the `--timeout` clock while a compiler runs. `bakeoff.cuda`, numba, Triton and torch need no help.

    with bakeoff.off_the_clock():
        subprocess.run(["make", "kernel.so"], check=True)
    """
    announce(True)
    try:
        yield
    finally:
        announce(False)
