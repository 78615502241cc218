"""How long a call takes: the timers, when to stop sampling, and the floor. Importing it loads no torch."""

TIMERS = ("cold", "graph", "wall")
