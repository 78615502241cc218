"""The data that a case's timed calls see. It changes from call to call, so that replaying an answer saves no time."""

import itertools
from functools import cached_property

from bakeoff.harness.common import off_the_clock
from bakeoff.harness.ops.arguments import Arguments

# With three, the median is the time of one of them even if their times differ. Large inputs get two, to save memory.
_ROTATED, _LARGE_BYTES = 3, 2**30
# Added to a case's seed, these give seeds that it has not used. torch's CPU generator keeps only a seed's low 32 bits.
_unseen_steps = itertools.count(2**31)


class Datasets:
    """Variants run on the memory of `inputs`. Every other dataset is copied there."""

    def __init__(self, inputs: Arguments) -> None:
        self.inputs = inputs
        count = _ROTATED - (inputs.case.input_bytes > _LARGE_BYTES)
        self.rotated = [inputs, *(inputs.reseeded(inputs.case.seed + step) for step in range(1, count))]
        self._rotation = itertools.cycle(self.rotated)

    def load_next(self) -> None:
        self.inputs.overwrite(next(self._rotation))

    def of_seed(self, seed: int) -> Arguments:
        with off_the_clock():
            return self.inputs.reseeded(seed)

    def unseen(self) -> Arguments:
        return self.of_seed(self.inputs.case.seed + next(_unseen_steps))

    @cached_property
    def held_out(self) -> Arguments:
        """A dataset outside the rotation, which each variant sees only once."""
        return self.unseen()
