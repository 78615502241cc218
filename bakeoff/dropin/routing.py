"""Sends an unchanged program's calls to the kernels."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor

from bakeoff.dropin.choice import choice_for, tables_in_front
from bakeoff.dropin.launch import IS_ROUTED
from bakeoff.dropin.operators import OPERATORS
from bakeoff.dropin.overrides import Override
from bakeoff.dropin.planning import PLAIN, Choice, is_capturing
from bakeoff.harness.tables.table_file import TableLike

# Passing a call on to torch costs microseconds. After this many such calls in a row, a cheap operator is no longer
# intercepted.
MOST_PASSED_ON = 250

Observer = Callable[[str, Tensor, tuple[Any, ...] | None], None]


class Route:
    """One operator. `taken` counts the calls that each variant answered, and `passed_on` those left to torch."""

    everywhere = False  # whether threads outside `routed` are routed too
    observer: Observer | None = None

    def __init__(self, name: str) -> None:
        self.name, self._operator = name, OPERATORS[name]
        self.override = Override(self._operator.overload, self._attempt)
        self.taken: Counter[str] = Counter()
        self.passed_on = self.passed_in_a_row = 0

    @property
    def is_left_alone(self) -> bool:
        return self._operator.is_cheap and self.passed_in_a_row >= MOST_PASSED_ON and Route.observer is None

    def _attempt(self, x: Tensor, *arguments: Any, **named: Any) -> Any:
        if type(x) in PLAIN and IS_ROUTED.get(Route.everywhere):
            call = self._operator.describe(x, *arguments, **named)
            if Route.observer is not None:
                Route.observer(self.name, x, call)
            if call is not None and (choice := choice_for(self.name, x, *call)) and _is_worth_routing(choice, x):
                result = self._operator.answer(choice, x, *arguments, **named)
                if result is not None:
                    self.taken[choice.name] += 1
                    self.passed_in_a_row = 0
                    return result
        self.passed_on += 1
        self.passed_in_a_row += 1
        if self.passed_in_a_row >= MOST_PASSED_ON and self.is_left_alone:
            self.override.remove()
        return None


def _is_worth_routing(choice: Choice, x: Tensor) -> bool:
    return choice.is_worth_routing or is_capturing(x.get_device())


ROUTES = [Route(name) for name in OPERATORS]
_users, _users_lock = 0, threading.Lock()
os.register_at_fork(before=_users_lock.acquire, after_in_parent=_users_lock.release, after_in_child=_users_lock.release)


def _count_users(change: int) -> None:
    """The overrides apply to the whole process, so they stay while any thread needs them or may be inside one."""
    global _users
    with _users_lock:
        _users += change
        for route in ROUTES:
            if change > 0:
                route.passed_in_a_row = 0
                route.override.install()
            elif not _users:
                route.override.remove()


@contextmanager
def routed(*tables: TableLike) -> Iterator[None]:
    """Inside, this thread's calls of torch's topk, sort, argsort, msort, kthvalue, sum and index_select, as functions
    or as methods, go to the drop-ins' kernels. For this thread, `tables` come before those in use.

        with bakeoff.routed():
            tokens = model.generate(prompt)
    """
    with tables_in_front(tables) if tables else nullcontext():  # other tables must choose afresh
        _count_users(1)
        token = IS_ROUTED.set(True)
        try:
            yield
        finally:
            IS_ROUTED.reset(token)
            _count_users(-1)


def route_the_process() -> None:
    """Route the calls of every thread, from now on."""
    Route.everywhere = True
    _count_users(1)


def summary() -> list[str]:
    """What has been routed so far, a line for each operator that was called."""
    lines = []
    for route in ROUTES:
        if calls := route.taken.total() + route.passed_on:
            kernels = ", ".join(f"{name} {count:,}" for name, count in route.taken.most_common())
            line = f"{route.name}: {route.taken.total():,} of {calls:,} calls ran on a kernel" + f" ({kernels})" * bool(
                kernels
            )
            later = f"; after {MOST_PASSED_ON:,} in a row for torch, later calls went straight to torch"
            lines.append(line + later * (route.is_left_alone and not route.override.is_installed))
    return lines
