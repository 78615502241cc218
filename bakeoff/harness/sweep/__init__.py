"""A sweep: every chosen variant on every case of a spec, into a run file."""

from bakeoff.harness.sweep.run import Progress, sweep

__all__ = ["Progress", "sweep"]
