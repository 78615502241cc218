"""Gives the calls of a function or a module that an op replaces to the variant that a table picks."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch

from bakeoff.dropin.choice import Choices, current_choices
from bakeoff.dropin.dispatcher import Dispatcher
from bakeoff.dropin.failures import warn_of
from bakeoff.dropin.launch import IS_ROUTED
from bakeoff.dropin.programs.binding import Bound, binder
from bakeoff.dropin.programs.targets import Function, replace
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.internals import mark_as_constant
from bakeoff.harness.ops import REGISTRY, Op, Variant
from bakeoff.harness.ops.layouts import span

_is_compiling = torch.compiler.is_compiling


class _Thread(threading.local):
    is_inside = False  # a variant or a reference, whose own calls are left as they were checked
    # Stands for the thread's tables in a form that torch.compile can guard, or is 0 outside `routed`.
    tables = 0


THREAD = _Thread()


class Swap:
    """One op. `taken` counts the calls that each variant answered, and `passed_on` the others."""

    everywhere = False  # whether threads outside `routed` are routed too
    # It makes each routed call, given the op, the variant if any, the op's arguments, and the original's call.
    observer: ClassVar[Callable[[Op, Variant | None, Bound, Callable[[], Any]], Any] | None] = None

    def __init__(self, op: Op) -> None:
        self.op, self.name = op, op.signature.name
        self.taken: Counter[str] = Counter()
        self.passed_on = 0

    @property
    def calls(self) -> int:
        return self.taken.total() + self.passed_on

    def stand_in(self, target: str, original: Function) -> Function:
        try:
            bind = binder(self.op, original)
        except InvalidArgument as error:
            warn_of(f"{self.name} in place of {target}", error)
            return original
        name = self.name

        def swapped(*arguments: Any, **named: Any) -> Any:
            if _is_compiling():
                return _traced(name, bind, original, arguments, named)
            if THREAD.is_inside or not IS_ROUTED.get(Swap.everywhere) or SWAPS[name] is not self:
                return original(*arguments, **named)
            try:
                bound = bind(*arguments, **named)
                variant = bound and self.chooser(current_choices())(*bound[0], **bound[1])
            except (TypeError, AttributeError):  # an argument is missing, or cannot be a key
                bound = variant = None
            if variant is None:
                self.passed_on += 1
            else:
                self.taken[variant.name] += 1
            if Swap.observer is not None:
                return Swap.observer(self.op, variant, bound, lambda: original(*arguments, **named))
            if variant is None or bound is None:
                return original(*arguments, **named)
            THREAD.is_inside = True
            try:
                return variant.call(*bound[0], **bound[1])
            finally:
                THREAD.is_inside = False

        return swapped

    def chooser(self, choices: Choices) -> Callable[..., Variant | None]:
        """It takes the op's arguments."""
        if (chooser := choices.choosers.get(self)) is None:
            table = next((one for one in choices.tables() if any(t.op.name == self.name for t in one.trees)), None)
            chooser = choices.choosers[self] = Dispatcher(self.op, table).chooser() if table else _nothing
        return chooser


def _nothing(*_: Any, **__: Any) -> None:
    return None


SWAPS: dict[str, Swap] = {}


def swap_in_the_ops() -> None:
    """Those that have been declared since the last call."""
    for name, op in list(REGISTRY.ops.items()):
        if op.replaces and (name not in SWAPS or SWAPS[name].op is not op):
            swap = SWAPS[name] = Swap(op)
            for target in op.replaces:
                replace(target, lambda original, swap=swap, target=target: swap.stand_in(target, original))  # type: ignore[misc]


def _traced(op: str, bind: Callable[..., Bound], original: Function, arguments: Any, named: Any) -> Any:
    """Under torch.compile, the choice is made once for each shape, and the variant is traced into the graph."""
    if THREAD.is_inside or not (THREAD.tables or Swap.everywhere) or (bound := bind(*arguments, **named)) is None:
        return original(*arguments, **named)
    forms = [_form_of(value) for value in (*bound[0], *bound[1].values())]
    name = _chosen(op, forms, list(bound[1]), torch.is_grad_enabled(), THREAD.tables)
    if name is None:
        return original(*arguments, **named)
    THREAD.is_inside = True
    result = _TRACED[name](*bound[0], **bound[1])
    THREAD.is_inside = False
    return result


_TRACED: dict[str, Function] = {}


def _form_of(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, torch.Tensor):
        return (value,)
    sizes, strides = [int(size) for size in value.shape], [int(stride) for stride in value.stride()]
    return sizes, strides, value.dtype, value.device, value.requires_grad


def _misaligned(form: Sequence[Any]) -> Any:
    if len(form) == 1:
        return form[0]
    sizes, strides, dtype, device, requires_grad = form
    length = 1 + span(sizes, strides)
    memory = torch.empty(max(length, 0), dtype=dtype, device=device)
    return memory.as_strided(sizes, strides, 1).requires_grad_(requires_grad)


def _chosen(op: str, forms: list[Any], keywords: list[str], is_grad_enabled: bool, tables: int) -> str | None:
    """A key of `_TRACED`. A trace does not show alignment, so the choice is that for misaligned tensors.

    The last arguments are there to be guarded.
    """
    swap, count, values = SWAPS[op], len(forms) - len(keywords), list(map(_misaligned, forms))
    variant = swap.chooser(current_choices())(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
    if variant is None:
        return None
    swap.taken[f"{variant.name}, compiled"] += 1
    _TRACED[key := f"{op} {variant.name}"] = variant.call
    return key


mark_as_constant(_chosen)
