"""What the fuzzer asks of a variant: a case, and the calls around it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bakeoff.harness.ops.case import Case, inputs_of


@dataclass(frozen=True)
class Trial:
    case: Case
    before: tuple[Case, ...] = ()  # called first, unchecked, for the state that they leave
    calls: int = 1  # each is checked
    swap: bool = False  # whether a last call gets new data at the same address

    @property
    def work(self) -> int:
        """Roughly the elements that it touches."""
        sizes = [x.span for case in (self.case, *self.before) for x in inputs_of(case).values()]
        return sum(sizes) + self.case.elements * (self.calls - 1 + 2 * self.swap)

    def to_data(self) -> dict[str, Any]:
        before = [case.to_data() for case in self.before]
        return {"case": self.case.to_data(), "before": before, "calls": self.calls, "swap": self.swap}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Trial:
        before = tuple(map(Case.from_data, data["before"]))
        return cls(Case.from_data(data["case"]), before, data["calls"], data["swap"])

    def __str__(self) -> str:
        parts = [f"{self.case} seed={self.case.seed}"]
        if self.before:
            listed = " and ".join(map(str, self.before)) if len(self.before) < 3 else f"{len(self.before)} others"
            parts.append(f"after a call on {listed}")
        if self.calls > 1:
            parts.append(f"called {self.calls} times")
        if self.swap:
            parts.append("then called on new data at the same address")
        return ", ".join(parts)
