"""Calls a variant on new data at the old address, which exposes cached answers and work left on another stream."""

from bakeoff.harness.common import Failure, Kind, WrongResult
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.checks.judge import Returned, require_unchanged
from bakeoff.harness.ops.arguments import Arguments, Call

# Long enough for Python to queue a variant's kernels, so that one on another stream starts too early.
PRODUCER_DELAY_US = 500

CACHED = Failure(
    Kind.CACHED_ANSWER, "a cached answer came back", "after new data was written to the input, it still answers the old"
)
_EARLY = Failure(
    Kind.OTHER_STREAM, "work ran on another stream", "it read the input before the current stream had written it"
)


def audit(call: Call, inputs: Arguments, second: Arguments, device: Device, delay_us: float = 0) -> None:
    """`call` has just given the right answer for `inputs`.

    Now a slow kernel on its stream copies `second` over them, and the call must give the right answer for that.
    """
    device.hold(max(delay_us, PRODUCER_DELAY_US))
    inputs.overwrite(second)
    returned = Returned(call(), call, device)
    try:
        require_unchanged(inputs, call.concessions)
        returned.verify(second)
    except WrongResult as error:
        raise WrongResult(_diagnosis(error.failure, returned, call, inputs, second, device)) from None
    inputs.restore()


def names_a_cause(error: WrongResult) -> bool:
    """Whether a failed audit has found out why the result was wrong."""
    return error.failure in (CACHED, _EARLY)


def _diagnosis(
    problem: Failure, returned: Returned, call: Call, inputs: Arguments, second: Arguments, device: Device
) -> Failure:
    if inputs.changed() or problem.kind == Kind.UNFINISHED:
        return problem
    # The new data has arrived by now, so a call that was merely early gets it right this time.
    result = call()
    device.synchronize()
    again = Returned(result, call, device)
    if not again.problem(inputs):
        return CACHED
    if not device.is_cpu and not again.problem(second) and not returned.problem(inputs):
        return _EARLY
    return problem.but(occasion=f"on a later call, with the data of seed {second.case.seed}")
