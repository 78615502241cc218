"""The description from which any process rebuilds the same tensors."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bakeoff.harness.core.dtypes import DType
from bakeoff.harness.core.layouts import Placement, place

ArgValue = int | bool | str

# inputs/patterns.py draws them. Plainer ones come first, because the fuzzer shrinks toward the front.
PATTERNS = (
    "normal",
    "uniform",
    "negative",
    "ties",
    "equal",
    "ones",
    "integers",
    "ascending",
    "descending",
    "sawtooth",
    "late",
    "narrow",
    "adjacent",
    "zeros",
    "tiny",
    "extremes",
    "masked",
    "infinite",
    "nan",
    "special",
    "bits",
)


@dataclass(frozen=True)
class Case:
    """One call of an op. The op's own arguments are attributes too: `case.k`."""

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

    def __getattr__(self, name: str) -> Any:
        for key, value in self.args:
            if key == name:
                return value
        raise AttributeError(f"this case has no {name!r}; its op's arguments are {list(dict(self.args))}")

    @property
    def n(self) -> int:
        """The length of `dim`."""
        return self.shape[self.dim]

    @property
    def rows(self) -> int:
        """The product of the other dimensions."""
        return math.prod(self.shape[: self.dim]) * math.prod(self.shape[self.dim + 1 :])

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def placement(self) -> Placement:
        return place(self.layout, self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.placement.strides

    @property
    def input_bytes(self) -> int:
        """The size of the input's distinct elements: an expanded axis counts once."""
        sizes = (size if step else min(size, 1) for size, step in zip(self.shape, self.strides, strict=True))
        return min(math.prod(sizes), self.placement.length) * self.dtype.itemsize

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
            "shape": list(self.shape),
            "dim": self.dim,
            **dict(self.args),
            "dtype": str(self.dtype),
            "layout": self.layout,
            "values": self.values,
            "seed": self.seed,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Case:
        """The reverse of `to_data`. Users' input goes through `Signature.case`, which validates."""
        args = tuple((name, value) for name, value in data.items() if name not in FIELDS)
        shape, dtype = tuple(data["shape"]), DType(data["dtype"])
        return cls(data["op"], shape, data["dim"], args, dtype, data["layout"], data["values"], data["seed"])

    @property
    def key(self) -> str:
        """The case's identity in a run file."""
        return json.dumps(self.to_data(), separators=(",", ":"))

    def to_toml(self) -> str:
        """A section of a spec."""
        return "[[case]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.to_data().items())

    def __str__(self) -> str:
        args = (f"{name}={str(value).lower()}" for name, value in self.args)
        unusual = (word for word in (self.layout, self.values) if word not in (Case.layout, Case.values))
        return " ".join([self.op, shape_text(self.shape), f"dim={self.dim}", *args, self.dtype, *unusual])


FIELDS = tuple(field.name for field in dataclasses.fields(Case) if field.name != "args")


def shape_text(shape: tuple[int, ...] | list[int]) -> str:
    return "x".join(map(str, shape))
