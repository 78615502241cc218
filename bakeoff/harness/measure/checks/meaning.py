"""Asks the reference whether it is meant for a case that the fuzzer has guessed at."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bakeoff.harness.common import BadDeclaration, Unsupported
from bakeoff.harness.common.bits import bits
from bakeoff.harness.ops import Case, Meaning, Op, expression, inputs_of, products, values_of
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.values import PADDED, POISONED

# An index tensor with more elements is not shown.
_MOST_SHOWN = 32


def meaning_of(op: Op, case: Case, device: torch.device) -> Meaning:
    padded = [name for name, x in inputs_of(case).items() if x.values.startswith(PADDED)]
    poisoned = [name for name, x in inputs_of(case).items() if x.values == POISONED]
    try:
        # On a GPU, an index that is out of range would end the process.
        inputs = Arguments(op, case, torch.device("cpu") if padded else device)
    except (BadDeclaration, Unsupported):
        return Meaning.REFUSED
    if inputs.lacks_an_answer:
        return Meaning.NOT_FINITE
    is_meant = all(inputs.tensors[name].isnan().any() for name in poisoned)
    return Meaning.MEANT if is_meant and all(_is_skipped(inputs, name) for name in padded) else Meaning.REFUSED


def _is_skipped(inputs: Arguments, name: str) -> bool:
    """Whether a negative index stands for no element. Most references take one, but to count from the end."""
    indices, own = inputs.tensors[name], inputs.own_results()
    below = int(expression(str(inputs.op.signature.spec_of(name).below)).evaluate(products(values_of(inputs.case))))

    def results(index: int) -> Sequence[Tensor] | None:
        try:
            return inputs.results_with(name, indices.masked_fill(indices < 0, index))
        except Exception:
            return None

    padding = int(indices.min())
    if padding >= 0 or _are_equal(own, results(padding % below)) or _are_equal(own, results(0)):
        return False
    # An index that is only computed with gives another result for each value.
    further = results(padding - 1)
    return further is None or _are_equal(further, own) or _are_equal(further, results((padding - 1) % below))


def _are_equal(results: Sequence[Tensor], others: Sequence[Tensor] | None) -> bool:
    return others is not None and all(torch.equal(bits(a), bits(b)) for a, b in zip(results, others, strict=True))


def small_integers(op: Op, case: Case, device: torch.device) -> dict[str, str]:
    """The values of each input that holds a few indices, lengths or flags."""
    tensors = Arguments(op, case, device).tensors
    is_shown = {name: 0 < x.numel() <= _MOST_SHOWN and not x.is_floating_point() for name, x in tensors.items()}
    return {name: str(x.tolist()) for name, x in tensors.items() if is_shown[name]}
