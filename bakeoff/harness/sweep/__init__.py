"""A sweep: every chosen variant on every case of a spec, into a run file."""

from bakeoff.harness.sweep.run import Progress, Sweep, open_sweep

__all__ = ["Progress", "Sweep", "open_sweep"]
