"""New cases near those of a spec."""

import math
import random

from bakeoff.harness.core import Case, InvalidArgument, NamedSignature, Signature
from bakeoff.harness.core.case import inputs_of, with_setting
from bakeoff.harness.core.layouts import step_names
from bakeoff.harness.core.solver import nearest_sizes
from bakeoff.harness.core.tensor_files import is_file
from bakeoff.harness.specs.sizes import SIZE_KINDS, draw_size

# A new shape has each size within this factor of a spec's case.
_SPREAD = 3


def neighbour(op: Signature, parent: Case, most_elements: int, rng: random.Random) -> Case:
    """A valid case with other sizes, or else the parent. A size of 1 stays 1."""
    kind = rng.choice(SIZE_KINDS)
    if isinstance(op, NamedSignature):
        return _with_named_sizes(op, parent, most_elements, kind, rng)
    shape = list(parent.shape)
    for axis in rng.sample(range(len(shape)), len(shape)):
        if shape[axis] > 1:
            room = most_elements // max(math.prod(shape) // shape[axis], 1) or 1
            shape[axis] = _near(shape[axis], room, kind, rng)
    counts = {
        a.name: _near(getattr(parent, a.name), a.most(shape[parent.dim]), kind, rng) for a in op.args if a.is_count
    }
    return _resizable(op, parent).replace(shape=tuple(shape), calls=1, **counts)


def _with_named_sizes(op: NamedSignature, parent: Case, most_elements: int, kind: str, rng: random.Random) -> Case:
    keys = dict(parent.args) | {"dtype": str(parent.dtype)}
    free = {name: size for name in op.size_names if (size := int(keys[name])) > 1}
    target = keys | {name: _near(size, size * _SPREAD, kind, rng) for name, size in free.items()}
    bounds = {name: (max(size // _SPREAD, 1), size * _SPREAD) for name, size in free.items()}
    found = nearest_sizes(op, target, free=free, bounds=bounds, most_elements=most_elements, rng=rng)
    try:
        return op.case(_resizable(op, parent).to_data() | found) if found else parent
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
