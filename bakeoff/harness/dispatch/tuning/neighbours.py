"""New cases near those of a spec."""

import math
import random
from collections.abc import Mapping, Sequence

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, Signature, inputs_of, sizes_of
from bakeoff.harness.ops.case import with_setting
from bakeoff.harness.ops.layouts import step_names
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.solver import nearest_sizes
from bakeoff.harness.ops.tensor_files import is_file
from bakeoff.harness.runs.specs.sizes import SIZE_KINDS, draw_size

# A new shape has each size within this factor of a spec's case.
_SPREAD = 3
# A size with this many values in a spec, all multiples of a power of two, is taken to be so in the program too.
_FEWEST_FOR_A_MULTIPLE, _LARGEST_MULTIPLE = 6, 128


def multiples_in(cases: Sequence[Case]) -> dict[str, int]:
    """The power of two that divides all values of each named size in one op's cases.

    Kernels for sizes that are not such multiples are often compiled apart, and rank differently.
    """
    sizes = [sizes_of(case) for case in cases if case.is_named]
    values = {name: {own[name] for own in sizes} for name in (sizes[0] if sizes else ())}
    return {
        name: math.gcd(_LARGEST_MULTIPLE, *own) for name, own in values.items() if len(own) >= _FEWEST_FOR_A_MULTIPLE
    }


def neighbour(
    op: Signature, parent: Case, most_elements: int, rng: random.Random, multiples: Mapping[str, int] | None = None
) -> Case:
    """A valid case with other sizes, or else the parent. A size of 1 stays 1. `multiples` are for named sizes."""
    if isinstance(op, NamedSignature):
        return _with_named_sizes(op, parent, most_elements, multiples or {}, rng)
    kind = rng.choice(SIZE_KINDS)
    shape = list(parent.shape)
    for axis in rng.sample(range(len(shape)), len(shape)):
        if shape[axis] > 1:
            room = most_elements // max(math.prod(shape) // shape[axis], 1) or 1
            shape[axis] = _near(shape[axis], room, kind, rng)
    counts = {
        a.name: _near(getattr(parent, a.name), a.most(shape[parent.dim]), kind, rng) for a in op.args if a.is_count
    }
    return _resizable(op, parent).replace(shape=tuple(shape), calls=1, **counts)


def _with_named_sizes(
    op: NamedSignature, parent: Case, most_elements: int, multiples: Mapping[str, int], rng: random.Random
) -> Case:
    keys, kind = dict(parent.args) | {"dtype": str(parent.dtype)}, rng.choice(SIZE_KINDS)
    free = {name: size for name in op.size_names if (size := int(keys[name])) > 1}

    def near(size: int, multiple: int) -> int:
        steps = size // multiple
        return multiple * _near(steps, steps * _SPREAD, kind if multiple == 1 else "any", rng)

    target = keys | {name: near(size, multiples.get(name, 1)) for name, size in free.items()}
    bounds = {name: (max(size // _SPREAD, 1), size * _SPREAD) for name, size in free.items()}
    found = nearest_sizes(op, target, free=free, bounds=bounds, most_elements=most_elements, rng=rng)
    if not found or any(int(found[name]) % multiples.get(name, 1) for name in free):
        return parent
    try:
        return op.case(_resizable(op, parent).to_data() | found)
    except InvalidArgument:  # a layout that the new sizes do not allow
        return parent


def _near(size: int, most: int, kind: str, rng: random.Random) -> int:
    most = min(size * _SPREAD, most)
    return draw_size(rng, min(max(size // _SPREAD, 1), most), most, kind) if size and most else 0


def _resizable(op: Signature, case: Case) -> Case:
    """Explicit strides and files fit one shape. Of the strides, the order of the axes is kept."""
    for name, x in inputs_of(case).items():
        if "strides" in step_names(x.layout):
            order = sorted(range(len(x.shape)), key=[-stride for stride in x.strides].__getitem__)
            case = with_setting(case, "layout", name, "permuted:" + ",".join(map(str, order)))
        if is_file(x.values):
            case = with_setting(case, "values", name, Case.values if case.is_named else op.patterns[0])
    return case
