"""Marks the time that `--timeout` does not count: compiling, and the harness's own checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Each is called with True when the clock stops, and with False when it may run again. Stops nest.
listeners: list[Callable[[bool], None]] = []


def announce(stopped: bool) -> None:
    for listener in listeners:
        listener(stopped)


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
