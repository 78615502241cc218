"""A fault that the fuzzer has found, and the Python file that reproduces it."""

import ast
import hashlib
import pprint
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bakeoff.harness.common import Failure, InvalidArgument, Status, located
from bakeoff.harness.common.outputs import REPRODUCER
from bakeoff.harness.fuzz.regions import Region
from bakeoff.harness.ops import Case, Signature, Trial
from bakeoff.harness.workers import DEFAULT_TIMEOUT, Setup

FORMAT_VERSION = 1
_LISTED_ALSO = 3

# Users' text goes into FINDING alone, as literals.
_HEADER = '"""Written by `bakeoff fuzz`. Exits with 1 while this fault stands, and with 0 once it is fixed."""'
_TEMPLATE = f"""{_HEADER}

import sys

import bakeoff

FINDING = {{}}

if __name__ == "__main__":
    sys.exit(bakeoff.replay(FINDING))
"""


@dataclass(repr=False)
class Finding:
    """`regions` holds the smallest trial, then other small ones that seem to show the same fault."""

    variant: str
    regions: list[Region]
    rate: tuple[int, int] | None = None  # for a flaky fault: failures, and calls made
    path: Path | None = field(default=None, compare=False)
    is_shrunk: bool = True  # or else time ran out first
    integers: dict[str, str] = field(default_factory=dict)  # the values of the small index tensors of `case`

    @property
    def failure(self) -> Failure:
        return self.regions[0].failure

    @property
    def status(self) -> Status:
        return self.failure.status

    @property
    def message(self) -> str:
        return self.failure.message

    @property
    def case(self) -> Case:
        """The smallest case that shows the fault."""
        return self.trials[0].case

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    @property
    def is_stateful(self) -> bool:
        """Whether the fault shows only after an earlier call."""
        return bool(self.trials[0].before)

    def absorbs(self, later: "Finding") -> bool:
        """Whether `later` is likely this same fault."""
        if later.variant != self.variant or self.failure.known or later.failure.known:
            return False
        if self._is_explained_by(later):
            return True
        if self.is_stateful or later.is_stateful:
            return self.is_stateful and later.is_stateful and self.failure.status == later.failure.status
        if self.rate and later.rate and self.failure.symptom == later.failure.symptom:
            return True
        return any(region.resembles(later.regions[0]) for region in self.regions)

    def _is_explained_by(self, later: "Finding") -> bool:
        """Whether this failure, which was seen only once, came of the state that `later` has tracked down."""
        is_single = self.rate is not None and self.rate[0] == 1 and not self.is_stateful
        return is_single and later.is_stateful and self.failure.symptom == later.failure.symptom

    def take_in(self, other: "Finding") -> None:
        """Add another's cases. The plainer of the two smallest ones leads, since it says most of the cause."""
        if self._is_explained_by(other):
            self.regions, self.rate = other.regions, other.rate
            self.is_shrunk, self.integers = other.is_shrunk, other.integers
            return
        is_plainer = other._complexity < self._complexity and not (other.rate or self.rate or self.is_stateful)
        self.regions = other.regions + self.regions if is_plainer else self.regions + other.regions
        if is_plainer:
            self.is_shrunk, self.integers = other.is_shrunk, other.integers

    @property
    def _complexity(self) -> tuple[bool, int, int]:
        return not self.is_shrunk, len(self.regions[0].causes), self.case.elements

    @property
    def trials(self) -> list[Trial]:
        return [region.smallest for region in self.regions]

    def accounts_for(self, variant: str, trial: Trial, failure: Failure) -> bool:
        if variant != self.variant or failure.known != self.failure.known:
            return False
        if failure.known:
            return True
        return any(failure.symptom == region.failure.symptom and region.holds(trial) for region in self.regions)

    def lines(self) -> list[str]:
        flaky = "flaky, in {} of {} calls: ".format(*self.rate) if self.rate else ""
        lines = [f"{self.variant}: {flaky}{self.failure.status}: {self.failure.message}"]
        lines += [f"  known fault: {self.failure.known}"] if self.failure.known else []
        lines += [f"  smallest case{'' if self.is_shrunk else ' so far'}: {self.trials[0]}"]
        lines += [f"    {name} = {values}" for name, values in self.integers.items()]
        if not self.is_shrunk:
            lines += ["  time ran out while it was being shrunk, so it may not need all of that"]
        elif causes := self.regions[0].causes:
            lines += [f"  depends on: {' and '.join(causes)}"]
        symptoms = {self.failure.symptom}
        for number, region in enumerate(self.regions[1:]):
            if region.failure.symptom not in symptoms:
                lines += [f"  also: {region.smallest}", f"    where {region.failure.message}"]
            elif number < _LISTED_ALSO:
                lines += [f"  also: {region.smallest}"]
            symptoms.add(region.failure.symptom)
        return lines + ([f"  reproducer: {self.path}"] if self.path else [])

    def to_data(self) -> dict[str, Any]:
        return {
            "variant": self.variant,
            "status": self.status,
            "message": self.message,
            "failure": self.failure.to_data(),
            "case": self.case.to_data(),
            "trials": [trial.to_data() for trial in self.trials],
            "integers": self.integers,
            "is_shrunk": self.is_shrunk,
            "depends_on": self.regions[0].causes if self.is_shrunk else [],
            "rate": self.rate,
            "reproducer": self.path and str(self.path),
        }

    def save(self, folder: Path, setup: Setup, device: str, timeout: float, sanitize: str | None) -> None:
        how = {"device": device, "timeout": timeout, "sanitize": sanitize, "rate": self.rate}
        self.path = write_reproducer(self.path or folder, self.variant, self.failure, self.trials, setup, **how)


