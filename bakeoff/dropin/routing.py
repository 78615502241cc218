"""Sends an unchanged program's calls to the kernels."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor

from bakeoff.dropin.choice import Choices, choice_for, current_choices, on_new_tables, tables_in_front
from bakeoff.dropin.failures import warn_of
from bakeoff.dropin.interception import NEVER, Interception, native_code
from bakeoff.dropin.launch import IS_ROUTED
from bakeoff.dropin.operators import OPERATORS
from bakeoff.dropin.planning import PLAIN, is_capturing
from bakeoff.dropin.programs.swapping import SWAPS, THREAD, Swap, swap_in_the_ops
from bakeoff.dropin.programs.targets import not_found
from bakeoff.harness.dispatch.tables import TableLike

Observer = Callable[[str, tuple[Any, ...] | None], None]


class Route:
    """One operator. `taken` counts the calls that each variant answered."""

    everywhere = False  # whether threads outside `routed` are routed too
    observer: Observer | None = None  # hears of every call, however small

    def __init__(self, name: str) -> None:
        self.name, self._operator = name, OPERATORS[name]
        self.taken: Counter[str] = Counter()
        self._interception, self._is_installed, self._passed_on = Interception((NEVER, NEVER)), False, 0

    @property
    def calls(self) -> int:
        return self.taken.total() + self._passed_on + self._interception.passed_on

    def serve(self, users: list[Choices]) -> None:
        """Intercept the calls that any of these may give to a kernel."""
        sizes = [(0, 0) if Route.observer else choices.routed_from(self._operator.op) for choices in users]
        self._interception.fewest[:] = [min(own) for own in zip((NEVER, NEVER), *sizes, strict=True)]
        if not self._is_installed and (native_code() or Route.observer or not self._operator.needs_native_code):
            self._is_installed = True
            try:
                self._interception.install(self._operator.overload, self._attempt)
            except Exception as error:
                warn_of("this torch's dispatcher", error)

    def _attempt(self, x: Tensor, *arguments: Any, **named: Any) -> Any:
        if type(x) in PLAIN and IS_ROUTED.get(Route.everywhere):
            call = self._operator.describe(x, *arguments, **named)
            if Route.observer is not None:
                Route.observer(self.name, call)
            choice = None if call is None else choice_for(self._operator.op, *call)
            if choice and (not choice.is_small or (x.is_cuda and is_capturing(x.get_device()))):
                result = self._operator.answer(choice, x, *arguments, **named)
                if result is not None:
                    self.taken[choice.name] += 1
                    return result
        self._passed_on += 1
        return None


ROUTES = [Route(name) for name in OPERATORS]
# The tables of each open `routed` block, in any thread, and those of the process if it is routed.
_users: list[Choices] = []
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _serve_the_users() -> None:
    with _lock:
        for route in ROUTES:
            route.serve(_users)


on_new_tables.append(lambda: _serve_the_users() if _users else None)


@contextmanager
def routed(*tables: TableLike) -> Iterator[None]:
    """Inside, this thread's calls of torch's functions that have a drop-in, and of the methods of those names, go to
    the drop-ins' kernels. For this thread, `tables` come before those in use.
    So do the calls of whatever a declared op `replaces`, if a table has that op.

        with bakeoff.routed():
            tokens = model.generate(prompt)
    """
    with tables_in_front(tables) if tables else nullcontext():
        choices, while_open = current_choices(), [True]
        token, outer, THREAD.tables = IS_ROUTED.set(while_open), THREAD.tables, id(choices)
        try:
            with _lock:
                swap_in_the_ops()
                _users.append(choices)
                _serve_the_users()
            yield
        finally:
            while_open.clear()  # a task that was started inside has a copy of the context
            with _lock:
                _users.remove(choices)
                _serve_the_users()
            IS_ROUTED.reset(token)
            THREAD.tables = outer


def route_the_process() -> None:
    """Route the calls of every thread, from now on."""
    Route.everywhere = Swap.everywhere = True
    swap_in_the_ops()
    _users.append(current_choices())
    _serve_the_users()


def summary() -> list[str]:
    """What has been routed so far, a line for each operator that was called."""
    routes: list[Route | Swap] = [*ROUTES, *SWAPS.values()]
    lines = []
    for route in routes:
        if route.calls:
            kernels = ", ".join(f"{name} {count:,}" for name, count in route.taken.most_common())
            line = f"{route.name}: {route.taken.total():,} of {route.calls:,} calls ran on a kernel"
            lines.append(f"{line} ({kernels})" if kernels else line)
    return lines + unseen()


def unseen() -> list[str]:
    """A line for each op that replaces something which the program has not called."""
    lines = []
    for swap in (swap for swap in SWAPS.values() if not swap.calls):
        verb = "imported or defined" if not_found().issuperset(swap.op.replaces) else "called"
        lines.append(f"{swap.name}: the program never {verb} {' or '.join(swap.op.replaces)}")
    return lines
