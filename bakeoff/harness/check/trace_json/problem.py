"""A definition with its workloads, on a device: its inputs, and its reference as a function of the tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.check.kernelbench.inputs import GIVEN
from bakeoff.harness.check.kernelbench.source import Source, blaming
from bakeoff.harness.check.trace_json.definition import Definition
from bakeoff.harness.check.trace_json.inputs import draw_inputs
from bakeoff.harness.check.trace_json.workloads import CUSTOM, Workload, by_size
from bakeoff.harness.common import InvalidArgument, Kind, WrongResult, cached_file, off_the_clock
from bakeoff.harness.common.generators import random_state, seed_all
from bakeoff.harness.common.internals import writes_to
from bakeoff.harness.common.packed import FLOAT4
from bakeoff.harness.ops.layouts import layout_of, overlaps

Sizes = Mapping[str, int]
# From the tensors, the number of the workload and the sizes, to the outputs.
ProblemFunction = Callable[[Sequence[Tensor], int, Sizes], list[Any]]


class TraceProblem:
    """`tensors` names the inputs that are tensors, `written` the in-place ones, and `halved` the packed ones whose
    declared shapes count values, not bytes.
    """

    def __init__(self, definition: Definition, workloads: Mapping[int, Workload], device: torch.device) -> None:
        self.definition, self.workloads, self.device = definition, workloads, device
        self._drawn: tuple[object, dict[str, Any]] = None, {}
        self._scalars: dict[object, dict[str, Any]] = {}
        self._has_fixed_draw = False
        text = definition.reference
        self._file = cached_file("reference", ".py", text, lambda target: target.write_text(text, "utf-8"))
        with blaming(self._file, f"{definition.path}: its reference"):
            self._globals = Source(self._file).run({})
            for name in filter(None, ["run", definition.custom_inputs]):
                if not callable(self._globals.get(name)):
                    raise InvalidArgument(f"{definition.path}: its reference defines no {name}")
            self._try_out(by_size(definition, workloads)[0])

    def _try_out(self, number: int) -> None:
        workload = self.workloads[number]
        first, second = (self._draw(number, workload.sizes, seed, GIVEN) for seed in (0, 1))
        self.tensors = [name for name, value in first.items() if isinstance(value, Tensor)]
        forms = {name: self.definition.inputs[name] for name in self.tensors if first[name].dtype == FLOAT4}
        self.halved = {name for name, form in forms.items() if first[name].shape != form.shape(workload.sizes)}
        self.is_strided = not all(first[name].is_contiguous() for name in self.tensors)
        # A call cannot tell the seed, so its scalars are those of one draw. Custom tensors must then fit those.
        custom = [name for name in first if name not in self.tensors and workload.kinds[name] == CUSTOM]
        self._has_fixed_draw = any(first[name] != second[name] for name in custom)
        versions, before = {name: writes_to(first[name]) for name in self.tensors}, random_state(self.device)
        with self.autograd():
            self.outputs_of(self.reference(*first.values()))
        self.is_random = random_state(self.device) != before
        self.written = {name for name, version in versions.items() if writes_to(first[name]) != version}

    def _draw(self, number: int, sizes: Sizes, seed: int, how: str) -> dict[str, Any]:
        seed_all(seed, self.device)
        custom = self._globals.get(self.definition.custom_inputs or "")
        return draw_inputs(self.definition, self.workloads[number], sizes, how, custom, self.device)

    def drawn(self, number: int, sizes: Sizes, seed: int, how: str = GIVEN) -> dict[str, Any]:
        """All of a case's inputs come from one draw, since custom ones may depend on each other."""
        if (key := (number, *sizes.values())) not in self._scalars:
            inputs = self._draw(number, sizes, 0, GIVEN)
            self._scalars[key] = {name: value for name, value in inputs.items() if name not in self.tensors}
        if self._drawn[0] != (key, seed, how):
            self._drawn = None, {}
            self._drawn = (key, seed, how), self._draw(number, sizes, 0 if self._has_fixed_draw else seed, how)
        return self._drawn[1]

    def autograd(self) -> torch.set_grad_enabled:
        """FlashInfer calls a function with autograd off. SOL-ExecBench leaves it on, and some functions use it."""
        return torch.set_grad_enabled(not next(iter(self.workloads.values())).is_flashinfers)

    def layouts(self, number: int, sizes: Sizes) -> dict[str, str]:
        """Of the custom inputs that are not contiguous. Those whose elements overlap are passed as dense copies."""
        inputs = self.drawn(number, sizes, 0) if self.is_strided else {}
        strided = ((name, x) for name, x in inputs.items() if name in self.tensors and not x.is_contiguous())
        return {name: layout_of(x.shape, x.stride(), 0) for name, x in strided if not overlaps(x.shape, x.stride())}

    def arguments(self, tensors: Sequence[Tensor], number: int, sizes: Sizes) -> list[Any]:
        """A call's arguments, in the definition's order."""
        if (key := (number, *sizes.values())) not in self._scalars:
            with off_the_clock():
                self.drawn(number, sizes, 0)
        inputs = self._scalars[key] | dict(zip(self.tensors, tensors, strict=False))
        return [inputs[name] for name in self.definition.inputs]

    def outputs_of(self, returned: Any) -> list[Any]:
        """What a function returned, in the definition's order, and with tensors for numbers."""
        forms = self.definition.outputs
        if isinstance(returned, dict):
            returned = [returned[name] for name in forms if name in returned]
        values = list(returned) if isinstance(returned, tuple | list) else [] if returned is None else [returned]
        if len(values) != len(forms):
            raise WrongResult(
                f"the return value has the wrong form: it has {len(values)} outputs, not {len(forms)}", Kind.FORM
            )
        values = [value.detach() if type(value) is Tensor and value.requires_grad else value for value in values]
        return [
            torch.tensor(value, dtype=form.dtype.torch, device=self.device) if isinstance(value, int | float) else value
            for value, form in zip(values, forms.values(), strict=True)
        ]

    def as_function(self, run: Callable[..., Any] | None = None) -> ProblemFunction:
        """The reference, or another function that returns its outputs, as a function of the problem's tensors."""

        def function(tensors: Sequence[Tensor], number: int, sizes: Sizes) -> list[Any]:
            with self.autograd():
                return self.outputs_of((run or self.reference)(*self.arguments(tensors, number, sizes)))

        return function

    @property
    def reference(self) -> Callable[..., Any]:
        return self._globals["run"]
