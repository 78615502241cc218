"""`compare`: some functions on some tensors, with no declaration."""

import contextlib
import inspect
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from bakeoff.harness.api.options import require_positive
from bakeoff.harness.api.session import Session, pool_of, session, unregistered
from bakeoff.harness.common import DType, InvalidArgument, located, unknown
from bakeoff.harness.common.internals import set_grad_enabled
from bakeoff.harness.ops import BASELINE, Case, Op, Variant
from bakeoff.harness.ops.concessions import Concessions
from bakeoff.harness.ops.declaration import Input, declared_op
from bakeoff.harness.ops.layouts import layout_of, overlaps, span
from bakeoff.harness.ops.rules.facts import misalignment
from bakeoff.harness.report.show.progress import progress_for
from bakeoff.harness.report.show.results import Results
from bakeoff.harness.runs.frame import load
from bakeoff.harness.runs.sweep import open_sweep
from bakeoff.harness.workers import DEFAULT_TIMEOUT, WorkerLost
from bakeoff.harness.workers.protocol import FindWritten

_OP = "compare"
_OPTIONS: dict[str, Any] = {
    "device": None,
    "threads": None,
    "verbose": False,
    "progress": False,
    "timer": None,
    "timeout": DEFAULT_TIMEOUT,
    "precision": {},
    "overwrites": {},
}


def compare(functions: Mapping[str, Callable[..., Any]], /, *tensors: Any, **args: Any) -> pd.DataFrame:
    """Check and time functions on the same arguments. The first is the reference, which the others must agree with.

        bakeoff.compare({"torch": lambda x: x.softmax(-1), "mine": my_softmax}, torch.randn(512, 4096))

    They run in a worker, on copies of the tensors with the same strides. One that fails is a row, not an exception.
    Other arguments are passed on, except these options, unless the reference has a parameter of that name:

    device:    by default the tensors' own
    precision: by name, "tf32" or a dtype for a function that computes at less than the tensors' precision
    overwrites: by name, the arguments that a function may destroy, as the reference's parameters are called
    timer, timeout, threads, verbose and progress are as for `sweep`.
    """
    if not isinstance(functions, Mapping) or not functions or not all(map(callable, functions.values())):
        raise InvalidArgument('compare needs functions by name, as in compare({"torch": f, "mine": g}, x)')
    first, reference = next(iter(functions.items()))
    own = _parameters(reference)
    options: dict[str, Any] = {
        key: args.pop(key, value) if key not in own else value for key, value in _OPTIONS.items()
    }
    require_positive(timeout=options["timeout"])
    for option in ("precision", "overwrites"):
        for name in options[option].keys() - functions.keys():
            raise unknown(f"function in {option}", name, functions)
    call = _Call.of(tensors, args, own)
    devices = {str(x.device) for x in call.tensors.values()}
    if len(devices) > 1 and options["device"] is None:
        raise InvalidArgument(f"the tensors must be on one device, not on {' and '.join(sorted(devices))}")
    device = str(options["device"] or devices.pop())

    # Speed-ups are against the variant with the baseline's name, so the reference takes that while it is measured.
    inside = {name: BASELINE if name == first else f"{name} " if name == BASELINE else name for name in functions}
    asked = {n: Concessions.parse(options["precision"].get(n), options["overwrites"].get(n, ())) for n in functions}
    variants = [
        unregistered(_OP, inside[name], call.bound(function, device), **vars(asked[name]))
        for name, function in functions.items()
    ]
    pool = pool_of({"device": device, "threads": options["threads"], "verbose": options["verbose"]})
    with session(pool) as at, tempfile.TemporaryDirectory() as folder:
        case, out = _carried_case(at, call, variants, options["timeout"]), Path(folder, "run.db")
        how = {"timer": options["timer"], "timeout": options["timeout"]}
        with (
            progress_for(options["progress"]) as bar,
            open_sweep(at.workers, [_OP], out, names=(), progress=bar, **how) as run,
        ):
            run.measure([case])
        frame = load(out)

    outside = {name: own for own, name in inside.items()}
    frame["variant"], frame["values"] = frame["variant"].map(outside), "given"
    frame.attrs |= {"baseline": first, "variants": {_OP: sorted(functions)}}
    return Results.of(
        frame.sort_values("variant", key=lambda names: names.map(list(functions).index), ignore_index=True)
    )


