"""Calls a variant of a random op as often as the test of its distribution asks."""

import time

from bakeoff.harness.common import off_the_clock
from bakeoff.harness.common.generators import seed_all
from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.packed import comparable
from bakeoff.harness.measure.checks.judge import plain_tensors, require_forms, require_unchanged
from bakeoff.harness.ops.arguments import Arguments, Call
from bakeoff.harness.ops.oracle.shapes import require_shapes

# The timeout is for one call, so its clock is started again this often.
_RESTART_SECONDS = 0.1


def require_distribution(call: Call, inputs: Arguments, data: Arguments, device: Device) -> None:
    """`call` runs on the memory of `inputs`, which holds `data`. Nothing is done unless the reference is random."""
    backward = call.forward is not None
    with off_the_clock():
        chance = data.chance(backward=backward)
        wanted = data.weigh([], call.concessions, backward=backward) if chance else 0
    if chance is None:
        return
    seed_all(data.case.seed, device.torch)  # a variant that takes its seeds from them then repeats its verdict
    shapes, names = [one.shape for one in data.expected], [one.name for one in data.expected]
    while wanted:
        summaries, restarted = [], time.monotonic()
        for _ in range(wanted):
            results = plain_tensors(call.collect(call()))
            require_forms(results, data.expected, data.device)
            require_shapes(results, shapes, names)
            summaries.append(chance.summary([comparable(result.detach()) for result in results]))
            if time.monotonic() > restarted + _RESTART_SECONDS:
                with off_the_clock():
                    restarted = time.monotonic()
        device.reset_settings()
        require_unchanged(inputs, call.concessions)
        with off_the_clock():
            wanted = data.weigh(chance.stacked(summaries), call.concessions)
