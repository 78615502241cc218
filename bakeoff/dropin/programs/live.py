"""A call that a running program makes, as a case that the oracle can judge and that files can keep."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from bakeoff.dropin.launch import IS_ROUTED
from bakeoff.dropin.planning import is_capturing
from bakeoff.dropin.programs.swapping import THREAD
from bakeoff.harness.common import Failure, InvalidArgument, Unsupported, WrongResult, make_folder
from bakeoff.harness.common.generators import own_generators
from bakeoff.harness.common.internals import is_under_autocast, without_function_modes
from bakeoff.harness.dispatch.tables.calls import Call
from bakeoff.harness.measure.checks.judge import require_forms
from bakeoff.harness.ops import NO_CONCESSIONS, Case, Op, Signature, Variant, inputs_of
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.layouts import overlaps


@contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """For work that the program must not notice: nothing in it is routed, and it leaves the generators alone."""
    was_inside, THREAD.is_inside, token = THREAD.is_inside, True, IS_ROUTED.set([])
    try:
        with own_generators(device), torch.inference_mode(False), torch.no_grad(), without_function_modes():
            yield
    finally:
        THREAD.is_inside = was_inside
        IS_ROUTED.reset(token)


def can_be_read(tensors: Sequence[Tensor]) -> bool:
    return not any(x.is_meta or (x.is_cuda and is_capturing(x.get_device())) for x in tensors)


def keys_of(op: Signature, call: Call) -> dict[str, Any]:
    """Of its case. Raises InvalidArgument if the op does not declare the call."""
    keys = dict(call.keys)
    if op.backward:
        keys["backward"] = torch.is_grad_enabled() and any(call.tensors[name].requires_grad for name in op.backward)
    return keys


def with_files(op: Signature, keys: Mapping[str, Any], files: Mapping[str, Path]) -> Case:
    """A file holds every element, so a tensor whose elements overlap becomes dense."""
    operands = inputs_of(op.case(keys))
    dense = {f"layout.{name}": Case.layout for name, x in operands.items() if overlaps(x.shape, x.strides)}
    return op.case({**keys, **dense, **{f"values.{name}": f"file:{path}" for name, path in files.items()}})


def stored(x: Tensor, folder: Path) -> Path:
    """The file is named after its contents, so a weight is stored once."""
    data = save({"tensor": x.detach().cpu().contiguous()})
    path = folder / f"{hashlib.sha256(data).hexdigest()[:16]}.safetensors"
    if not path.exists():
        make_folder(folder)
        (partial := path.with_suffix(".partial")).write_bytes(data)
        partial.replace(path)
    return path


class LiveCall:
    """Make it before the call, since it copies the inputs. `inputs` is None if the call cannot be judged."""

    def __init__(self, op: Op, positional: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self.op, self.inputs, self.doubt = op, None, "it ran under autocast or was captured in a graph"
        call = Call(op.signature, positional, keywords)
        self.tensors, self.keys, self._device = call.tensors, keys_of(op.signature, call), call.device
        if is_under_autocast() or not can_be_read(list(call.tensors.values())):
            return
        signature = op.signature
        given = dataclasses.replace(
            signature, inputs=tuple(dataclasses.replace(x, made=True) for x in signature.inputs)
        )
        makers = {name: _giving(x) for name, x in call.tensors.items()}
        try:
            with aside(self._device):
                case = with_files(signature, self.keys, {})
                self.inputs = Arguments(
                    dataclasses.replace(op, signature=given, makers=makers), case, self._device
                ).protect()
        except (InvalidArgument, Unsupported) as error:
            self.doubt = str(error)

    def failure_of(self, returned: Any, variant: Variant | None = None) -> Failure | None:
        """If gradients are wanted, a variant's are judged too, in a second call with a random incoming gradient."""
        inputs, asked = self.inputs, variant.concessions if variant else NO_CONCESSIONS
        assert inputs is not None
        try:
            with aside(self._device):
                results = inputs.results_of(returned, self.tensors)
                for turn in range(1 + bool(variant and self.keys.get("backward"))):
                    if turn and variant:
                        call = inputs.call(variant.call, asked, backward=True)
                        results = list(call.collect(call()))
                    require_forms(results := [result.detach() for result in results], inputs.expected, inputs.device)
                    inputs.judge(results, asked)
        except AssertionError as error:
            return (error if isinstance(error, WrongResult) else WrongResult(error)).failure
        except Unsupported as error:
            self.inputs, self.doubt = None, str(error)
        return None


def _giving(x: Tensor) -> Callable[[], Tensor]:
    return lambda: x.detach()
