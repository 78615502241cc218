"""Figures from a run. Each function takes rows of `bakeoff.load`, of one op in one environment."""

from bakeoff.harness.report.plot.curves import time_against_n
from bakeoff.harness.report.plot.dispatch import regret
from bakeoff.harness.report.plot.history import trend
from bakeoff.harness.report.plot.maps import speedup_map, winner_map
from bakeoff.harness.report.plot.params import params_map
from bakeoff.harness.report.plot.rates import error_against_speedup, throughput
from bakeoff.harness.report.plot.roofline import roofline
from bakeoff.harness.report.plot.spreads import peak_memory, speedups

__all__ = [
    "error_against_speedup",
    "params_map",
    "peak_memory",
    "regret",
    "roofline",
    "speedup_map",
    "speedups",
    "throughput",
    "time_against_n",
    "trend",
    "winner_map",
]
