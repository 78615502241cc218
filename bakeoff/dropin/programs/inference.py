"""Declares an op from the calls that a program makes of one function or module, and writes that as a plugin."""

import inspect
import keyword
import math
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bakeoff.dropin.planning import PLAIN
from bakeoff.dropin.programs.binding import parameters_of
from bakeoff.dropin.programs.live import can_be_read
from bakeoff.dropin.programs.swapping import THREAD
from bakeoff.dropin.programs.targets import Function
from bakeoff.harness.common import DType, InvalidArgument
from bakeoff.harness.common.hashing.project_modules import is_library
from bakeoff.harness.common.internals import writes_to
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.ops import Op
from bakeoff.harness.ops.declaration import Input, declared_op
from bakeoff.harness.ops.layouts import layout_of
from bakeoff.harness.ops.rules.facts import misalignment

Named = dict[str, Any]
_SCALARS = (bool, int, float, str)
_MOST_DISTINCT = 10_000


class Inferred:
    """`obstacle` says why no op can be declared. `hear` gets each call's key, its tensors, and whether it is new."""

    def __init__(self, target: str, hear: Callable[["Inferred", object, dict[str, Tensor], bool], None]) -> None:
        self.target, self.name, self._hear = target, _snake_case(target.rpartition(".")[2]), hear
        self.counts: Counter[object] = Counter()
        self.calls: dict[object, Named] = {}  # with tensors on the meta device
        self.obstacle = ""
        self._attributes: list[str] | None = None  # that a module's `forward` reads
        self._keywords: set[str] = set()
        self._written: set[str] = set()
        self._ranges: dict[str, tuple[int, int]] = {}  # of the integer tensors
        self._running = threading.local()

    def stand_in(self, original: Function) -> Function:
        def watched(*arguments: Any, **named: Any) -> Any:
            if torch.compiler.is_compiling() or THREAD.is_inside or self.obstacle or vars(self._running):
                return original(*arguments, **named)
            try:
                tensors = self._note(self._named(original, arguments, named))
            except InvalidArgument as error:
                self.obstacle, tensors = str(error), {}
            versions = {name: writes_to(x) for name, x in tensors.items() if not x.is_inference()}
            self._running.now = True  # a function of torch calls itself again under a mode
            try:
                return original(*arguments, **named)
            finally:
                del self._running.now
                self._written |= {name for name, version in versions.items() if writes_to(tensors[name]) != version}

        return watched

    def _named(self, original: Function, arguments: tuple[Any, ...], named: Named) -> Named:
        """The arguments that are given, and for a module the attributes that it reads."""
        parameters = [one for one in parameters_of(original) if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        names = [one.name for one in parameters if one.kind != one.KEYWORD_ONLY]
        names += [f"argument{at}" for at in range(len(names), len(arguments))]
        given = dict(zip(names, arguments, strict=False))
        self._keywords |= named.keys()
        if isinstance(module := given.get("self"), nn.Module):
            read = inspect.unwrap(original).__code__.co_names
            self._attributes = [name for name in read if hasattr(module, name) and not hasattr(nn.Module, name)]
            given = {**given, **{name: getattr(module, name) for name in self._attributes}}
            del given["self"]
        return given | named

    def _note(self, given: Named) -> dict[str, Tensor]:
        for name, value in given.items():
            if not (type(value) in PLAIN or _is_a_literal(value)):
                raise InvalidArgument(f"its argument {name} is a {type(value).__name__}, which cannot be stored")
        tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
        for name, x in tensors.items():
            if x.layout != torch.strided or str(x.dtype).removeprefix("torch.") not in list(DType):
                raise InvalidArgument(
                    f"its argument {name} is a {x.layout} tensor of {x.dtype}, which cannot be stored"
                )
            if not (x.is_floating_point() or x.dtype == torch.bool) and x.numel() and can_be_read([x]):
                low, high = self._ranges.get(name, (0, 0))
                self._ranges[name] = min(low, int(x.min())), max(high, int(x.max()))
        key = tuple((name, _form_of(value)) for name, value in given.items())
        is_new = key not in self.calls
        if is_new and len(self.calls) >= _MOST_DISTINCT:
            return tensors
        if is_new:
            self.calls[key] = {name: _on_meta(value) for name, value in given.items()}
        self.counts[key] += 1
        self._hear(self, key, tensors, is_new)
        return tensors

    def declaration(self) -> tuple[Op, str]:
        """The op, and its source. Raises InvalidArgument."""
        calls = list(self.calls.values())
        for name in {name for call in calls for name in call}:
            if len({isinstance(call[name], Tensor) if name in call else None for call in calls}) > 1:
                raise InvalidArgument(f"its argument {name} differs in kind from call to call")
        values = {name: [call[name] for call in calls] for name in calls[0]}
        tensors = {name: own for name, own in values.items() if isinstance(own[0], Tensor)}
        if not tensors:
            raise InvalidArgument("it is given no tensor")
        scalars = {name: _distinct(own) for name, own in values.items() if name not in tensors}
        args = {name: own for name, own in scalars.items() if all(map(_is_a_scalar, own))}
        fixed = {name: own[0] for name, own in scalars.items() if name not in args}
        for name in (name for name in fixed if len(scalars[name]) > 1):
            raise InvalidArgument(f"its argument {name} varies, and is no number or string, so it cannot be stored")
        axes, sizes = _axes(tensors)
        main = next((own for own in tensors.values() if own[0].is_floating_point()), next(iter(tensors.values())))
        inputs = {name: self._input(name, axes[name], own, main, sizes) for name, own in tensors.items()}
        options = {"args": args, "sizes": sizes, "dtypes": _dtypes(main)}
        options["backward"] = [name for name, own in tensors.items() if any(x.requires_grad for x in own)]
        options = {key: value for key, value in options.items() if value}
        parameters = ", ".join(
            [*(name for name in values if name not in fixed), *(f"{n}={v!r}" for n, v in fixed.items())]
        )
        function: Any = {}
        exec(f"def {self.name}({parameters}): ...", function)  # only identifiers and literals
        op = declared_op(self.name, function[self.name], inputs, **options)  # type: ignore[arg-type]
        lines = ["inputs={", *(f"    {name!r}: {_spelt(one)}," for name, one in inputs.items()), "},"]
        lines += (f"{key}={value!r}," for key, value in [*options.items(), ("replaces", self.target)])
        declared = "".join(f"    {line}\n" for line in lines)
        return op, f"@bakeoff.reference(\n{declared})\ndef {self.name}({parameters}):\n{self._body(list(values))}"

    def keys_of(self, op: Op, key: object) -> Named:
        call = self.calls[key]
        keys = Call(op.signature, (), {name: value for name, value in call.items() if name not in op.defaults}).keys
        is_backward = any(isinstance(x, Tensor) and x.requires_grad for x in call.values())
        return keys | ({"backward": is_backward} if op.signature.backward else {})

    def _input(self, name: str, axes: str, own: list[Tensor], main: list[Tensor], sizes: Mapping[str, Any]) -> Input:
        follows = [x.dtype for x in own] == [x.dtype for x in main] and name not in self._ranges
        options: Named = {"dtype": None if follows else _dtypes(own), "inplace": name in self._written}
        if name in self._ranges:
            low, high = self._ranges[name]
            fitting = sorted((length, axis) for axis, (length,) in sizes.items() if length > high)
            options |= {"below": fitting[0][1] if fitting else high + 1, "padding": low or None}
        return Input(axes, **options)

    def _body(self, names: list[str]) -> str:
        """It calls the original."""
        attributes = self._attributes or []
        own = (f"{name}={name}" if name in self._keywords else name for name in names if name not in attributes)
        passed, original = ", ".join(own), f"resolve_name({self.target!r})"
        if self._attributes is None:
            return f"    return {original}({passed})\n"
        module = f"SimpleNamespace({', '.join(f'{name}={name}' for name in attributes)})"
        return f"    module = {module}\n    return {original}.forward(module, {passed})\n"


def plugin_of(inferred: Sequence[Inferred], sources: Sequence[str]) -> str:
    """A module of the user's own is found from where it was recorded."""
    homes = (sys.modules.get(one.target.partition(".")[0]) for one in inferred)
    files = (Path(str(home.__file__)) for home in homes if home and vars(home).get("__file__") and not is_library(home))
    folders = dict.fromkeys(str(file.resolve().parents[file.name == "__init__.py"]) for file in files)
    text = "\n\n".join(sources)
    head = ['"""Written by `bakeoff record`. Add your variants at the end, where recording again keeps them."""\n']
    head += [*["import sys"] * bool(folders), "from pkgutil import resolve_name"]
    head += [*["from types import SimpleNamespace"] * ("SimpleNamespace" in text), "", "import bakeoff"]
    head += ["from bakeoff import Input"] * ("Input(" in text)
    head += (f"\nsys.path.append({folder!r})" for folder in folders)
    return "\n".join([*head, "", "", text, ""])


def _snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower()
    return f"{words}_" if keyword.iskeyword(words) else words


def _is_a_scalar(value: object) -> bool:
    return type(value) in _SCALARS and (not isinstance(value, float) or math.isfinite(value))


def _is_a_literal(value: object) -> bool:
    return value is None or _is_a_scalar(value) or (type(value) in (tuple, list) and all(map(_is_a_literal, value)))  # type: ignore[call-overload]


def _form_of(value: Any) -> object:
    if not isinstance(value, Tensor):
        return repr(value)
    is_graded = value.requires_grad and torch.is_grad_enabled()
    return value.shape, value.dtype, layout_of(value.shape, value.stride(), misalignment(value)), is_graded


def _on_meta(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    is_graded = value.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False):
        memory = torch.empty(value.untyped_storage().nbytes() // value.itemsize + 16, dtype=value.dtype, device="meta")
        return memory.as_strided(value.shape, value.stride(), misalignment(value)).requires_grad_(is_graded)


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def _dtypes(tensors: list[Tensor]) -> list[str]:
    return _distinct([str(x.dtype).removeprefix("torch.") for x in tensors])


def _axes(tensors: Mapping[str, list[Tensor]]) -> tuple[dict[str, str], dict[str, list[int]]]:
    """Each tensor's axes, and the length of each that never changed. Axes that were always as long share a name.

    Where the rank changes, all but the last axis are one variadic axis.
    """
    names: dict[tuple[object, ...], str] = {}
    axes, sizes = dict[str, str](), dict[str, list[int]]()
    for tensor, own in tensors.items():
        shapes: list[tuple[Any, ...]] = [tuple(x.shape) for x in own]
        if len(set(map(len, shapes))) > 1:
            shapes = [(shape[:-1], shape[-1]) if all(shapes) else (shape,) for shape in shapes]
        words = []
        for at, lengths in enumerate(zip(*shapes, strict=True)):
            is_variadic, is_fixed = isinstance(lengths[0], tuple), len(set(lengths)) == 1
            if is_fixed and lengths[0] == 1:
                words.append("1")
                continue
            name = names.setdefault(lengths, f"{tensor.strip('_')}_{at}")
            words.append("*" * is_variadic + name)
            sizes |= {name: [lengths[0]]} if is_fixed else {}
        axes[tensor] = " ".join(words)
    return axes, sizes


def _spelt(one: Input) -> str:
    options = {key: getattr(one, key) for key in ("dtype", "below", "padding", "inplace") if getattr(one, key)}
    return f"Input({one.axes!r}{''.join(f', {k}={v!r}' for k, v in options.items())})" if options else repr(one.axes)
