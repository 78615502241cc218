"""What the fuzzer draws and how it shrinks, for each form of op."""

from collections.abc import Sequence

from bakeoff.harness.core import NamedSignature, Signature
from bakeoff.harness.fuzz.spaces.along_dim import DimSpace
from bakeoff.harness.fuzz.spaces.base import Space
from bakeoff.harness.fuzz.spaces.named import NamedSpace
from bakeoff.harness.fuzz.spaces.named_sizes import limits_of
from bakeoff.harness.fuzz.spaces.work import WorkModel
from bakeoff.harness.fuzz.steering import UNSTEERED, Steering
from bakeoff.harness.worker import Worker

__all__ = ["Space", "space_of"]


def space_of(worker: Worker, op: Signature, variants: Sequence[str], steering: Steering = UNSTEERED) -> Space:
    space: Space = DimSpace(op, steering)
    if isinstance(op, NamedSignature):
        limits = {name: limits_of(worker.request("limits", op=op.name, variant=name), op) for name in variants}
        space = NamedSpace(op, steering, limits, WorkModel.measure(worker, op))
    if steering.pins:
        space.require_cases()
    return space
