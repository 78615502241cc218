"""Figures from a run. Each function takes rows of `bakeoff.load`, of one op in one environment."""

from bakeoff.harness.plot.curves import time_against_n
from bakeoff.harness.plot.dispatch import regret
from bakeoff.harness.plot.maps import speedup_map, winner_map
from bakeoff.harness.plot.spreads import peak_memory, speedups

__all__ = ["peak_memory", "regret", "speedup_map", "speedups", "time_against_n", "winner_map"]
