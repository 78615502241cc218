"""Watches a program, and writes its calls of the drop-ins' ops, and of plugins' ops, as a spec."""

import inspect
import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bakeoff.dropin.choice import current_choices
from bakeoff.dropin.operators import OPERATORS
from bakeoff.dropin.programs.binding import Bound
from bakeoff.dropin.programs.inference import Inferred, plugin_of
from bakeoff.dropin.programs.live import LiveCall, aside, keys_of, with_files
from bakeoff.dropin.programs.samples import Samples
from bakeoff.dropin.programs.swapping import THREAD, Swap
from bakeoff.dropin.programs.targets import replace
from bakeoff.dropin.routing import Route, route_the_process, unseen
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.outputs import RECORDED_PLUGIN, RECORDED_SPEC
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.ops import REGISTRY, Case, Op
from bakeoff.harness.runs.specs.reader import MAX_CASES

_HEAD = "# Written by `bakeoff record`. Add your own cases at the end, where recording again keeps them."
_SEED = "seed = 0\n"  # left to --seed
# The time that recording may spend on each op's agreement is bounded by this many calls.
_MOST_COMPARED = 32
_WRITE_EVERY_SECONDS, _QUICK_WRITE_SECONDS = 1.0, 0.05
# These select or sort too, and do not reach an operator that has a kernel.
_UNCOVERED = {"mode", "unique", "unique_consecutive", "gather", "take", "take_along_dim"}


