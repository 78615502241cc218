"""Compiles, caches and launches our CPU kernels, as steps of a plan.

numba compiles a kernel once, to machine code that needs nothing of numba's. It then runs on torch's own threads.
"""

from bakeoff.harness.launch.cpu.program import Program, lacks
from bakeoff.harness.launch.cpu.threads import allow_threads_after_the_fork, threads_for
