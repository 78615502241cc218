"""The description from which any process rebuilds the same tensors."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from bakeoff.harness.common import DType
from bakeoff.harness.ops import settings
from bakeoff.harness.ops.axes import Dim, Values, default_axes, dim_of, products, shape_of
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.layouts import Placement, is_sparse, place

ArgValue = int | bool | str | float

# The keys that every case has.
FIELDS = ("op", "dtype", "layout", "values", "seed", "calls")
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
    def span(self) -> int:
        """The elements of memory that building it touches."""
        return self.elements if is_sparse(self.shape, self.strides) else max(self.elements, self.placement.length)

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
    """One call of an op. Its sizes and arguments are attributes: `case.k`. `case.inputs["x"]` describes a tensor.

    An op with a dim also has `shape`, `dim`, and `rows`, the product of the other sizes in that shape.
    """

    op: str
    # The op's own keys, as a spec has them.
    args: tuple[tuple[str, ArgValue | tuple[int, ...]], ...] = ()
    dtype: DType = DType.FLOAT32
    layout: str = "contiguous"
    values: str = "normal"
    seed: int = 0
    # How often a program makes this call. It weights a fit, and is no part of the case's identity.
    calls: int = dataclasses.field(default=1, compare=False)
    # Each input's name and form: its axes, and its dtype if it has its own ("m d:int64").
    _forms: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)

    def __getattr__(self, name: str) -> Any:
        if name in self._named:
            return self._named[name]
        if name == "inputs":
            return inputs_of(self)
        raise AttributeError(f"this case has no {name!r}; it has {', '.join(self._named)}")

    @property
    def _axes(self) -> dict[str, tuple[str, ...]]:
        return _read_forms(self._forms)[0]

    @property
    def _dim(self) -> Dim | None:
        return _read_forms(self._forms)[1]

    @cached_property
    def _named(self) -> Values:
        keys: Values = dict(self.args)
        if dim := self._dim:
            keys |= dim.sizes(keys["shape"], keys["dim"])
            keys["rows"] = math.prod(keys[dim.outer] + keys[dim.inner])
        return keys

    @cached_property
    def _operands(self) -> tuple[Operand, ...]:
        operands = []
        for name, form in self._forms:
            own = form.partition(":")[2]
            dtype = DType(self._named.get(f"{name}_dtype", own)) if own else self.dtype
            layout, values = setting_of(self, "layout", name), setting_of(self, "values", name) or Case.values
            operands.append(Operand(name, shape_of(self._axes[name], self._named), dtype, layout, values))
        return tuple(operands)

    @property
    def elements(self) -> int:
        """The number of elements in all inputs."""
        return sum(x.elements for x in self._operands)

    @property
    def placement(self) -> Placement:
        """Where the first input's elements lie in memory."""
        return self._operands[0].placement

    @property
    def strides(self) -> tuple[int, ...]:
        return self.placement.strides

    @property
    def input_bytes(self) -> int:
        """The size of the inputs' distinct elements: an expanded axis counts once."""
        return sum(x.bytes for x in self._operands)

    def resized(self, n: int) -> tuple[int, ...]:
        """The shape, with `n` as the length of `dim`."""
        return (*self.shape[: self.dim], n, *self.shape[self.dim + 1 :])

    def replace(self, **changes: Any) -> Case:
        """A copy with some keys changed."""
        args = tuple((name, changes.pop(name, value)) for name, value in self.args)
        return dataclasses.replace(self, args=args, **changes)

    def to_data(self) -> dict[str, Any]:
        """Plain data, with the keys of a spec's case. The inputs are left out if they are the default."""
        own = {name: list(value) if type(value) is tuple else value for name, value in self.args}
        common = {"dtype": str(self.dtype), "layout": self.layout, "values": self.values, "seed": self.seed}
        inputs = dict(self._forms)
        return {"op": self.op, **own, **common} | ({} if inputs == {"x": default_axes(own)} else {"inputs": inputs})

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Case:
        """The reverse of `to_data`. Users' input goes through `Signature.case`, which validates."""
        own = {name: value for name, value in data.items() if name not in FIELDS}
        inputs = own.pop("inputs") if isinstance(own.get("inputs"), dict) else {"x": default_axes(own)}
        args = tuple((name, tuple(value) if type(value) is list else value) for name, value in own.items())
        common = DType(data["dtype"]), data["layout"], data["values"], data["seed"]
        return cls(data["op"], args, *common, _forms=tuple(inputs.items()))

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
        said = (arg for arg in self.args if arg != ("backward", False))
        args = (f"{name}={_text(value)}".removeprefix("shape=") for name, value in said)
        unusual = (word for word in (self.layout, self.values) if word not in (Case.layout, Case.values))
        return " ".join([self.op, *args, self.dtype, *unusual])


@lru_cache(maxsize=256)
def _read_forms(forms: tuple[tuple[str, str], ...]) -> tuple[dict[str, tuple[str, ...]], Dim | None]:
    axes = {name: tuple(form.partition(":")[0].split()) for name, form in forms}
    return axes, dim_of(tuple(axes.items()))


@lru_cache(maxsize=2**15)
def case_of(key: str) -> Case:
    """The case with this key, as in a cell of a run's `case` column."""
    return Case.from_data(json.loads(key))


def inputs_of(case: Case) -> dict[str, Operand]:
    return {operand.name: operand for operand in case._operands}


def values_of(case: Case) -> Values:
    """Every size and argument, and the dtype. A variadic axis is a tuple."""
    return case._named | {"dtype": str(case.dtype)}


def sizes_of(case: Case) -> dict[str, int]:
    """The sizes that give the inputs their shapes, with `rows` for the axes around a dim."""
    used = {name for axes in case._axes.values() for axis in axes for name in expression(axis.lstrip("*")).names}
    sizes = {name: size for name, size in products(dict(case.args)).items() if name in used}
    return {"rows": case.rows, case._dim.length: case._named[case._dim.length], **sizes} if case._dim else sizes


def setting_of(case: Case, key: str, tensor: str) -> str:
    """One tensor's "layout" or "values". Default values are ""."""
    word = settings.split(getattr(case, key), case._forms[0][0]).get(tensor, settings.DEFAULTS[key])
    return "" if word == settings.DEFAULTS["values"] else word


def with_setting(case: Case, key: str, tensor: str, word: str) -> Case:
    names = list(dict.fromkeys([*dict(case._forms), GRAD]))
    words = {**settings.split(getattr(case, key), names[0]), tensor: word}
    return case.replace(**{key: settings.join(key, words, names)})


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "()"


def _text(value: object) -> str:
    return shape_text(value) if type(value) is tuple else str(value).lower() if type(value) is bool else str(value)
