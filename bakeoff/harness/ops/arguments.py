"""A case's arguments, with what its op says of them: the results' form, whether they are right, and the work."""

import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor

from bakeoff.harness.common import BadDeclaration, Kind, Unsupported, WrongResult, clock
from bakeoff.harness.common.generators import random_state
from bakeoff.harness.common.internals import writes_to
from bakeoff.harness.common.machine.memory import is_out_of_memory, total_bytes
from bakeoff.harness.common.packed import FLOAT4, comparable
from bakeoff.harness.ops import GRAD, NO_CONCESSIONS, Accuracy, Case, Concessions, Op, Output, inputs_of, values_of
from bakeoff.harness.ops.axes import products
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.inputs.build import build_cotangent, build_inputs
from bakeoff.harness.ops.inputs.memory import Memory
from bakeoff.harness.ops.layouts import overlaps
from bakeoff.harness.ops.op import Check
from bakeoff.harness.ops.oracle import Expectation
from bakeoff.harness.ops.oracle.bounds import loses_nan
from bakeoff.harness.ops.oracle.chance import RandomExpectation
from bakeoff.harness.ops.oracle.coarse import judge_coarsely
from bakeoff.harness.ops.oracle.expectation import least_bytes
from bakeoff.harness.ops.oracle.shapes import require_shapes
from bakeoff.harness.ops.reference.cost import Work, trace_cost
from bakeoff.harness.ops.reference.growth import FLOPS_PER_ELEMENT
from bakeoff.harness.ops.reference.mistakes import first_run
from bakeoff.harness.ops.reference.results import copy_with_strides, flattened, gradients, zeros_for_unused
from bakeoff.harness.ops.reference.unread import poison_unread
from bakeoff.harness.ops.values import POISONED

Tensors = Mapping[str, Tensor]
_HUGE_SHARE = 1 / 40  # of the device's memory
# If the result depends on each of this many random elements, then all but certainly it depends on this share of them.
_PROBES, _PROVEN_SHARE = 40, 0.8


@dataclass(frozen=True)
class Call:
    """A variant bound to its arguments. Only `run` is timed."""

    run: Callable[[], Any]
    # From what `run` returned to the tensors that are judged.
    collect: Callable[[Any], Sequence[Any]]
    restore: Callable[[], None]  # undoes what an earlier run did to the tensors that it may write
    concessions: Concessions = NO_CONCESSIONS
    forward: Callable[[], None] | None = None  # precedes a backward pass

    def prepare(self) -> None:
        self.restore()
        if self.forward:
            self.forward()

    def __call__(self) -> Any:
        with clock.in_a_call():
            self.prepare()
            return self.run()


class Judge(Protocol):
    def judge(self, inputs: "Arguments", outputs: Sequence[Tensor], concessions: Concessions) -> Accuracy: ...

    def weigh(self, inputs: "Arguments", draws: Sequence[Tensor], concessions: Concessions) -> int: ...