def write_reproducer(
    place: Path, variant: str, failure: Failure, trials: list[Trial], setup: Setup, **how: object
) -> Path:
    """`place` is a folder, or the file of an earlier version. `how` replaces fields of the reproducer."""
    op = trials[0].case.op
    if place.suffix != ".py" or place.is_dir():
        digest = hashlib.sha256(f"{variant} {failure.symptom} {trials[0]}".encode())
        words = re.sub(r"[^A-Za-z0-9]+", "_", f"{op} {variant}")[:80]
        place /= f"{words}_{failure.status}_{digest.hexdigest()[:8]}.py"
    data = {
        "format": FORMAT_VERSION,
        "op": op,
        "variant": variant,
        "problem": f"{failure.status}: {failure.message}",
        "rate": None,
        "trials": [trial.to_data() for trial in trials],
        "device": setup.device,
        "plugins": [str(Path(plugin).resolve()) for plugin in setup.plugins],
        "python": setup.python,
        "threads": setup.threads,
        "timeout": DEFAULT_TIMEOUT,
        "sanitize": None,
    }
    text = _TEMPLATE.format(pprint.pformat(data | how, width=100, sort_dicts=False))
    return REPRODUCER.write_beside(place, REPRODUCER.sealed(text, "#"))


def stored_findings(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The data of each reproducer in `folder`. The files are parsed, never run."""
    for path in sorted(folder.glob("*.py")):
        source = path.read_bytes()
        if b"bakeoff.replay(FINDING)" not in source:
            continue
        try:
            assignments = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
            data = ast.literal_eval(assignments[0].value)
            trials_of(data)
        except InvalidArgument as error:
            raise InvalidArgument(f"{path}: {error}") from None
        except (SyntaxError, ValueError, LookupError, TypeError) as error:
            raise InvalidArgument(f"{path}: this reproducer is damaged ({error!r}); mend or remove it") from None
        yield path, data


def trials_of(data: dict[str, Any]) -> list[Trial]:
    if data["format"] > FORMAT_VERSION:
        raise InvalidArgument(f"a newer bakeoff wrote this reproducer (format {data['format']}); upgrade")
    return [Trial.from_data(trial) for trial in data["trials"]]


def require_current(trials: list[Trial], op: Signature) -> None:
    """An op's declaration may have changed since a reproducer was written."""
    for case in (case for trial in trials for case in (trial.case, *trial.before)):
        with located(f"{case} is no longer a case of {op.name}"):
            then, now = case.to_data(), op.case(case.to_data()).to_data()
            if (then.keys(), then.get("inputs")) != (now.keys(), now.get("inputs")):
                raise InvalidArgument("the op has other inputs or arguments now")
