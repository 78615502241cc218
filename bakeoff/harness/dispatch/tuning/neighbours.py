"""New cases near those of a spec."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, Signature, inputs_of, is_file, nearest_sizes, step_names, with_setting
from bakeoff.harness.ops.ranks import rank_of
from bakeoff.harness.runs.specs.sizes import SIZE_KINDS, draw_size

# A new shape has each size within this factor of a spec's case.
_SPREAD = 3
# A size with this many values in a spec, all multiples of a power of two, is taken to be so in the program too.
_FEWEST_FOR_A_MULTIPLE, _LARGEST_MULTIPLE = 6, 128


def multiples_in(op: Signature, cases: Sequence[Case]) -> dict[str, int]:
    """The power of two that divides all values of each axis in one op's cases.

    Kernels for sizes that are not such multiples are often compiled apart, and rank differently.
    """
    values: defaultdict[str, set[int]] = defaultdict(set)
    for case in cases:
        for name, size in rank_of(op, case).values(case).items():
            if name not in (*op.defaults, *op.counts, "dtype"):
                values[name].add(size)
    return {
        name: math.gcd(_LARGEST_MULTIPLE, *own) for name, own in values.items() if len(own) >= _FEWEST_FOR_A_MULTIPLE
    }


def neighbour(
    op: Signature, parent: Case, most_elements: int, rng: random.Random, multiples: Mapping[str, int] = {}
) -> Case:
    """A valid case with other sizes, or else the parent. An axis of length 1 stays so."""
    fixed, kind = rank_of(op, parent), rng.choice(SIZE_KINDS)
    values = fixed.values(parent)
    free = {name: values[name] for name in fixed.signature.size_names if values[name] > (name not in op.counts)}

    def near(size: int, multiple: int) -> int:
        steps = size // multiple
        return multiple * draw_size(rng, max(steps // _SPREAD, 1), steps * _SPREAD, kind if multiple == 1 else "any")

    target = values | {name: near(size, multiples.get(name, 1)) for name, size in free.items()}
    bounds = {name: (max(size // _SPREAD, 1), size * _SPREAD) for name, size in free.items()}
    found = nearest_sizes(fixed.signature, target, free=free, bounds=bounds, most_elements=most_elements, rng=rng)
    if not found or any(found[name] % multiples.get(name, 1) for name in free):
        return parent
    try:
        return op.case(_resizable(op, parent).to_data() | fixed.keys(found))
    except InvalidArgument:  # a layout that the new sizes do not allow
        return parent


def _resizable(op: Signature, case: Case) -> Case:
    """Explicit strides and files fit one shape. Of the strides, the order of the axes is kept."""
    for name, x in inputs_of(case).items():
        if "strides" in step_names(x.layout):
            order = sorted(range(len(x.shape)), key=[-stride for stride in x.strides].__getitem__)
            case = with_setting(case, "layout", name, "permuted:" + ",".join(map(str, order)))
        if is_file(x.values):
            case = with_setting(case, "values", name, op.patterns_of(name, x.dtype)[0])
    return case
