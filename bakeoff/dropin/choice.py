"""Which table applies, and the choice that it makes for a call."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from bakeoff.dropin.failures import kernels_load, warn_of
from bakeoff.dropin.planning import PLAIN, Choice, Planner, Rules
from bakeoff.harness.common import located, read_text
from bakeoff.harness.dispatch.tables import EAGER, MODES, Table, TableLike, as_table, load_table, staleness
from bakeoff.harness.dispatch.tables.table import REMEMBERED
from bakeoff.harness.launch.plans.bindings import NATIVE
from bakeoff.harness.ops import REGISTRY

_UNSEEN: Any = object()
_HUGE, _MOST_KEPT = 2**62, 8


class Choices:
    """What some tables have chosen so far. The first table that has a tree for a call answers it.

    A choice depends only on the tables and on the call's fingerprint, so to forget it changes no result.
    """

    def __init__(self, front: Sequence[Table] = (), *, alone: bool = False) -> None:
        self.front, self.alone = front, alone
        self.forget()
        _all_choices.add(self)

    def forget(self) -> None:
        # For each op, by the fingerprints of the calls seen. None means that the call goes to torch.
        self.made: defaultdict[str, dict[bytes, Choice | None]] = defaultdict(dict)
        self.functions: dict[tuple[str, torch.device], Callable[..., Any] | None] = {}  # see without_torch.py
        self.choosers: dict[object, Callable[..., Any]] = {}  # for the ops that replace a program's functions
        self._planners: dict[tuple[str, torch.device], Planner | None] = {}
        self._routed_from: dict[str, tuple[int, ...]] = {}

    def tables(self) -> list[Table]:
        if not (self.alone or _of_the_process):
            _of_the_process[:] = _defaults()
        return [*self.front, *([] if self.alone else _of_the_process)]

    def choose(self, op: str, call: bytes, x: Tensor, arguments: tuple[Any, ...]) -> Choice | None:
        """Make the choice for `call`, a fingerprint that is not yet in `made`."""
        planner = self._planner(op, x.device) if type(x) in PLAIN else None
        if len(made := self.made[op]) >= REMEMBERED:
            made.clear()
        choice = made[call] = planner.choose(x, arguments) if planner else None
        return choice

    def routed_from(self, op: str) -> tuple[int, ...]:
        """A size below which no eager call is routed: on the CPU, and on any other device."""
        if op not in self._routed_from:
            sizes: dict[str, int] = {}  # by type of device, from the first table that has one
            for table in reversed(self.tables()):
                trees = [tree for tree in table.trees if (tree.op.name, tree.mode) == (op, EAGER)]
                lowest_last = sorted(trees, key=lambda tree: -tree.routed_from)
                sizes |= {tree.environment["device"]: tree.routed_from for tree in lowest_last}
            self._routed_from[op] = sizes.pop("cpu", _HUGE), min(sizes.values(), default=_HUGE)
        return self._routed_from[op]

    def _planner(self, op: str, device: torch.device) -> Planner | None:
        if (op, device) not in self._planners:
            self._planners[op, device] = _planner(self.tables(), op, device)
        return self._planners[op, device]


_of_the_process: list[Table] = []  # empty until first needed
_all_choices: WeakSet[Choices] = WeakSet()
_choices = ContextVar("choices", default=Choices())  # noqa: B039 - one for all threads without tables of their own
# Each is called after `use_table`.
on_new_tables: list[Callable[[], None]] = []


def use_table(*tables: TableLike) -> None:
    """Have the drop-ins follow these tables, in every thread. For an op or a device that they lack, those named in
    BAKEOFF_TABLE apply, and then the shipped ones. Each call replaces the last.

    bakeoff.use_table("table.json")
    """
    _of_the_process[:] = [*map(as_table, tables), *_defaults()]
    for choices in list(_all_choices):
        choices.forget()
    for listener in on_new_tables:
        listener()


@contextmanager
def tables_in_front(tables: Sequence[TableLike], *, alone: bool = False) -> Iterator[None]:
    """Inside, these tables take precedence over all others, for this thread only."""
    outer, own = _choices.get(), [one if isinstance(one, Table) else _read(one) for one in tables]
    token = _choices.set(Choices(own, alone=True) if alone else _choices_with((*own, *outer.front), outer.alone))
    try:
        yield
    finally:
        _choices.reset(token)


def _read(path: str | os.PathLike[str]) -> Table:
    """The same object for as long as the file's text stays."""
    with located(path):
        text = read_text(Path(path))
    return _loaded(Path(path), text)


@lru_cache(maxsize=_MOST_KEPT)
def _loaded(path: Path, text: str) -> Table:
    return load_table(path)


@lru_cache(maxsize=_MOST_KEPT)
def _choices_with(front: tuple[Table, ...], alone: bool) -> Choices:
    """A block that is entered again and again keeps its plans."""
    return Choices(front, alone=alone)


def _defaults() -> list[Table]:
    return [*map(load_table, filter(None, os.environ.get("BAKEOFF_TABLE", "").split(os.pathsep))), *_shipped()]


@cache
def _shipped() -> list[Table]:
    return [load_table(path) for path in sorted(Path(__file__).with_name("tables").glob("*.json"))]


current_choices = _choices.get


def choice_for(op: str, *arguments: Any) -> Choice | None:
    """The choice for a call with a variant's `arguments`. None if torch is to answer it, or to raise its own error.

    A call that goes to torch pays for all that is done here, so whatever only a kernel needs is checked later.
    """
    if (call := _fingerprint(*arguments)) is None:
        return None
    choice = _choices.get().made[op].get(call, _UNSEEN)
    if choice is _UNSEEN:
        choice = _choices.get().choose(op, call, arguments[0], arguments[1:])
    return None if choice is None or (choice.only_in_graphs and not choice.circumstance()) else choice


def _load_the_fingerprint(*values: Any) -> bytes | None:
    """The fingerprint function is native code, which is loaded at the first call."""
    global _fingerprint
    try:
        _fingerprint = NATIVE.fingerprint
    except Exception as error:
        warn_of("its launcher", error)
        _fingerprint = lambda *_: None  # noqa: E731
    return _fingerprint(*values)


_fingerprint: Callable[..., bytes | None] = _load_the_fingerprint


def table_for(tables: Sequence[Table], op: str, mode: str, device: torch.device) -> Table | None:
    """The first with a tree for this built-in op. One for a plugin's op of that name is passed over."""
    for table in tables:
        tree = table.find(op, mode, device.type)
        if tree and kernels_load() and tree.op.call == REGISTRY.ops[op].signature.call:
            return table
    return None


def _planner(tables: Sequence[Table], op: str, device: torch.device) -> Planner | None:
    if op in REGISTRY.ops and not REGISTRY.ops[op].is_built_in:  # a plugin's op has taken its name
        return None
    rules: list[Rules | None] = []
    for mode in MODES if device.type == "cuda" else [EAGER]:
        table = table_for(tables, op, mode, device)
        hardware = staleness.hardware_here(device) if table else ""
        tree = table and table.find(op, mode, device.type, hardware)
        rules.append(Rules(table, tree, device, hardware) if table and tree else None)
    either = rules[0] or rules[-1]
    return Planner(rules, either.tree.op) if either else None
