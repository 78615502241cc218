"""What `--set` and `--spec` ask of a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bakeoff.harness.common import InvalidArgument, located, unknown
from bakeoff.harness.ops import Case, Signature, TensorFile, is_file
from bakeoff.harness.runs.specs import overrides_for, read_specs


@dataclass(frozen=True)
class Steering:
    pins: Mapping[str, Any] = field(default_factory=dict)  # layouts and values are by tensor: "layout.weight"
    cases: tuple[Case, ...] = ()  # if any, the only sizes, dtypes and arguments to draw

    @classmethod
    def read(
        cls,
        op: Signature,
        ops: Mapping[str, Signature],
        given: Mapping[str, Any],
        specs: Sequence[Any] | None,
        seed: int,
    ) -> "Steering":
        with located("--set"):
            pins = _pins(op, given)
        if specs is None:
            return cls(pins)
        cases = tuple(case for case in read_specs(specs, ops, seed=seed, overrides=pins) if case.op == op.name)
        if not cases:
            raise InvalidArgument(f"{', '.join(map(str, specs))}: holds no case of {op.name}")
        return cls(pins, cases)


UNSTEERED = Steering()


def _pins(op: Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    pins, keys = overrides_for(op, given), [key for key in op.keys if key not in ("op", "calls")]
    for key, value in list(pins.items()):
        setting, _, tensor = key.partition(".")
        if setting not in keys:
            raise unknown("key", key, keys)
        if setting == "values" and is_file(value):
            pins = op.keys_from({tensor: TensorFile.find(value, tensor)}) | pins
    return pins
