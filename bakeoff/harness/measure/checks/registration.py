"""Has torch's `opcheck` test what a `torch.library` op declares: its schema, autograd formula and fake kernel."""

import re
import warnings
from typing import Any

import torch

from bakeoff.harness.common import Failure, Kind, WrongResult, off_the_clock
from bakeoff.harness.common.internals import library_operator
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.measure.checks.judge import takes_backward
from bakeoff.harness.ops import Variant
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.layouts import is_sparse, overlaps

_RULES = {
    "test_schema": "its schema is untrue",
    "test_autograd_registration": "its autograd registration is faulty",
    "test_faketensor": "its fake kernel disagrees with it",
    "test_aot_dispatch_dynamic": "it cannot be traced with dynamic shapes",
}
# It takes about a second, so it runs once for each dtype.
_SLOW = "test_aot_dispatch_dynamic"
# opcheck makes several copies of each input.
_MOST_BYTES = 2**28
# The oracle judges the values. opcheck's own tolerance would refuse atomic adds and random numbers.
_ANY_VALUES: dict[str, Any] = {"rtol": 0.0, "atol": 1e300}
# An op need not have a fake kernel, and opcheck itself lacks kernels for some dtypes.
_NO_VERDICT = re.compile(r"UnsupportedOperatorException|no fake impl|with Meta tensors|not implemented for '")

_traced: set[tuple[Variant, str, bool]] = set()


def require_registration(variant: Variant, inputs: Arguments) -> None:
    """Nothing is done unless the variant's function is such an op."""
    operator, case = library_operator(variant.function), inputs.case
    if operator is None or operator.namespace == "aten" or case.input_bytes > _MOST_BYTES:
        return
    if any(is_sparse(x.shape, x.stride()) or overlaps(x.shape, x.stride()) for x in inputs.tensors.values()):
        return
    backward = takes_backward(variant, inputs)
    is_traced = (key := (variant, str(case.dtype), backward)) in _traced or inputs.lacks_an_answer
    for test in (test for test in _RULES if test != _SLOW or not is_traced):
        positional, keywords = inputs.bound(inputs.private(differentiable=backward))
        try:
            with off_the_clock(), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
                torch.library.opcheck(
                    operator, positional, keywords | dict(variant.params), test_utils=test, **_ANY_VALUES
                )
        except Exception as error:
            cause = error.__cause__ or error
            if is_out_of_memory(cause) or _NO_VERDICT.search(repr(cause)):
                return
            details = f"{' '.join(str(cause).split())[:300]} (torch.library.opcheck, {test})"
            raise WrongResult(Failure(Kind.REGISTRATION, _RULES[test], details)) from None
    _traced.update([] if is_traced else [key])
