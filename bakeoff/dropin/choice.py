"""Which table applies, and the choice that it makes for a call."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from bakeoff.dropin.failures import kernels_load
from bakeoff.dropin.planning import Choice, Planner, Rules, as_topk
from bakeoff.harness.tables import staleness
from bakeoff.harness.tables.table import REMEMBERED, Table
from bakeoff.harness.tables.table_file import load_table
from bakeoff.harness.tables.tree import EAGER, MODES

TableLike = Table | str | PathLike[str]
PLAIN = (Tensor, torch.nn.Parameter)


class _Choices:
    """What some tables have chosen so far. The first table that has a tree for a call answers it."""

    def __init__(self, front: Sequence[Table] = (), *, alone: bool = False) -> None:
        self.front, self.alone = front, alone
        self.made: dict[tuple[Any, ...], Choice | None] = {}  # for each call seen; None is a call for torch
        self.functions: dict[tuple[str, torch.device], Callable[..., Any] | None] = {}  # for ops from references
        self._planners: dict[tuple[str, torch.device], Planner | None] = {}
        _all_choices.add(self)

    def forget(self) -> None:
        self._planners.clear()
        self.made.clear()
        self.functions.clear()

    def tables(self) -> list[Table]:
        return [*self.front, *([] if self.alone else _of_the_process or _defaults())]

    def choose(self, op: str, x: Tensor, arguments: tuple[Any, ...]) -> Choice | None:
        """Raises a TypeError for a call that looks like others which a kernel may take, and so must not be remembered.

        A 2.0 equals a 2, and a meta tensor has the device number of a CPU's.
        """
        planner, types = self._planner("topk" if op == "kthvalue" else op, x.device), tuple(map(type, arguments))
        if planner is None and x.device.type in ("cpu", "cuda"):
            return None
        if (
            planner is None
            or x.layout != torch.strided
            or types != ((int, int, bool) if op == "kthvalue" else planner.types)
        ):
            raise TypeError
        own = as_topk(x.shape, *arguments[:2]) if op == "kthvalue" else arguments
        if choice := own and planner.choose(x, own):
            choice.types = types
        return choice or None

    def _planner(self, op: str, device: torch.device) -> Planner | None:
        if (op, device) not in self._planners:
            self._planners[op, device] = _planner(self.tables(), op, device)
        return self._planners[op, device]


_of_the_process: list[Table] = []  # empty until `use_table`
_all_choices: WeakSet[_Choices] = WeakSet()
_choices = ContextVar("choices", default=_Choices())  # noqa: B039 - one for all threads without tables of their own


def use_table(*tables: TableLike) -> None:
    """Have the drop-ins follow these tables, in every thread. For an op or a device that they lack, those named in
    BAKEOFF_TABLE apply, and then the shipped ones. Each call replaces the last.

    bakeoff.use_table("table.json")
    """
    _of_the_process[:] = [*map(_loaded, tables), *_defaults()]
    for choices in list(_all_choices):
        choices.forget()


@contextmanager
def tables_in_front(tables: Sequence[TableLike], *, alone: bool = False) -> Iterator[None]:
    """For this thread only."""
    outer, own = _choices.get(), list(map(_loaded, tables))
    token = _choices.set(_Choices(own, alone=True) if alone else _Choices([*own, *outer.front], alone=outer.alone))
    try:
        yield
    finally:
        _choices.reset(token)


def _loaded(table: TableLike) -> Table:
    return table if isinstance(table, Table) else load_table(table)


def _defaults() -> list[Table]:
    return [*map(load_table, filter(None, os.environ.get("BAKEOFF_TABLE", "").split(os.pathsep))), *_shipped()]


@cache
def _shipped() -> list[Table]:
    return [load_table(path) for path in sorted(Path(__file__).with_name("tables").glob("*.json"))]


current_choices = _choices.get


def choice_for(op: str, x: Any, arguments: tuple[Any, ...]) -> Choice | None:
    """`arguments` are a variant's, with a tensor's length for the tensor. None for a call that is torch's to answer,
    or to refuse in its own words.

    A call that goes to torch pays for all that comes before its `return`. Between kernel launches, each look at a
    tensor costs it about half a microsecond, so whatever only a kernel needs is checked later.
    """
    if type(x) not in PLAIN:
        return None
    choices = _choices.get()
    try:
        call = op, x.shape, x.is_contiguous() or x.stride(), x.dtype, x.get_device(), arguments
        choice = choices.made[call]
    except KeyError:
        if len(choices.made) >= REMEMBERED:
            choices.made.clear()
        try:
            choice = choices.choose(op, x, arguments)
        except TypeError:
            return None
        choices.made[call] = choice
    except (RuntimeError, TypeError):  # a sparse or nested tensor, or an argument such as a list
        return None
    if choice is None or (choice.only_in_graphs and not choice.circumstance()):
        return None
    # torch refuses a 2.0 or a True where it takes a 2 or a 1, and those look up the same choice.
    return choice if (*map(type, arguments),) == choice.types else None


def _planner(tables: Sequence[Table], op: str, device: torch.device) -> Planner | None:
    rules: list[Rules | None] = []
    for mode in MODES if device.type == "cuda" else [EAGER]:
        table = next((table for table in tables if table.find(op, mode, device.type)), None)
        hardware = staleness.hardware_here(device) if table else ""
        tree = table and table.find(op, mode, device.type, hardware)
        rules.append(Rules(table, tree, device, hardware) if table and tree and kernels_load() else None)
    either = rules[0] or rules[-1]
    return Planner(rules, either.tree.op, device) if either else None
