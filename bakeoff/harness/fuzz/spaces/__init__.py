"""What the fuzzer draws and how it shrinks, for each form of op."""

import dataclasses
from collections.abc import Sequence

from bakeoff.harness.fuzz.spaces.along_dim import DimSpace
from bakeoff.harness.fuzz.spaces.base import Space
from bakeoff.harness.fuzz.spaces.named import NamedSpace
from bakeoff.harness.fuzz.spaces.named_sizes import limits_of
from bakeoff.harness.fuzz.spaces.work import WorkModel
from bakeoff.harness.fuzz.steering import UNSTEERED, Steering
from bakeoff.harness.ops import Signature
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.workers import VariantInfo, Worker


def space_of(worker: Worker, op: Signature, variants: Sequence[str], steering: Steering = UNSTEERED) -> Space:
    traced = {name: worker.limits(op.name, name) for name in variants}
    space: Space
    if isinstance(op, NamedSignature):
        limits = {name: limits_of(found, op) for name, found in traced.items()}
        space = NamedSpace(op, steering, limits, WorkModel.measure(worker, op))
    else:
        asking = [v for v in worker.catalogue().variants if v.op == op.name and v.name in variants]
        space = DimSpace(_as_asked_for(op, asking, steering), steering, traced)
    if steering.pins:
        space.require_cases()
    return space


def _as_asked_for(op: Signature, variants: Sequence[VariantInfo], steering: Steering) -> Signature:
    """What the op has on request is drawn only if one of these variants asks for it."""
    dtypes = tuple(dtype for dtype in op.dtypes_on_request if any(dtype in (v.dtypes or ()) for v in variants))
    wanted = {name for variant in variants for name in variant.accepts}
    wanted |= {*steering.pins, *(name for case in steering.cases for name, _ in case.args)}
    args = tuple(arg for arg in op.args if not arg.on_request or arg.name in wanted)
    return dataclasses.replace(op, dtypes=op.dtypes + dtypes, args=args)
