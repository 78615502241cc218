"""What bounds a call: the host, its launches, memory or compute."""

from collections.abc import Mapping
from typing import Any

from bakeoff.harness.report.profiling.timeline import Timeline

# What calling one of torch's operators costs on a CPU, whatever it does.
_OPERATOR_US = 2.0


def bound(row: Mapping[str, Any], line: Timeline, environment: Mapping[str, Any]) -> tuple[str, str]:
    """One of "host", "launches", "memory" and "compute", and the reason. `row` was timed without a profiler."""
    time_us, launch_us = row["time_us"], environment["launch_us"]
    busy_us = sum(step.step_us for step in line.steps)
    if environment["device"] == "cpu":
        if (overhead_us := _OPERATOR_US * max(len(line.steps), 1)) >= time_us / 2:
            return "host", f"calling {max(len(line.steps), 1)} operators takes about {overhead_us:,.0f} us by itself"
    else:
        host_us = row["host_us"]
        if line.syncs and busy_us < time_us / 2:
            return "host", f"the device waits for the host, which waits for it {line.syncs} times"
        if host_us > time_us:
            return "host", f"queueing the call takes {host_us:,.1f} us, which is longer than the device needs"
        if environment["timer"] == "wall" and busy_us < time_us / 2:
            return "host", f"the device is busy for only {busy_us:,.1f} us"
        if len(line.steps) * launch_us >= time_us / 2:
            return (
                "launches",
                f"{len(line.steps)} launches of an empty kernel would take {len(line.steps) * launch_us:,.1f} us",
            )
    memory_us = row["gb_per_s"] * time_us * 1e3 / environment["bytes_per_us"]
    is_compute = row["floor_us"] - launch_us > 1.01 * memory_us
    what, rate = (
        ("compute", f"{row['tflop_per_s']:.3g} TFLOP/s") if is_compute else ("memory", f"{row['gb_per_s']:,.1f} GB/s")
    )
    room = (
        "" if row["floor_share"] >= 0.5 else "; it does more work than the op needs, or leaves the device partly idle"
    )
    return what, f"it reaches {rate}, {row['floor_share']:.0%} of what {what} allows{room}"