class Arguments(Memory):
    """The results of a call are its outputs, then its in-place tensors, and after a backward pass the gradients."""

    # In a process that cannot be trusted to judge, this does it instead.
    referee: ClassVar["Judge | None"] = None

    def __init__(self, op: Op, case: Case, device: torch.device, *, margin: int = 0, is_quick: bool = False) -> None:
        """With `is_quick`, a distribution is judged on fewer calls."""
        self.op, self.case, self.device, self._is_quick = op, case, device, is_quick
        self.is_random = False  # whether the reference's forward pass draws random numbers
        self._built = build_inputs(op, case, device, margin=margin)
        self.tensors = tensors = {name: x for name, x in self._built.items() if isinstance(x, Tensor)}
        self._in_place = [spec.name for spec in op.signature.inputs if spec.inplace]
        # The inputs whose gradients are checked.
        self.leaves = [name for name in op.signature.backward if tensors[name].is_floating_point()]
        self._times_backward = bool(op.signature.backward) and case.backward
        if self._times_backward and not self.leaves:
            raise Unsupported(f"no input has a gradient in {case.dtype}")

        self._left_alone: list[str] = []  # the in-place tensors that the reference does not write
        self._outputs = list(op.outputs(case)) if op.outputs else []
        results = self._first_results() if op.function else []
        for name in (name for name, x in inputs_of(case).items() if x.values == POISONED and op.function):
            if not self.is_random:
                poison_unread(tensors[name], partial(self.results_with, name))
        arriving = {at: result for at, result in enumerate(results) if result.requires_grad}
        self._cotangents = {at: build_cotangent(case, result, at, margin=margin) for at, result in arriving.items()}
        cotangents = {f"the gradient that arrives at {self._names[at]}": x for at, x in self._cotangents.items()}
        super().__init__(tensors | cotangents, self._in_place)
        # A huge case keeps neither the reference's results nor their tolerances, and works them out for each judgement.
        self._own = None if self.is_huge else [result.detach().clone() for result in results]
        self._of_forward: Expectation | None = None
        self._fits_in_float64 = True

    def protect(self) -> Self:
        if self.op.oracle:
            _ = self._users_check  # so that its failure is not put down to a variant
        return super().protect()

    def reseeded(self, seed: int) -> "Arguments":
        """The same case with other data, to be copied over these."""
        return self._for(self.case.replace(seed=seed)).read_only()

    def _for(self, case: Case) -> "Arguments":
        return Arguments(self.op, case, self.device)

    @property
    def bytes(self) -> int:
        """Of the inputs and the results."""
        return self.case.input_bytes + _bytes_of(self.expected)

    @property
    def is_huge(self) -> bool:
        """Whether the case leaves room for only the copies that the harness cannot do without."""
        return self.bytes > _HUGE_SHARE * total_bytes(self.device)

    def bound(self, tensors: Tensors | None = None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments of a call, by default with the tensors as they were built."""
        values = {**self._built, **(tensors or {})}
        return (tuple(values.values()), {}) if self.op.arguments else self.op.bind(self.case, values)

    def call(
        self,
        function: Callable[..., Any],
        concessions: Concessions = NO_CONCESSIONS,
        *,
        backward: bool | None = None,
        frozen: Tensors | None = None,
    ) -> Call:
        """By default the case says whether it is the backward pass that runs.

        The inputs named in `frozen` need no gradient from that pass, and get the one that stands there.
        """
        restore = partial(self.restore_some, [*self._in_place, *self.scratch(concessions)])
        if self._times_backward if backward is None else backward:
            return self._backward_call(function, restore, concessions, frozen or {})
        positional, keywords = self.bound()
        collect = partial(self.results_of, tensors=self.tensors)
        return Call(partial(function, *positional, **keywords), collect, restore, concessions)

    def private(self, *, differentiable: bool) -> dict[str, Tensor]:
        """Copies of the inputs, for a call that is not judged. No call may write one whose elements overlap."""
        own = self._own_tensors().items()
        copies = {name: x if overlaps(x.shape, x.stride()) else copy_with_strides(x) for name, x in own}
        return self._differentiable(copies)[0] if differentiable else copies

    def scratch(self, concessions: Concessions) -> list[str]:
        """The tensors that such a variant may destroy."""
        cotangents = self._tensor_names[len(self.tensors) :] if GRAD in concessions.overwrites else []
        return [*(name for name in concessions.overwrites if name in self.tensors), *cotangents]

    @cached_property
    def expected(self) -> list[Output]:
        """The name, shape and dtype of each result."""
        named = [*((name, name) for name in self._in_place), *((f"the gradient of {x}", x) for x in self.leaves)]
        return [
            *self._outputs,
            *(Output(name, tuple(self.tensors[x].shape), self.tensors[x].dtype) for name, x in named),
        ]

    def judge(self, outputs: Sequence[Tensor], concessions: Concessions = NO_CONCESSIONS) -> Accuracy:
        """Raises an AssertionError if the results are wrong."""
        if Arguments.referee:
            return Arguments.referee.judge(self, outputs, concessions)
        count, precision = len(self._outputs) + len(self._in_place), concessions.precision
        outputs = list(outputs)
        for name in set(concessions.overwrites).intersection(self._left_alone):
            outputs[len(self._outputs) + self._in_place.index(name)] = self._own_tensors()[name]
        if self.op.oracle or self.op.outputs or any(x.dtype == FLOAT4 for x in outputs):
            self._require_shapes(outputs)
        if self.op.oracle is not None:
            self._users_check(*outputs[:count])
            if len(outputs) == count:
                return Accuracy()
            outputs = outputs if self.is_random else [*self.own_results(), *outputs[count:]]
        try:
            judge = self._judge_forward if len(outputs) == count else self._of_backward.judge
            return judge(_comparable(outputs), precision)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            cause = str(error).strip().partition("\n")[0]
            raise Unsupported(f"it cannot be judged, since the reference does not run in float64: {cause}") from None

    def chance(self, *, backward: bool) -> RandomExpectation | None:
        """The oracle of a call's distribution, if it has one and the op has no oracle of its own."""
        if backward:
            return self._of_backward if isinstance(self._of_backward, RandomExpectation) else None
        return self._of_random_forward if self.is_random and self.op.oracle is None else None

    def weigh(self, draws: Sequence[Tensor], concessions: Concessions, *, backward: bool = False) -> int:
        """Returns how many more calls the test of a distribution needs. No `draws` start it. Raises WrongResult."""
        if Arguments.referee:
            return Arguments.referee.weigh(self, draws, concessions)
        if not draws and (chance := self.chance(backward=backward)):
            self._test = chance.test(concessions.precision)
        try:
            return self._test.send(list(draws)) if draws else next(self._test)
        except StopIteration:
            return 0

    @cached_property
    def _of_random_forward(self) -> RandomExpectation:
        own = _comparable(self.own_results())
        return self._random(self._run_comparably, self.originals()[: len(self.tensors)], own, {})

    def _random(
        self, run: Any, inputs: list[Tensor], own: list[Tensor], partners: dict[int, Tensor]
    ) -> RandomExpectation:
        names, work = self._names[: len(own)], max(self.case.elements, (self.work.flops or 0) // FLOPS_PER_ELEMENT)
        how: dict[str, Any] = {"partners": partners, "seed": self.case.seed, "work": work, "is_quick": self._is_quick}
        return RandomExpectation(run, inputs, names, own, names[len(self._outputs) + len(self._in_place) :], **how)

    def _judge_forward(self, outputs: Sequence[Tensor], precision: str | None) -> Accuracy:
        if self.is_random:
            return self._of_random_forward.judge(outputs, precision)
        inputs, names = self.originals()[: len(self.tensors)], self._names[: len(outputs)]
        if self._fits_in_float64 and least_bytes(inputs, outputs) < total_bytes(self.device):
            expectation = self._of_forward or Expectation(
                self._run_comparably, inputs, names, _comparable(self.own_results())
            )
            self._of_forward = None if self._own is None else expectation
            try:
                return expectation.judge(outputs, precision)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            del expectation
            self._of_forward, self._fits_in_float64 = None, False
        require_shapes(outputs, [_comparable_shape(output) for output in self.expected], self._names)
        return judge_coarsely(self._run_comparably, inputs, names, outputs, precision)

    def _require_shapes(self, outputs: Sequence[Tensor]) -> None:
        require_shapes(outputs, [output.shape for output in self.expected], self._names)

    def results_with(self, name: str, x: Tensor) -> list[Tensor]:
        """The reference's results with another tensor for one input."""
        given = self._writable({**self.tensors, name: x})
        return self.results_of(self._apply(self.op.function, given), given)

    @cached_property
    def lacks_an_answer(self) -> bool:
        """Whether the reference gives NaN or makes integers of one, or passes on an infinity of its inputs."""
        results = [x.float() if x.itemsize == 1 else x for x in _comparable(self._own or ()) if x.is_floating_point()]
        if any(x.isnan().any() for x in results):
            return True
        inputs = [x for x in self.tensors.values() if x.is_floating_point() and x.itemsize > 1]
        if not any(x.isinf().any() for x in inputs):
            return False
        if any(x.isinf().any() for x in results):
            return True
        has_integers = any(not x.is_floating_point() for x in _comparable(self._own or ()))
        tensors = self.originals()[: len(self.tensors)]
        return has_integers and loses_nan(self._run_forward, tensors, self.own_results())

    def own_results(self) -> list[Tensor]:
        return self._own or self._run_forward(self.originals()[: len(self.tensors)])

    @cached_property
    def work(self) -> Work:
        written = _bytes_of(self._outputs)
        work = self._traced_work() if self.op.function else Work(0, written)
        if self.op.reads and not self._times_backward and (written or self._in_place):
            work = work._replace(bytes_read=self.op.reads(self.op.signature.with_defaults(self.case)))
        if not self.op.signature.flops:
            return work
        declared = expression(self.op.signature.flops)
        passes = 2 if self._times_backward and "backward" not in declared.names else 1
        return work._replace(flops=passes * int(declared.evaluate(products(values_of(self.case)))))

    @cached_property
    def proven_bytes_read(self) -> int:
        """What every right variant reads. The reference may read more than it needs, as it does under a mask."""
        if self._times_backward or self.is_random:
            return 0
        if self.op.reads:
            return self.work.bytes_read
        operands = (x for x in inputs_of(self.case).values() if x.dtype.is_floating_point and x.dtype.itemsize > 1)
        dense = (x for x in operands if self.op.signature.scalable(x.name) and x.bytes == x.elements * x.dtype.itemsize)
        return int(_PROVEN_SHARE * sum(x.bytes for x in dense if x.elements and self._needs_all_of(x.name)))

    def _needs_all_of(self, name: str) -> bool:
        """Whether a large change to any one of some random elements leads to a result that is wrong for this case."""
        tensors, rng = self._own_tensors(), random.Random(self.case.seed)
        x = tensors[name] = tensors[name].clone(memory_format=torch.contiguous_format)
        large = min(100 * float(x.abs().max()), torch.finfo(x.dtype).max)

        def matters(at: int, value: float) -> bool:
            before, x.view(-1)[at] = x.view(-1)[at].clone(), value
            try:
                results = self._run_forward(list(tensors.values()))
                if [result.shape for result in results] == [output.shape for output in self.expected[: len(results)]]:
                    self.judge(results)
            except AssertionError:
                return True
            except (RuntimeError, ValueError, Unsupported):  # the reference does not take such a value
                pass
            finally:
                x.view(-1)[at] = before
            return False

        places = (rng.randrange(x.numel()) for _ in range(_PROBES))
        return all(matters(at, large) or matters(at, -large) for at in places)

    def _traced_work(self) -> Work:
        named = self._own_tensors()
        private = self._writable(named)
        forward = trace_cost(
            lambda: self.results_of(self._apply(self.op.function, private), private), list(private.values())
        )
        return self._backward_work(named, forward.bytes_read) if self._times_backward else forward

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
            counts_weights=False,  # they are among the saved tensors
        )
        return Work(cost.bytes_read + min(sum(saved), input_bytes), cost.bytes_written, cost.flops)

    def _apply(self, function: Any, tensors: Tensors) -> Any:
        positional, keywords = self.bound(tensors)
        return function(*positional, **keywords)

    def _writable(self, tensors: Tensors) -> dict[str, Tensor]:
        return {name: copy_with_strides(x) if name in self._in_place else x for name, x in tensors.items()}

    def _differentiable(self, tensors: Tensors, frozen: Collection[str] = ()) -> tuple[dict[str, Tensor], list[Tensor]]:
        leaves = {name: tensors[name].detach().requires_grad_() for name in self.leaves if name not in frozen}
        return self._writable({**tensors, **leaves}), list(leaves.values())

    def _forward(self, function: Any, tensors: Tensors, frozen: Collection[str] = ()) -> tuple[list[Any], list[Tensor]]:
        """The results of a pass that autograd records, and the leaves of its graph."""
        with torch.enable_grad():
            given, leaves = self._differentiable(tensors, frozen)
            return self.results_of(self._apply(function, given), given), leaves

    def _first_results(self) -> list[Tensor]:
        """Run the reference, to learn what its outputs are."""
        tensors, case = self.tensors, self.case
        before = random_state(self.device)
        with first_run(
            case, self.device, lambda: self._first_forward({n: x.contiguous() for n, x in tensors.items()}), self._for
        ):
            results = self._first_forward(tensors)
        self.is_random = (after := random_state(self.device)) != before
        if self.is_random and self._first_forward(tensors) and random_state(self.device) == after:
            raise BadDeclaration(
                f"the reference of {case.op} seeds the global generator, so it draws the same on every call. Leave it "
                "unseeded, or give it a torch.Generator of its own if a variant must draw those very numbers"
            )
        outputs = results[: len(results) - len(self._in_place)]
        found = [Output(f"output {at}", tuple(x.shape), x.dtype) for at, x in enumerate(outputs)]
        if self.op.outputs and [(tuple(one.shape), one.dtype) for one in self._outputs] != [one[1:] for one in found]:
            raise BadDeclaration(f"the reference of {case.op} does not return what `outputs` declares for {case}")
        self._outputs = self._outputs or found
        return results

    def _first_forward(self, tensors: Tensors) -> list[Tensor]:
        """Checks that the reference keeps to its declaration."""
        with torch.enable_grad():
            given, _ = self._differentiable(tensors)
            versions = {name: writes_to(x) for name, x in given.items()}
            outputs = flattened(self._apply(self.op.function, given))
        for name, x in given.items():
            if writes_to(x) != versions[name] and name not in self._in_place:
                raise BadDeclaration(f"the reference of {self.case.op} writes to {name}; declare it with inplace=True")
        written = [given[name] for name in self._in_place]
        self._left_alone = [name for name in self._in_place if writes_to(given[name]) == versions[name]]
        for output in outputs:
            if not isinstance(output, Tensor):
                raise BadDeclaration(
                    f"the reference of {self.case.op} must return tensors, not {type(output).__name__}"
                )
        if not outputs and not written:
            raise BadDeclaration(f"the reference of {self.case.op} returns nothing, and no input has inplace=True")
        # A function that only hands back its in-place tensors might as well return None, and so may its variants.
        return written if all(any(output is x for x in written) for output in outputs) else [*outputs, *written]

    def results_of(self, returned: Any, tensors: Tensors) -> list[Any]:
        count = len(self._outputs)
        outputs = flattened(returned) if count else []
        if self.op.function is None and (len(outputs) != count or isinstance(returned, tuple | list) == (count == 1)):
            names = ", ".join(output.name for output in self._outputs)
            raise WrongResult(f"the return value has the wrong form: it must be {names}", Kind.FORM)
        if len(outputs) != count:
            raise WrongResult(
                f"the return value has the wrong form: it has {len(outputs)} outputs, not {count}",
                Kind.FORM,
            )
        return [*outputs, *(tensors[name] for name in self._in_place)]

    def _backward_call(
        self, function: Callable[..., Any], restore: Callable[[], None], asked: Concessions, frozen: Tensors
    ) -> Call:
        results: list[Any] = []
        leaves: list[Tensor] = []
        cotangents = dict(self._cotangents)

        def forward() -> None:
            results[:], leaves[:] = self._forward(function, self.tensors, frozen)
            for at in [at for at in cotangents if not getattr(results[at], "requires_grad", False)]:
                if frozen:  # it may depend on the frozen inputs alone
                    del cotangents[at]
                else:
                    raise WrongResult(
                        f"{self._names[at]} has no gradient: autograd does not reach it. A variant without a backward "
                        "pass needs supports=lambda case: not case.backward",
                        Kind.NO_GRADIENT,
                        tensor=self._names[at],
                    )
            if any(results[at].shape != cotangent.shape for at, cotangent in self._cotangents.items()):
                self.judge([result.detach() for result in results], asked)
                raise Unsupported("its outputs have other valid shapes than the reference's, so no gradient fits both")

        def collect(found: Sequence[Tensor | None]) -> list[Any]:
            plain = (result.detach() if type(result) is Tensor else result for result in results)
            own = iter(zeros_for_unused(found, leaves))
            return [*plain, *(frozen[name] if name in frozen else next(own) for name in self.leaves)]

        return Call(partial(gradients, results, cotangents, leaves), collect, restore, asked, forward)

    @property
    def _names(self) -> list[str]:
        return [output.name for output in self.expected]

    def _own_tensors(self) -> dict[str, Tensor]:
        """The inputs as they were built, in memory that no variant sees."""
        return dict(zip(self.tensors, self.originals(), strict=False))

    def _run_forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        given = self._writable(dict(zip(self.tensors, tensors, strict=True)))
        return [result.detach() for result in self.results_of(self._apply(self.op.function, given), given)]

    def _run_comparably(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return _comparable(self._run_forward(tensors))

    def _run_backward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        results, leaves = self._forward(self.op.function, dict(zip(self.tensors, tensors, strict=False)))
        cotangents = dict(zip(self._cotangents, tensors[len(self.tensors) :], strict=True))
        found = zeros_for_unused(gradients(results, cotangents, leaves), leaves)
        return _comparable(result.detach() for result in (*results, *found))

    @cached_property
    def _of_backward(self) -> Expectation | RandomExpectation:
        inputs, before = self.originals(), random_state(self.device)
        with first_run(
            self.case,
            self.device,
            lambda: self._run_backward([x.contiguous() for x in inputs]),
            lambda case: self._for(case)._of_backward,
        ):
            own = self._run_backward(inputs)
        if random_state(self.device) != before:
            partners = dict(zip(self._cotangents, inputs[len(self.tensors) :], strict=True))
            partners |= enumerate(map(self._own_tensors().__getitem__, self.leaves), len(own) - len(self.leaves))
            return self._random(self._run_backward, inputs, own, partners)
        return Expectation(self._run_backward, inputs, self._names, own, self._names[-len(self.leaves) :])

    @cached_property
    def _users_check(self) -> Check:
        assert self.op.oracle is not None
        positional, keywords = self.bound(self._own_tensors())
        try:
            check = self.op.oracle(self.op.signature.with_defaults(self.case), *positional, **keywords)
        except TypeError as error:
            check, cause = None, f" ({error})"
        else:
            cause = ""
        if not callable(check):
            raise BadDeclaration(
                f"the oracle of {self.case.op} must take the case and the arguments, and return check(*outputs){cause}"
            )
        return check


def _comparable(results: Iterable[Tensor]) -> list[Tensor]:
    return list(map(comparable, results))


def _comparable_shape(output: Output) -> Sequence[int]:
    return comparable(torch.empty(output.shape, dtype=output.dtype, device="meta")).shape


def _bytes_of(outputs: Sequence[Output]) -> int:
    return sum(math.prod(shape) * dtype.itemsize for _, shape, dtype in outputs)
