"""The description from which any process rebuilds the same tensors."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bakeoff.harness.common import DType
from bakeoff.harness.ops import settings
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.layouts import Placement, place

ArgValue = int | bool | str | float

FIELDS = ("op", "shape", "dim", "dtype", "layout", "values", "seed", "calls")
# Stands for the gradients that arrive at the outputs, in a case's `layout` and `values`.
GRAD = "grad"


@dataclass(frozen=True)
class Operand:
    """One input tensor of a case."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    layout: str
    values: str

    @property
    def placement(self) -> Placement:
        return place(self.layout, self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.placement.strides

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """The size of its distinct elements: an expanded axis counts once."""
        sizes = (size if step else min(size, 1) for size, step in zip(self.shape, self.strides, strict=True))
        return min(math.prod(sizes), self.placement.length) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Contiguous as torch defines it: the stride of an axis of size 1 does not matter."""
        axes = zip(self.shape, self.strides, place("contiguous", self.shape).strides, strict=True)
        return not self.elements or all(size == 1 or stride == dense for size, stride, dense in axes)


@dataclass(frozen=True)
class Case:
    """One call of an op. The op's own arguments are attributes too: `case.k`.

    So are the sizes of an op from a reference. Its cases have no `shape`: `case.inputs["x"].shape` has each tensor's.
    """

    op: str
    shape: tuple[int, ...]
    dim: int
    args: tuple[tuple[str, ArgValue], ...] = ()
    dtype: DType = DType.FLOAT32
    layout: str = "contiguous"
    values: str = "normal"
    seed: int = 0
    # How often a program makes this call. It weights a fit, and is no part of the case's identity.
    calls: int = dataclasses.field(default=1, compare=False)
    # For an op with named sizes, each input's name and form: its axes, and its dtype if it has its own ("m d:int64").
    _forms: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self._forms:
            object.__setattr__(self, "dim", dict(self.args).get("dim", 0))

    def __getattr__(self, name: str) -> Any:
        for key, value in self.args:
            if key == name:
                return value
        if name == "inputs":
            return inputs_of(self)
        raise AttributeError(f"this case has no {name!r}; its op's arguments are {list(dict(self.args))}")

    @property
    def is_named(self) -> bool:
        """Whether its op has named sizes, and not one tensor with a `dim`."""
        return bool(self._forms)

    @property
    def n(self) -> int:
        """The length of `dim`."""
        return self.__getattr__("n") if self._forms else self.shape[self.dim]

    @property
    def rows(self) -> int:
        """The product of the other dimensions."""
        if self._forms:
            return self.__getattr__("rows")
        return math.prod(self.shape[: self.dim]) * math.prod(self.shape[self.dim + 1 :])

    @property
    def elements(self) -> int:
        """The number of elements in all inputs."""
        return sum(x.elements for x in _operands(self)) if self._forms else math.prod(self.shape)

    @property
    def placement(self) -> Placement:
        """Where the first input's elements lie in memory."""
        return _operands(self)[0].placement if self._forms else place(self.layout, self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.placement.strides

    @property
    def input_bytes(self) -> int:
        """The size of the inputs' distinct elements: an expanded axis counts once."""
        return sum(x.bytes for x in _operands(self))

    def resized(self, n: int) -> tuple[int, ...]:
        """The shape, with `n` as the length of `dim`."""
        return (*self.shape[: self.dim], n, *self.shape[self.dim + 1 :])

    def replace(self, **changes: Any) -> Case:
        """A copy with some fields or op arguments changed."""
        args = tuple((name, changes.pop(name, value)) for name, value in self.args)
        return dataclasses.replace(self, args=args, **changes)

    def to_data(self) -> dict[str, Any]:
        """Plain data, with the keys of a spec's case."""
        return {
            "op": self.op,
            **({} if self._forms else {"shape": list(self.shape), "dim": self.dim}),
            **dict(self.args),
            "dtype": str(self.dtype),
            "layout": self.layout,
            "values": self.values,
            "seed": self.seed,
            **({"inputs": dict(self._forms)} if self._forms else {}),
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Case:
        """The reverse of `to_data`. Users' input goes through `Signature.case`, which validates."""
        common = DType(data["dtype"]), data["layout"], data["values"], data["seed"]
        if "shape" in data:
            args = tuple((name, value) for name, value in data.items() if name not in FIELDS)
            return cls(data["op"], tuple(data["shape"]), data["dim"], args, *common)
        own = (name for name in data if name == "dim" or name not in (*FIELDS, "inputs"))
        args = tuple((name, data[name]) for name in own)
        return cls(data["op"], (), 0, args, *common, _forms=tuple(data["inputs"].items()))

    @property
    def key(self) -> str:
        """The case's identity in a run file."""
        return json.dumps(self.to_data(), separators=(",", ":"))

    def to_toml(self) -> str:
        """A section of a spec."""
        keys = {key: value for key, value in self.to_data().items() if not isinstance(value, dict)}
        return "[[case]]\n" + "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items()
        )

    def __str__(self) -> str:
        said = (arg for arg in self.args if not (self._forms and arg == ("backward", False)))
        args = (f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in said)
        unusual = (word for word in (self.layout, self.values) if word not in (Case.layout, Case.values))
        shape = () if self._forms else (shape_text(self.shape), f"dim={self.dim}")
        return " ".join([self.op, *shape, *args, self.dtype, *unusual])


def inputs_of(case: Case) -> dict[str, Operand]:
    return {operand.name: operand for operand in _operands(case)}


def sizes_of(case: Case) -> dict[str, int]:
    """The sizes that give the inputs their shapes."""
    if not case.is_named:
        return {"rows": case.rows, "n": case.n}
    used = {name for _, form in case._forms for axis in _axes(form) for name in expression(axis).names}
    return {name: int(value) for name, value in case.args if name in used}


def setting_of(case: Case, key: str, tensor: str) -> str:
    """One tensor's "layout" or "values". Default values are ""."""
    word = settings.split(getattr(case, key), _tensor_names(case)[0]).get(tensor, settings.DEFAULTS[key])
    return "" if word == settings.DEFAULTS["values"] else word


def with_setting(case: Case, key: str, tensor: str, word: str) -> Case:
    names = _tensor_names(case)
    return case.replace(
        **{key: settings.join(key, {**settings.split(getattr(case, key), names[0]), tensor: word}, names)}
    )


def _tensor_names(case: Case) -> list[str]:
    return list(dict.fromkeys([*dict(case._forms), GRAD])) if case.is_named else ["x"]


def _axes(form: str) -> list[str]:
    return form.partition(":")[0].split()


@lru_cache(maxsize=1024)
def _operands(case: Case) -> tuple[Operand, ...]:
    if not case.is_named:
        return (Operand("x", case.shape, case.dtype, case.layout, case.values),)
    keys, operands = dict(case.args), []
    for name, form in case._forms:
        shape = tuple(int(expression(axis).evaluate(keys)) for axis in _axes(form))
        dtype = DType(str(keys.get(f"{name}_dtype") or form.partition(":")[2] or case.dtype))
        values = setting_of(case, "values", name) or Case.values
        operands.append(Operand(name, shape, dtype, setting_of(case, "layout", name), values))
    return tuple(operands)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