def _parameters(function: Callable[..., Any]) -> list[str]:
    try:
        found = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function).parameters
    except (TypeError, ValueError):
        return []
    return [name for name, one in found.items() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


@dataclass(frozen=True)
class _Slot:
    """Where a tensor goes among the arguments. A tensor whose elements overlap is passed as a view of its memory."""

    number: int
    view: tuple[Any, Any] | None


@dataclass(frozen=True)
class _Call:
    tensors: dict[str, Tensor]
    positional: tuple[Any, ...]
    keywords: dict[str, Any]

    @classmethod
    def of(cls, positional: tuple[Any, ...], keywords: Mapping[str, Any], parameters: list[str]) -> "_Call":
        tensors: dict[str, Tensor] = {}

        def slotted(name: str, value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(slotted(f"{name}_{at}", item) for at, item in enumerate(value))
            if not isinstance(value, Tensor):
                return value
            if value.layout != torch.strided or value.is_nested or value.is_meta:
                raise InvalidArgument(f"{name} must be a dense tensor with data")
            x, view = value.detach().resolve_neg(), None
            if x.numel() and overlaps(x.shape, x.stride()):
                x, view = x.as_strided([span(x.shape, x.stride())], [1]), (tuple(x.shape), x.stride())
            tensors[name if name.isascii() and name[0].isalpha() and name not in tensors else f"x{len(tensors)}"] = x
            return _Slot(len(tensors) - 1, view)

        names = [*parameters, *(f"x{at}" for at in range(len(parameters), len(positional)))]
        call = cls(
            tensors,
            tuple(slotted(name, value) for name, value in zip(names, positional, strict=False)),
            {name: slotted(name, value) for name, value in keywords.items()},
        )
        if not tensors:
            raise InvalidArgument("compare needs at least one tensor to call the functions on")
        return call

    def bound(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        """The function with its other arguments filled in, so that it takes only the tensors."""
        if isinstance(function, torch.nn.Module) and any(
            p.device.type != torch.device(device).type for p in function.parameters()
        ):
            raise InvalidArgument(f"{type(function).__name__} has weights on another device than {device}")
        is_plain = not self.keywords and all(isinstance(one, _Slot) and one.view is None for one in self.positional)
        return _Bound(function, None if is_plain else (self.positional, self.keywords))


@dataclass(frozen=True)
class _Bound:
    """A function with its other arguments filled in.

    It records no autograd graph for a module's weights, since only the forward pass is compared.
    """

    function: Callable[..., Any]
    template: tuple[tuple[Any, ...], dict[str, Any]] | None

    def __call__(self, *tensors: Tensor) -> Any:
        was_enabled = torch.is_grad_enabled()
        set_grad_enabled(False)
        try:
            if self.template is None:
                return self.function(*tensors)
            positional, keywords = self.template
            return self.function(*_filled(positional, tensors), **{k: _filled(v, tensors) for k, v in keywords.items()})
        finally:
            set_grad_enabled(was_enabled)


def _filled(value: Any, tensors: tuple[Tensor, ...]) -> Any:
    if type(value) is _Slot:
        return tensors[value.number] if value.view is None else tensors[value.number].as_strided(*value.view)
    return type(value)([_filled(item, tensors) for item in value]) if type(value) in (list, tuple) else value


def _carried_case(at: Session, call: _Call, variants: list[Variant], timeout: float) -> Case:
    """The worker is asked which tensors the reference writes to, so that it never runs in this process."""
    layouts = {name: layout_of(x.shape, x.stride(), misalignment(x)) for name, x in call.tensors.items()}

    def carry(written: list[str]) -> Case:
        op = _op_of(call, variants[0].function, written)
        at.send(variants, {_OP: op})
        return op.signature.case({"layout": layouts})

    case = carry([])
    with contextlib.suppress(WorkerLost):  # the sweep will meet the same failure, and report it in its rows
        if written := at.workers[0].request(FindWritten(case), timeout):
            return carry(written)
    return case


def _op_of(call: _Call, reference: Callable[..., Any], written: list[str]) -> Op:
    dtypes = {}
    for name, x in call.tensors.items():
        with located(name):
            dtypes[name] = DType.parse(x.dtype)
    main = next((dtype for dtype in dtypes.values() if dtype.is_floating_point), next(iter(dtypes.values())))
    inputs = {
        name: Input(
            " ".join(map(str, x.shape)),
            dtype=None if dtypes[name] == main else dtypes[name],
            inplace=name in written,
            make=_Given(x.to("cpu", copy=True)),
        )
        for name, x in call.tensors.items()
    }
    return declared_op(_OP, reference, inputs, dtypes=[main])


@dataclass(frozen=True)
class _Given:
    tensor: Tensor

    def __call__(self) -> Tensor:
        return self.tensor.clone()
