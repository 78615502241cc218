"""An op: how its variants are called, and what a right answer is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from bakeoff.harness.common.hashing.project_modules import is_interactive, is_library
from bakeoff.harness.common.hashing.source_hash import home_of, source_hash
from bakeoff.harness.ops.case import Case, values_of
from bakeoff.harness.ops.signature import Signature
from bakeoff.harness.ops.variants import is_built_in

if TYPE_CHECKING:
    import torch

Builder = Callable[[Case, "torch.Tensor", "torch.Generator"], tuple[Any, ...]]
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
    unjudged: float | None = None  # the share of the elements that could not be judged
    inconclusive: bool = False
    note: str = ""
    caveat: str = ""  # the part of the note that makes a pass weaker than usual


@dataclass(frozen=True)
class Op:
    """Whatever of `outputs`, `oracle` and `reads` is not declared follows from running the reference, `function`."""

    signature: Signature
    function: Callable[..., Any] | None = None
    by_keyword: frozenset[str] = frozenset()
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the parameters that the declaration leaves out
    makers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    arguments: Builder | None = None  # builds a call from the first input, in place of `signature.call`
    outputs: Callable[[Case], Sequence[Output]] | None = None
    oracle: Oracle | None = None
    reads: Callable[[Case], int] | None = None
    deterministic: bool = False
    replaces: tuple[str, ...] = ()  # the dotted names of the functions and module classes that it stands for

    @property
    def functions(self) -> list[Any]:
        """Its own code, on which every verdict rests."""
        declared = self.function, self.arguments, self.outputs, self.oracle, self.reads
        return [function for function in (*declared, *self.makers.values()) if function is not None]

    @property
    def is_built_in(self) -> bool:
        return is_built_in(self.function or self.oracle)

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

    def bind(self, case: Case, tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments of a call."""
        values = {**self.defaults, **values_of(case), **tensors}
        call = {name: values[key] for name, key in self.signature.call}
        keywords = {name: call.pop(name) for name in self.by_keyword}
        return tuple(call.values()), keywords

    def written_parameters(self) -> list[int | str]:
        """The position, or else the keyword, of each in-place tensor."""
        positional = [name for name, _ in self.signature.call if name not in self.by_keyword]
        written = (spec.name for spec in self.signature.inputs if spec.inplace)
        return [positional.index(name) if name in positional else name for name in written]
