"""Where a program's time in torch's operators goes, by module class and by operator, and what it could gain there."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from bakeoff.harness.common import DType
from bakeoff.harness.common.internals import DispatchMode, is_higher_order, parameters_of, tree_leaves
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.ops import shape_text
from bakeoff.harness.ops.reference.cost import changes_only_metadata
from bakeoff.harness.ops.reference.flops import count_flops

# These read no more of their first argument than they write.
_GATHERS = ("embedding", "gather", "index", "index_select", "take")
_SHOWN_SHAPES = 3  # of a call's tensors


@dataclass(frozen=True)
class _Work:
    """What a call cannot do without."""

    bytes: int
    flops: int
    dtype: torch.dtype
    device: torch.device


@dataclass
class _Row:
    seconds: float = 0
    works: Counter[_Work] = field(default_factory=Counter)
    shapes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # the seconds of each

    def add(self, seconds: float, work: _Work, inputs: Sequence[Tensor]) -> None:
        self.seconds += seconds
        self.works[work] += 1
        shapes = ", ".join(shape_text(x.shape) for x in inputs[:_SHOWN_SHAPES])
        self.shapes[f"{shapes} {str(work.dtype).removeprefix('torch.')}".strip()] += seconds


@dataclass
class _OpenModule:
    module: nn.Module
    seconds: float
    bytes: int
    flops: int


class Profiler(DispatchMode):
    """Each operator is waited for, so its time has the host's share and the device's."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._operators, self._modules = defaultdict[str, _Row](_Row), defaultdict[str, _Row](_Row)
        self._open: list[_OpenModule] = []
        self._seconds, self._bytes, self._flops = 0.0, 0, 0  # of all operators so far

    def start(self) -> None:
        register_module_forward_pre_hook(self._enter_module)
        register_module_forward_hook(self._leave_module, with_kwargs=True, always_call=True)
        self._start = time.perf_counter()
        self.__enter__()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_higher_order(operator) or changes_only_metadata(operator):
            return operator(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        _wait_for(inputs)
        start = time.perf_counter()
        result = operator(*args, **kwargs)
        seconds = time.perf_counter() - start
        outputs, start = _tensors(result), time.perf_counter()
        _wait_for([*outputs, *inputs])
        seconds += time.perf_counter() - start
        if tensors := [*inputs, *outputs]:
            name = operator.overloadpacket.__name__
            given = dict(zip((one.name for one in parameters_of(operator)), args, strict=False)) | kwargs
            moved = _bytes_of([*outputs, *tensors[1:]] if name in _GATHERS else tensors)
            work = _work(moved, count_flops(operator, args, kwargs, given, result, 1), tensors)
            self._operators[name].add(seconds, work, inputs or outputs)
            self._seconds, self._bytes, self._flops = (
                self._seconds + seconds,
                self._bytes + moved,
                self._flops + work.flops,
            )
        return result

    def _enter_module(self, module: nn.Module, _: object) -> None:
        self._open.append(_OpenModule(module, self._seconds, self._bytes, self._flops))

    def _leave_module(self, module: nn.Module, args: object, *rest: object) -> None:
        """One kernel for the whole module would move only its inputs, its weights and its outputs."""
        if not self._open or self._open[-1].module is not module:
            return
        entered, inputs, outputs = self._open.pop(), _tensors((args, rest[:-1])), _tensors(rest[-1])
        if (inputs or outputs) and not any(type(outer.module) is type(module) for outer in self._open):
            moved = min(_bytes_of([*inputs, *outputs, *module.parameters()]), self._bytes - entered.bytes)
            work = _work(moved, self._flops - entered.flops, [*outputs, *inputs])
            name = f"{type(module).__module__}.{type(module).__name__}"
            self._modules[name].add(self._seconds - entered.seconds, work, inputs)

    def finish(self) -> dict[str, Any]:
        """A row's `gain` is how much faster the operators would be together, were that row at its floor."""
        elapsed = time.perf_counter() - self._start
        self.__exit__(None, None, None)
        places = {work.device for row in self._operators.values() for work in row.works}
        devices = {place: Device(str(place)) for place in places}
        floors = {place: Floor.measure(device) for place, device in devices.items()}

        def least_seconds(work: _Work) -> float:
            if work.device not in floors or not work.bytes:
                return 0
            dtype = DType.parse(work.dtype) if str(work.dtype).removeprefix("torch.") in list(DType) else DType.FLOAT32
            return floors[work.device].least_us(work.bytes, work.flops, dtype, None, devices[work.device]) / 1e6

        def described(name: str, row: _Row) -> dict[str, Any]:
            least = sum(count * least_seconds(work) for work, count in row.works.items())
            rest = self._seconds - max(row.seconds - least, 0)
            figures = {
                "seconds": row.seconds,
                "floor_seconds": least,
                "gain": self._seconds / rest if rest > 0 else None,
            }
            shapes = sorted(row.shapes, key=row.shapes.__getitem__, reverse=True)
            return {"name": name, "calls": row.works.total(), **figures, "shapes": shapes}

        tables = {"modules": self._modules, "operators": self._operators}
        rows = {what: [described(*one) for one in own.items()] for what, own in tables.items()}
        ranked = {what: sorted(own, key=lambda row: -row["seconds"]) for what, own in rows.items()}
        return {"elapsed_seconds": elapsed, "seconds": self._seconds, **ranked}


def _tensors(value: object) -> list[Tensor]:
    leaves = (x for x in tree_leaves(value) if isinstance(x, Tensor))
    return [x for x in leaves if x.layout == torch.strided and not (x.is_meta or x.is_nested)]


def _wait_for(tensors: Iterable[Tensor]) -> None:
    device = next((x.device for x in tensors if not x.is_cpu), None)
    if device and not (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        torch.accelerator.synchronize(device)


def _bytes_of(tensors: Iterable[Tensor]) -> int:
    """An expanded axis counts once."""
    lengths = (([n for n, step in zip(x.shape, x.stride(), strict=True) if step], x.itemsize) for x in tensors)
    return sum(torch.Size(own).numel() * itemsize for own, itemsize in lengths)


def _work(moved: int, flops: int, tensors: Sequence[Tensor]) -> _Work:
    main = next((x for x in tensors if x.is_floating_point()), tensors[0])
    return _Work(moved, flops, main.dtype, next((x.device for x in tensors if not x.is_cpu), main.device))
