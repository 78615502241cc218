"""Runs for people: as text, as figures and as one HTML page."""

import lazy_loader

# Public, as bakeoff.plot.
__getattr__, _, _ = lazy_loader.attach(__name__, ["plot"])
