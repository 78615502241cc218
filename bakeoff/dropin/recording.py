"""Watches a program, and writes its calls of the drop-ins' ops, and of plugins' ops, as a spec."""

import inspect
import os
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bakeoff.dropin.choice import current_choices
from bakeoff.dropin.operators import OPERATORS
from bakeoff.dropin.planning import as_topk
from bakeoff.dropin.routing import Route, route_the_process
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.ops import REGISTRY, Case, Signature
from bakeoff.harness.runs.specs.reader import MAX_CASES

_HEAD = "# Written by `bakeoff record`. Add your own cases at the end, where recording again keeps them."
_SEED = "seed = 0\n"  # left to --seed
# These select or sort too, and do not reach an operator that has a kernel.
_UNCOVERED = {"median", "nanmedian", "mode", "unique", "unique_consecutive", "gather", "take", "take_along_dim"}


class Recorder(TorchFunctionMode):
    """`skipped` counts, by op, the calls that a drop-in would hand to torch whatever the table.

    `uncovered` counts the calls that select or sort, and have no drop-in. Those are all that it looks for as a torch
    function mode.
    """

    def __init__(self) -> None:
        super().__init__()
        self.skipped: Counter[str] = Counter()
        self.uncovered: Counter[str] = Counter()
        self._calls: Counter[tuple[str, tuple[tuple[str, Any], ...]]] = Counter()  # by the op and the case's keys
        routed = {name for name, op in REGISTRY.ops.items() if name in OPERATORS and op.is_built_in}
        functions = ((v.op, inspect.unwrap(v.function)) for v in REGISTRY.variants.values() if v.op not in routed)
        self._plugin_ops = {_place(f.__code__): op for op, f in functions if inspect.isfunction(f)}

    def start(self) -> None:
        """It watches for as long as the process lives. With no table, a script's own calls of the drop-ins reach torch,
        and are seen too."""
        Route.observer = self._note_operator
        current_choices().alone = True
        route_the_process()
        if self._plugin_ops:
            threading.setprofile(self._note_function)
            sys.setprofile(self._note_function)
        self.__enter__()

    def finish(self) -> dict[str, Any]:
        """The spec's text, its numbers of cases and of calls, and notes on what it leaves out."""
        sys.setprofile(None)
        cases = self._cases()
        notes = [
            f"{count:,} calls of {op} are left out: no kernel takes their dtype, dims or options"
            for op, count in self.skipped.items()
        ]
        if listed := ", ".join(f"{name} ({count:,})" for name, count in self.uncovered.most_common()):
            notes.append(f"These calls select or sort too, and have no drop-in: {listed}")
        spec = "\n".join([_HEAD, *(f"{case.to_toml().replace(_SEED, '')}calls = {case.calls}\n" for case in cases)])
        return {"spec": spec, "cases": len(cases), "calls": sum(case.calls for case in cases), "notes": notes}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_compiling():
            name = getattr(func, "__name__", "")
            if name in _UNCOVERED:
                self.uncovered[name] += 1
            elif (
                name == "__getitem__" and isinstance(args[1], Tensor) and args[1].ndim and args[1].dtype == torch.int64
            ):
                self.uncovered["x[index]"] += 1
        return func(*args, **kwargs or {})

    def _note_operator(self, name: str, x: Tensor, call: tuple[Any, ...] | None) -> None:
        if call is not None and x.layout == torch.strided and not (x.is_nested or x.is_meta):
            op, arguments = ("topk", as_topk(x.shape, *call[:2])) if name == "kthvalue" else (name, call)
            if arguments and x.numel() and REGISTRY.ops[op].is_built_in:
                self._note(REGISTRY.ops[op].signature, (x, *arguments))
                return
        self.skipped[name] += 1

    def _note_function(self, frame: FrameType, event: str, _: object) -> None:
        """Installed with `sys.setprofile`. A variant that calls another variant of its op counts as one call."""
        if event != "call" or (name := self._plugin_ops.get(_place(frame.f_code))) is None:
            return
        caller = frame.f_back
        while caller is not None and self._plugin_ops.get(_place(caller.f_code)) != name:
            caller = caller.f_back
        if caller is None:
            op, code = REGISTRY.ops[name].signature, frame.f_code
            values = [frame.f_locals[key] for key in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
            self._note(op, values[: len(op.call)])

    def _note(self, op: Signature, arguments: Sequence[Any]) -> None:
        try:
            call = Call(op, arguments, {})
            keys = call.keys
        except (InvalidArgument, TypeError, ValueError, RuntimeError):
            self.skipped[op.name] += 1
            return
        if op.backward:
            keys["backward"] = torch.is_grad_enabled() and any(call.tensors[name].requires_grad for name in op.backward)
        self._calls[op.name, tuple(keys.items())] += 1

    def _cases(self) -> list[Case]:
        """The recorded cases, the most frequent first."""
        calls: Counter[Case] = Counter()
        for (name, keys), count in list(self._calls.items()):
            try:
                calls[REGISTRY.ops[name].signature.case(dict(keys))] += count
            except InvalidArgument:
                self.skipped[name] += count
        return [case.replace(calls=count) for case, count in calls.most_common(MAX_CASES)]


def _place(code: CodeType) -> tuple[str, int]:
    """Identifies a function even if the script is the plugin itself, and so defines its functions again."""
    return _real_path(code.co_filename), code.co_firstlineno


_real_path = cache(os.path.realpath)
