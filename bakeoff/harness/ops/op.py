"""An op: how its variants are called, and what a right answer is."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from bakeoff.harness.common.hashing.project_modules import is_interactive, is_library
from bakeoff.harness.common.hashing.source_hash import home_of, source_hash
from bakeoff.harness.ops.case import Case
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.signature import Signature

if TYPE_CHECKING:
    import torch

Arguments = Callable[[Case, "torch.Tensor", "torch.Generator"], tuple[Any, ...]]
# Called with a variant's outputs. Raises an AssertionError if they are wrong.
Check = Callable[..., None]
# Called with the case and a variant's arguments. What it works out is shared by every check on that input.
Oracle = Callable[..., Check]


class Output(NamedTuple):
    """One tensor that a variant must return.

    Output("sums", case.shape, case.dtype.torch)
    """

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


class Accuracy(NamedTuple):
    """What the oracle can say about a result that passed."""

    error_ulps: float | None = None  # the error, in units of the dtype's rounding
    unjudged: float = 0.0  # the share of the elements that could not be judged
    inconclusive: bool = False
    note: str = ""
    caveat: str = ""  # the part of the note that makes a pass weaker than usual


class _Code:
    """An op's own code, on which every verdict rests."""

    @property
    def functions(self) -> list[Any]:
        raise NotImplementedError

    @property
    def homes(self) -> set[ModuleType]:
        """The modules of a user's project that hold its functions."""
        homes = filter(None, map(home_of, self.functions))
        return {home for home in homes if not is_library(home) and home.__name__.partition(".")[0] != "bakeoff"}

    @cached_property
    def source_hash(self) -> str:
        """It is empty for a built-in op."""
        if any(map(is_interactive, self.functions)):  # no file has all that it depends on
            from bakeoff.harness.common.hashing.pickling import fingerprint

            return fingerprint(self.functions)
        return source_hash(None, (), salt="", params=self.homes) if self.homes else ""


@dataclass(frozen=True)
class Op(_Code):
    signature: Signature
    arguments: Arguments
    outputs: Callable[[Case], Sequence[Output]]
    oracle: Oracle
    reads: Callable[[Case], int]
    deterministic: bool

    @property
    def functions(self) -> list[Any]:
        return [self.arguments, self.outputs, self.oracle, self.reads]

    def bytes_read(self, case: Case) -> int:
        """What no implementation can avoid reading."""
        return self.reads(self.signature.with_defaults(case)) if self.bytes_written(case) else 0

    def bytes_written(self, case: Case) -> int:
        return sum(math.prod(output.shape) * output.dtype.itemsize for output in self.outputs(case))


@dataclass(frozen=True)
class ReferenceOp(_Code):
    """An op whose outputs and oracle come from running `function`."""

    signature: NamedSignature
    function: Callable[..., Any]
    by_keyword: frozenset[str]
    defaults: Mapping[str, Any]  # of the parameters that the declaration leaves out
    makers: Mapping[str, Callable[..., Any]]
    oracle: Oracle | None
    deterministic: bool = False

    @property
    def functions(self) -> list[Any]:
        return [self.function, self.oracle, *self.makers.values()]

    def bind(self, case: Case, tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments of a call."""
        values = {**self.defaults, **dict(case.args), **tensors}
        positional = tuple(values[name] for name in self.signature.parameters if name not in self.by_keyword)
        return positional, {name: values[name] for name in self.by_keyword}

    def written_parameters(self) -> list[int | str]:
        """The position, or else the keyword, of each in-place tensor."""
        positional = [name for name in self.signature.parameters if name not in self.by_keyword]
        written = (spec.name for spec in self.signature.inputs if spec.inplace)
        return [positional.index(name) if name in positional else name for name in written]
