"""One implementation of an op."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from bakeoff.harness.common import DType
from bakeoff.harness.common.hashing.project_modules import is_interactive
from bakeoff.harness.common.hashing.source_hash import content_hash, earlier_hashes, source_hash
from bakeoff.harness.ops.case import Case
from bakeoff.harness.ops.concessions import Concessions
from bakeoff.harness.ops.params import label

# The package of the built-in ops and variants. It is loaded by name, as any plugin is.
BUILT_IN = "bakeoff.variants"


def is_built_in(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(f"{BUILT_IN}.")


@dataclass(frozen=True)
class KnownFault:
    """A recorded way in which a variant breaks its contract. It is shown, and is no finding.

        KnownFault("NaN ranks lowest", when=lambda case: case.values == "nan", symptoms=("out of order",))

    It covers a failure on `device` whose case passes `when` and whose message contains one of `symptoms`.
    """

    reason: str
    when: Callable[[Case], bool]
    symptoms: tuple[str, ...] = ("",)
    device: str | None = None


@dataclass(frozen=True, eq=False)
class Variant:
    op: str
    family: str  # the name without the params
    function: Callable[..., Any]
    params: Mapping[str, Any]
    supports: Callable[[Case], bool]
    devices: tuple[str, ...] | None
    unavailable: Callable[[], str | None]
    known_faults: tuple[KnownFault, ...]
    sources: tuple[Path, ...]
    dtypes: tuple[DType, ...] | None = None  # None means the dtypes of its op
    precision: str | None = None
    overwrites: tuple[str, ...] = ()
    number: int = 1  # tells apart variants whose params differ but print alike, as two lambdas do
    accepts: tuple[str, ...] = ()  # of its op's arguments on request
    deterministic: bool = True
    is_registered: bool = True  # or else a function that was passed to one call of the Python API

    @property
    def is_built_in(self) -> bool:
        return self.is_registered and is_built_in(self.function)

    @property
    def concessions(self) -> Concessions:
        return Concessions(self.precision, self.overwrites)

    @cached_property
    def name(self) -> str:
        labels = {key: label(value) for key, value in self.params.items()}
        if self.number > 1:
            labels[next(key for key, value in self.params.items() if labels[key] != f"{value}")] += f"#{self.number}"
        settings = ",".join(f"{key}={text}" for key, text in labels.items())
        return f"{self.family}[{settings}]" if settings else self.family

    @cached_property
    def call(self) -> Callable[..., Any]:
        return partial(self.function, **self.params) if self.params else self.function

    @cached_property
    def source_hash(self) -> str:
        if not self.is_registered or is_interactive(self.function):  # no file has all that it depends on
            from bakeoff.harness.common.hashing.pickling import fingerprint

            return source_hash(None, self.sources, salt=self.name + fingerprint((self.function, dict(self.params))))
        return source_hash(self.function, self.sources, salt=self.name, params=self.params.values())

    @cached_property
    def earlier_hashes(self) -> tuple[str, ...]:
        """What older runs and tables may hold for this same code."""
        if not self.is_registered or is_interactive(self.function):
            return ()
        return (content_hash(self.function, self.sources, salt=self.name), *earlier_hashes().get(self.source_hash, ()))

    def has_hash(self, stored: str) -> bool:
        return stored == self.source_hash or stored in self.earlier_hashes

    def only_prints_like(self, other: Variant) -> bool:
        """Whether its params differ from those of `other`, although they print alike."""
        return any(label(value) != f"{value}" != f"{other.params.get(key)}" for key, value in self.params.items())

    def runs_on(self, device_type: str) -> bool:
        return self.devices is None or device_type in self.devices

    def known_fault(self, case: Case, device_type: str, message: str) -> str:
        """The reason of the recorded fault that covers this failure, or "" if it is new."""
        for fault in self.known_faults:
            fits = fault.device in (None, device_type) and any(text in message for text in fault.symptoms)
            if fits and fault.when(case):
                return fault.reason
        return ""


def spellings(name: str) -> set[str]:
    """The names that select a variant: its own, and its family's, which stands for every setting."""
    return {name, name.partition("[")[0]}
