"""The arguments of an op from a reference, and what the reference says of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.common import BadDeclaration, Kind, Unsupported, WrongResult
from bakeoff.harness.common.internals import writes_to
from bakeoff.harness.common.machine.memory import is_out_of_memory, total_bytes
from bakeoff.harness.ops import Accuracy, Case, Op, Output
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.inputs.arguments import Arguments, Call, Work
from bakeoff.harness.ops.inputs.build import Inputs
from bakeoff.harness.ops.inputs.named import build_cotangent, build_tensors
from bakeoff.harness.ops.op import Check, ReferenceOp
from bakeoff.harness.ops.oracle import Expectation
from bakeoff.harness.ops.oracle.coarse import judge_coarsely
from bakeoff.harness.ops.oracle.expectation import least_bytes
from bakeoff.harness.ops.reference.cost import trace_cost
from bakeoff.harness.ops.reference.mistakes import first_run
from bakeoff.harness.ops.reference.results import copy_with_strides, flattened, gradients, zeros_for_unused

Tensors = Mapping[str, Tensor]
_HUGE_SHARE = 1 / 40  # of the device's memory


def arguments_for(op: Op | ReferenceOp, case: Case, device: torch.device, *, margin: int = 0) -> Arguments:
    if isinstance(op, ReferenceOp):
        return ReferenceArguments(op, case, device, margin=margin)
    return Inputs(op, case, device, margin=margin)


def reseeded(inputs: Arguments, seed: int, *, margin: int = 0) -> Arguments:
    """The same case with other data, to be copied over `inputs`."""
    return arguments_for(inputs.op, inputs.case.replace(seed=seed), inputs.device, margin=margin).read_only()


def is_huge(inputs: Arguments) -> bool:
    """Whether the case leaves room for only the copies that the harness cannot do without."""
    results = sum(math.prod(shape) * dtype.itemsize for _, shape, dtype in inputs.expected())
    return inputs.case.input_bytes + results > _HUGE_SHARE * total_bytes(inputs.device)


class ReferenceArguments(Arguments):
    """The results of a call are its outputs, then its in-place tensors, and after a backward pass the gradients."""

    op: ReferenceOp

    def __init__(self, op: ReferenceOp, case: Case, device: torch.device, *, margin: int = 0) -> None:
        self.op, self.case = op, case
        self.tensors = tensors = build_tensors(op, case, device, margin=margin)
        self._in_place = [spec.name for spec in op.signature.inputs if spec.inplace]
        self._leaves = [name for name in op.signature.backward if tensors[name].is_floating_point()]
        self._times_backward = dict(case.args).get("backward", False)
        if self._times_backward and not self._leaves:
            raise Unsupported(f"no input has a gradient in {case.dtype}")

        with first_run(
            case, device, lambda: self._first_forward({name: x.contiguous() for name, x in tensors.items()})
        ):
            results = self._first_forward(tensors)
        self._forms = [(tuple(result.shape), result.dtype) for result in results]
        self._cotangents = {
            at: build_cotangent(case, result, at, margin=margin)
            for at, result in enumerate(results)
            if result.requires_grad
        }
        arriving = {f"the gradient that arrives at {self._names[at]}": x for at, x in self._cotangents.items()}
        super().__init__(op, case, device, tensors | arriving, self._in_place)
        # A huge case keeps neither the reference's results nor their tolerances, and works them out for each judgement.
        self._own = None if is_huge(self) else [result.detach().clone() for result in results]
        self._of_forward: Expectation | None = None
        self._fits_in_float64 = True

    @property
    def has_gradients(self) -> bool:
        return bool(self._leaves)

    def call(self, function: Callable[..., Any], precision: str | None = None, *, backward: bool | None = None) -> Call:
        if self._times_backward if backward is None else backward:
            return self._backward_call(function, precision)
        positional, keywords = self.op.bind(self.case, self.tensors)
        collect = partial(self._results, tensors=self.tensors)
        return Call(partial(function, *positional, **keywords), collect, precision, self.restore_written)

    def expected(self) -> Sequence[Output]:
        forms = [*self._forms, *((tuple(self.tensors[name].shape), self.tensors[name].dtype) for name in self._leaves)]
        return [Output(name, *form) for name, form in zip(self._names, forms, strict=True)]

    def judge(self, outputs: Sequence[Tensor], precision: str | None = None) -> Accuracy:
        count = len(self._forms)
        if self.op.oracle is not None:
            self._users_check(*outputs[:count])
            if len(outputs) == count:
                return Accuracy()
            outputs = [*self._own_results(), *outputs[count:]]
        try:
            return (self._judge_forward if len(outputs) == count else self._of_backward.judge)(outputs, precision)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            cause = str(error).strip().partition("\n")[0]
            raise Unsupported(f"it cannot be judged, since the reference does not run in float64: {cause}") from None

    def _judge_forward(self, outputs: Sequence[Tensor], precision: str | None) -> Accuracy:
        inputs, names = self.originals()[: len(self.tensors)], self._names[: len(outputs)]
        if self._fits_in_float64 and least_bytes(inputs, outputs) < total_bytes(self.device):
            expectation = self._of_forward or Expectation(self._run_forward, inputs, names, self._own_results())
            self._of_forward = None if self._own is None else expectation
            try:
                return expectation.judge(outputs, precision)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            del expectation
            self._of_forward, self._fits_in_float64 = None, False
        return judge_coarsely(self._run_forward, inputs, names, outputs, precision)

    def _own_results(self) -> list[Tensor]:
        return self._own or self._run_forward(self.originals()[: len(self.tensors)])

    def work(self) -> Work:
        originals = self.originals()
        named = dict(zip(self.tensors, originals, strict=False))
        private = self._writable(named)
        forward = trace_cost(
            lambda: self._results(self._apply(self.op.function, private), private), list(private.values())
        )
        work = self._backward_work(named, forward.bytes_read) if self._times_backward else Work(*forward)
        if not self.op.signature.flops:
            return work
        declared = expression(self.op.signature.flops)
        passes = 2 if self._times_backward and "backward" not in declared.names else 1
        return work._replace(
            flops=passes * int(declared.evaluate({**dict(self.case.args), "dtype": str(self.case.dtype)}))
        )

    def _backward_work(self, tensors: Tensors, input_bytes: int) -> Work:
        """The work of the backward pass.

        It reads the cotangents, and what the forward pass saved. That is at most the inputs, from which all else
        follows.
        """
        saved: list[int] = []

        def pack(x: Tensor) -> Tensor:
            saved.append(x.nbytes)
            return x.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
            results, leaves = self._forward(self.op.function, tensors)
        cost = trace_cost(
            lambda: zeros_for_unused(gradients(results, self._cotangents, leaves), leaves),
            list(self._cotangents.values()),
        )
        return Work(cost.bytes_read + min(sum(saved), input_bytes), cost.bytes_written, cost.flops)

    def _apply(self, function: Callable[..., Any], tensors: Tensors) -> Any:
        positional, keywords = self.op.bind(self.case, tensors)
        return function(*positional, **keywords)

    def _writable(self, tensors: Tensors) -> dict[str, Tensor]:
        return {name: copy_with_strides(x) if name in self._in_place else x for name, x in tensors.items()}

    def _differentiable(self, tensors: Tensors) -> tuple[dict[str, Tensor], list[Tensor]]:
        leaves = {name: tensors[name].detach().requires_grad_() for name in self._leaves}
        return self._writable({**tensors, **leaves}), list(leaves.values())

    def _forward(self, function: Callable[..., Any], tensors: Tensors) -> tuple[list[Any], list[Tensor]]:
        """The results of a pass that autograd records, and the leaves of its graph."""
        with torch.enable_grad():
            given, leaves = self._differentiable(tensors)
            return self._results(self._apply(function, given), given), leaves

    def _first_forward(self, tensors: Tensors) -> list[Tensor]:
        """Learns how many outputs there are, and that the reference keeps to its declaration."""
        with torch.enable_grad():
            given, _ = self._differentiable(tensors)
            versions = {name: writes_to(x) for name, x in given.items()}
            outputs = flattened(self._apply(self.op.function, given))
        for name, x in given.items():
            if writes_to(x) != versions[name] and name not in self._in_place:
                raise BadDeclaration(f"the reference of {self.case.op} writes to {name}; declare it with inplace=True")
        written = [given[name] for name in self._in_place]
        for output in outputs:
            if not isinstance(output, Tensor):
                raise BadDeclaration(
                    f"the reference of {self.case.op} must return tensors, not {type(output).__name__}"
                )
        if not outputs and not written:
            raise BadDeclaration(f"the reference of {self.case.op} returns nothing, and no input has inplace=True")
        # A function that only hands back its in-place tensors might as well return None, and so may its variants.
        self._output_count = 0 if all(any(output is x for x in written) for output in outputs) else len(outputs)
        return [*outputs[: self._output_count], *written]

    def _results(self, returned: Any, tensors: Tensors) -> list[Any]:
        outputs = flattened(returned) if self._output_count else []
        if len(outputs) != self._output_count:
            raise WrongResult(
                f"the return value has the wrong form: it has {len(outputs)} outputs, not {self._output_count}",
                Kind.FORM,
            )
        return [*outputs, *(tensors[name] for name in self._in_place)]

    def _backward_call(self, function: Callable[..., Any], precision: str | None) -> Call:
        results: list[Any] = []
        leaves: list[Tensor] = []

        def forward() -> None:
            results[:], leaves[:] = self._forward(function, self.tensors)
            for at in self._cotangents:
                if not getattr(results[at], "requires_grad", False):
                    raise WrongResult(
                        f"{self._names[at]} has no gradient: autograd does not reach it. A variant without a backward "
                        "pass needs supports=lambda case: not case.backward",
                        Kind.NO_GRADIENT,
                        tensor=self._names[at],
                    )

        def collect(found: Sequence[Tensor | None]) -> list[Any]:
            plain = (result.detach() if type(result) is Tensor else result for result in results)
            return [*plain, *zeros_for_unused(found, leaves)]

        return Call(
            partial(gradients, results, self._cotangents, leaves), collect, precision, self.restore_written, forward
        )

    @cached_property
    def _names(self) -> list[str]:
        outputs = (f"output {at}" for at in range(self._output_count))
        return [*outputs, *self._in_place, *(f"the gradient of {name}" for name in self._leaves)]

    def _run_forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        given = self._writable(dict(zip(self.tensors, tensors, strict=True)))
        return [result.detach() for result in self._results(self._apply(self.op.function, given), given)]

    def _run_backward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        results, leaves = self._forward(self.op.function, dict(zip(self.tensors, tensors, strict=False)))
        cotangents = dict(zip(self._cotangents, tensors[len(self.tensors) :], strict=True))
        found = zeros_for_unused(gradients(results, cotangents, leaves), leaves)
        return [result.detach() for result in (*results, *found)]

    @cached_property
    def _of_backward(self) -> Expectation:
        inputs = self.originals()
        with first_run(self.case, self.device, lambda: self._run_backward([x.contiguous() for x in inputs])):
            own = self._run_backward(inputs)
        return Expectation(self._run_backward, inputs, self._names, own, self._names[len(self._forms) :])

    @cached_property
    def _users_check(self) -> Check:
        assert self.op.oracle is not None
        positional, keywords = self.op.bind(self.case, dict(zip(self.tensors, self.originals(), strict=False)))
        try:
            check = self.op.oracle(self.case, *positional, **keywords)
        except TypeError as error:
            check, cause = None, f" ({error})"
        else:
            cause = ""
        if not callable(check):
            raise BadDeclaration(
                f"the oracle of {self.case.op} must take the case and the arguments, and return check(*outputs){cause}"
            )
        return check
