"""Drives several workers at once. Each has a thread, which does little but wait for it."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def merged(sources: Sequence[Iterable[T]]) -> Iterator[T]:
    """The items of all sources, as they come. The first exception of any is raised here.

    The threads are daemons, unlike an executor's, so Ctrl-C does not wait for a variant that hangs.
    """
    if len(sources) == 1:
        yield from sources[0]
        return
    arrivals: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()

    def drain(source: Iterable[T]) -> None:
        try:
            for item in source:
                arrivals.put((False, item))
            arrivals.put((True, None))
        except BaseException as error:
            arrivals.put((True, error))

    for source in sources:
        threading.Thread(target=drain, args=[source], daemon=True).start()
    running = len(sources)
    while running:
        ended, item = arrivals.get()
        running -= ended
        if not ended:
            yield item
        elif item is not None:
            raise item


def at_once(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order."""

    def call(place: int) -> Iterator[tuple[int, R]]:
        yield place, function(items[place])

    results = dict(merged([call(place) for place in range(len(items))]))
    return [results[place] for place in range(len(items))]