class Recorder(TorchFunctionMode):
    """It writes the spec `out` as it goes, so that a program which is killed leaves what it had called until then.

    `skipped` counts, by op, the calls that a drop-in would hand to torch whatever the table. `uncovered` counts the
    calls that select or sort, and have no drop-in. Those are all that it looks for as a torch function mode.
    """

    def __init__(self, out: Path, most_bytes: float, targets: Sequence[str], report: Callable[[Any], None]) -> None:
        """`report` gets the numbers of cases and of calls, and notes on what is left out, at each writing."""
        super().__init__()
        self._out, self._report, self._process = out, report, os.getpid()
        self.skipped: Counter[str] = Counter()
        self.uncovered: Counter[str] = Counter()
        self._calls: Counter[tuple[str, tuple[tuple[str, Any], ...]]] = Counter()  # by the op and the case's keys
        self._samples = Samples(out.with_name(f"{out.stem}_tensors"), most_bytes)
        self._inferred = [Inferred(target, self._note_inferred) for target in targets]
        self._disagreements: dict[str, str] = {}
        self._compared, self._running = Counter[str](), threading.local()
        self._lock, self._written_at, self._seconds_to_write = threading.RLock(), 0.0, 0.0
        others = {name for name, op in REGISTRY.ops.items() if op.replaces or (name in OPERATORS and op.is_built_in)}
        functions = ((v.op, inspect.unwrap(v.function)) for v in REGISTRY.variants.values() if v.op not in others)
        self._plugin_ops = {_place(f.__code__): op for op, f in functions if inspect.isfunction(f)}

    def start(self) -> None:
        """It watches for as long as the process lives. With no table, a script's own calls of the drop-ins reach torch,
        and are seen too."""
        Route.observer, Swap.observer = self._note_operator, self._note_replaced
        current_choices().alone = True
        route_the_process()
        for one in self._inferred:
            replace(one.target, one.stand_in)
        if self._plugin_ops:
            threading.setprofile(self._note_function)
            sys.setprofile(self._note_function)
        self.__enter__()

    def finish(self) -> None:
        sys.setprofile(None)
        self._write()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (torch.compiler.is_compiling() or THREAD.is_inside):
            name = getattr(func, "__name__", "")
            if name in _UNCOVERED:
                self.uncovered[name] += 1
            elif (
                name == "__getitem__" and isinstance(args[1], Tensor) and args[1].ndim and args[1].dtype == torch.int64
            ):
                self.uncovered["x[index]"] += 1
        return func(*args, **kwargs or {})

    def _note_operator(self, name: str, call: tuple[Any, ...] | None) -> None:
        op = REGISTRY.ops[OPERATORS[name].op]
        is_dense = call and (x := call[0]).layout == torch.strided and not (x.is_nested or x.is_meta) and x.numel()
        if call and is_dense and op.is_built_in:
            self._note(op, call, {})
        else:
            self.skipped[name] += 1

    def _note_function(self, frame: FrameType, event: str, _: object) -> None:
        """Installed with `sys.setprofile`. A variant that calls another variant of its op counts as one call."""
        if event != "call" or THREAD.is_inside or (name := self._plugin_ops.get(_place(frame.f_code))) is None:
            return
        caller = frame.f_back
        while caller is not None and self._plugin_ops.get(_place(caller.f_code)) != name:
            caller = caller.f_back
        if caller is None:
            op, code = REGISTRY.ops[name], frame.f_code
            values = [frame.f_locals[key] for key in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
            self._note(op, values[: len(op.signature.call)], {})

    def _note_replaced(self, op: Op, _: object, bound: Bound, original: Callable[[], Any]) -> Any:
        """The reference is compared with the original on the calls that are kept, and on the first of each case."""
        if op.signature.name in vars(self._running):  # a function of torch calls itself again under a mode
            return original()
        name, call = op.signature.name, None
        if bound is None:
            self.skipped[name] += 1
        elif self._note(op, *bound) and self._compared[name] < _MOST_COMPARED and name not in self._disagreements:
            call = LiveCall(op, *bound)
        vars(self._running)[name] = True
        try:
            result = original()
        finally:
            del vars(self._running)[name]
        if call and call.inputs:
            self._compared[name] += 1
            if failure := call.failure_of(result):
                self._disagreements[name] = f"on {call.inputs.case}, {failure.message}"
                self._write()
        return result

    def _note(self, op: Op, positional: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
        """Returns whether the call is of a new case, or its tensors are kept."""
        name = op.signature.name
        try:
            call = Call(op.signature, positional, keywords)
            keys = keys_of(op.signature, call)
        except (InvalidArgument, TypeError, ValueError, RuntimeError):
            self.skipped[name] += 1
            return False
        with self._lock:
            self._calls[key := (name, tuple(keys.items()))] += 1
            is_kept = bool(op.function) and self._samples.offer(name, keys, call.tensors)
            self._write_if_due(is_new := self._calls[key] == 1 or is_kept)
        return is_new

    def _note_inferred(self, inferred: Inferred, key: object, tensors: dict[str, Tensor], is_new: bool) -> None:
        with self._lock:
            is_kept = bool(tensors) and self._samples.offer(inferred.name, key, tensors)
            self._write_if_due(is_new or is_kept)

    def _write_if_due(self, has_news: bool) -> None:
        """The first news is written at once. Later, writing takes a small share of the time."""
        waited = time.monotonic() - self._written_at
        is_early = has_news and self._seconds_to_write < _QUICK_WRITE_SECONDS
        if is_early or waited > max(_WRITE_EVERY_SECONDS, 20 * self._seconds_to_write):
            self._write()

    def _write(self) -> None:
        if os.getpid() != self._process:
            return
        start = time.monotonic()
        with self._lock, aside(torch.device("cpu")):
            skipped, notes = self.skipped.copy(), list[str]()
            cases, real = self._cases(skipped, notes)
            sections = [f"{case.to_toml().replace(_SEED, '')}calls = {case.calls}\n" for case in cases]
            sections += (case.to_toml().replace(_SEED, "").replace(self._spelt(self._out.parent), "") for case in real)
            try:
                if sections:
                    RECORDED_SPEC.write(self._out, RECORDED_SPEC.sealed("\n".join([_HEAD, *sections]), "#"))
                    self._samples.remove_unused(self._out.read_text("utf-8") if self._out.is_file() else "")
            except InvalidArgument as error:
                notes.append(str(error))
            notes += self._notes(skipped, len(real))
            counts = {"cases": len(cases), "calls": sum(case.calls for case in cases)}
            self._report(counts | {"notes": notes, "disagrees": bool(self._disagreements)})
        self._written_at = time.monotonic()
        self._seconds_to_write = self._written_at - start

    @staticmethod
    def _spelt(folder: Path) -> str:
        """As it starts the path of a file in a spec. Without it, the spec can move along with its tensors."""
        return json.dumps(f"{folder.resolve()}/", ensure_ascii=False)[1:-1]

    def _cases(self, skipped: Counter[str], notes: list[str]) -> tuple[list[Case], list[Case]]:
        """The recorded cases, the most frequent first, and those with real tensors."""
        ops = dict(REGISTRY.ops)
        counted = [(name, dict(keys), count) for (name, keys), count in self._calls.items()]
        kept = [(one.op, one.call, one.files) for one in self._samples.kept if isinstance(one.call, dict)]
        sources = []
        for one in (one for one in self._inferred if one.calls or one.obstacle):
            try:
                if one.obstacle:
                    raise InvalidArgument(one.obstacle)
                ops[one.name], source = one.declaration()
            except InvalidArgument as error:
                notes.append(f"{one.target} is left out: {error}")
                continue
            sources.append(source)
            counted += ((one.name, one.keys_of(ops[one.name], key), count) for key, count in one.counts.items())
            samples = (sample for sample in self._samples.kept if sample.op == one.name)
            kept += ((one.name, one.keys_of(ops[one.name], sample.call), sample.files) for sample in samples)
        if sources:
            RECORDED_PLUGIN.write(
                self._out.with_suffix(".py"), RECORDED_PLUGIN.sealed(plugin_of(self._inferred, sources), "#")
            )
        calls, real = Counter[Case](), []
        for name, keys, count in counted:
            try:
                calls[ops[name].signature.case(keys)] += count
            except InvalidArgument:
                skipped[name] += count
        for name, keys, files in kept:
            with suppress(InvalidArgument):
                real.append(with_files(ops[name].signature, keys, files))
        return [case.replace(calls=count) for case, count in calls.most_common(MAX_CASES - len(real))], real

    def _notes(self, skipped: Counter[str], kept: int) -> Iterator[str]:
        for op, count in skipped.items():
            cause = (
                "no kernel takes their dtype, dims or options" if op in OPERATORS else "the op does not declare them"
            )
            yield f"{count:,} calls of {op} are left out: {cause}"
        if listed := ", ".join(f"{name} ({count:,})" for name, count in self.uncovered.most_common()):
            yield f"These calls select or sort too, and have no drop-in: {listed}"
        yield from unseen()
        for op in sorted({*self._plugin_ops.values()} - {*skipped, *(name for name, _ in self._calls)}):
            if not REGISTRY.ops[op].is_built_in:
                yield f"{op}: the program never called it; replaces= says what it stands for"
        yield from (
            f"the program never called {one.target}" for one in self._inferred if not (one.calls or one.obstacle)
        )
        for op, how in self._disagreements.items():
            yield f"{op} does not agree with what it replaces: {how}"
        if kept:
            yield f"Cases with real tensors: {kept:,} more, which take {self._samples.bytes / 1e6:,.1f} MB"
        if ops := ", ".join(sorted(self._samples.left_out)):
            yield f"Some tensors of {ops} are not kept, since they do not fit in --megabytes"


def _place(code: CodeType) -> tuple[str, int]:
    """Identifies a function even if the script is the plugin itself, and so defines its functions again."""
    return _real_path(code.co_filename), code.co_firstlineno


_real_path = cache(os.path.realpath)
