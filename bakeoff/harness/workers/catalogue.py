"""The registry as a worker sees it, as plain data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from bakeoff.harness.common import InvalidArgument, unknown
from bakeoff.harness.ops import Concessions, Signature
from bakeoff.harness.ops.signature import find_op


@dataclass(frozen=True)
class VariantInfo:
    op: str
    name: str
    family: str
    devices: Sequence[str] | None = field(hash=False)
    runs_here: bool
    unavailable: str | None
    source_hash: str
    has_known_faults: bool
    dtypes: Sequence[str] | None = field(hash=False)
    concessions: Concessions
    earlier_hashes: tuple[str, ...]  # what an older run may hold for this code
    accepts: Sequence[str] = field(hash=False)
    op_hash: str  # of its op's code, where `source_hash` does not cover that
    is_built_in: bool = False

    @property
    def code(self) -> tuple[str, str, str]:
        """What a run stores its results under."""
        return self.op, self.name, self.source_hash

    @property
    def obstacle(self) -> str | None:
        """Why this worker cannot run it."""
        if self.unavailable or self.runs_here:
            return self.unavailable
        return f"runs only with --device {' or '.join(self.devices or ())}"


@dataclass(frozen=True)
class Catalogue:
    environment: dict[str, Any]
    ops: dict[str, Signature]
    variants: list[VariantInfo]

    def signature(self, op: str) -> Signature:
        return find_op(op, self.ops)

    def select(self, ops: Collection[str], names: Collection[str]) -> list[VariantInfo]:
        """The runnable variants of `ops`, or those of them named. A family's name stands for every setting."""
        known = [variant for variant in self.variants if variant.op in ops]
        for name in names:
            named = [variant for variant in known if name in (variant.name, variant.family)]
            if not named:
                spellings = {spelling for variant in known for spelling in (variant.name, variant.family)}
                raise unknown(f"{' or '.join(ops)} variant", name, spellings)
            if all(variant.obstacle for variant in named):
                raise InvalidArgument(f"variant {name!r} is unavailable: {named[0].obstacle}")
        chosen = [v for v in known if not v.obstacle and (not names or v.name in names or v.family in names)]
        if not chosen:
            raise InvalidArgument(f"no variant of {' or '.join(ops)} runs on {self.environment['device']}")
        return chosen
