"""Guesses which cases a kernel runs without compiling anew.

Triton compiles for each dtype and constant, and for whether a size, a stride or an address is 1 or a multiple of 16.
Block sizes mostly follow the next power of two of a size. Values and seeds never count.
"""

import random
from collections.abc import Iterator

from bakeoff.harness.fuzz.cases import tensors
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.ops import Case

_DIVISOR = 16


def sizes_like(size: int) -> range:
    """The sizes that have this one's next power of two and its remainder, in ascending order."""
    if size <= _DIVISOR:
        return range(size, size + 1)
    half = 2 ** ((size - 1).bit_length() - 1)
    return range(half + 1 + (size - 1) % _DIVISOR, 2 * half + 1, _DIVISOR)


def siblings(space: Space, rng: random.Random, case: Case) -> Iterator[Case]:
    """The case with other values, and mostly with other sizes too. Each is inside the limits that the case is inside.

    The length of a row stays, since many kernels take that as a constant.
    """
    sizer = space.sizer_for(case)
    values, kept = sizer.fixed.values(case), sizer.lengths_of(space.op.inputs[0].name)
    free = [name for name in sizer.free if name not in kept and not space.steering.cases]
    limits = [limit for own in space.limits.values() for limit in own if space.is_inside(limit, case)]
    for names in ([], free, free):
        sizes = sizer.fixed.keys(values | {name: rng.choice(sizes_like(values[name])) for name in names})
        data = {"values": tensors.draw_values(rng, space.op, case), "seed": rng.randrange(256)}
        other = space.changed(case, sizes | data)
        if other and other != case and all(space.is_inside(limit, other) for limit in limits):
            yield other
