"""One call of a variant under torch's profiler, or under Nsight Compute."""

import torch
from torch.autograd.profiler import profile, record_function  # torch.profiler would take seconds to import Inductor

from bakeoff.harness.common.machine import Device
from bakeoff.harness.ops.arguments import Call

_WARM_UP_CALLS = 3


def write_trace(call: Call, device: Device, label: str, path: str, is_timed: bool) -> None:
    """A Chrome trace, in which an annotation named `label` spans the call."""
    accelerator = None if device.is_cpu else device.type
    # The profiler's own first launch is slow, so it is started once for nothing.
    for is_kept in (False, True) if is_timed else (True,):
        _warm_up(call, device)
        with profile(use_device=accelerator, use_kineto=True, profile_memory=True) as profiler:
            with record_function(label):
                result = call.run()
            device.synchronize()
        del result
        if is_kept:
            profiler.export_chrome_trace(path)


def run_for_ncu(call: Call, device: Device) -> None:
    """Under `ncu --profile-from-start off`, only this call is profiled."""
    _warm_up(call, device)
    with torch.cuda.profiler.profile():
        call.run()
        device.synchronize()


def _warm_up(call: Call, device: Device) -> None:
    for _ in range(_WARM_UP_CALLS):
        call()
    call.prepare()
    device.synchronize()
