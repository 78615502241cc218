"""The stages of the flow. Nothing in here knows an op or a kernel by name."""

import lazy_loader

# These two are public, as bakeoff.cuda and bakeoff.plot.
__getattr__, _, _ = lazy_loader.attach(__name__, ["cuda", "plot"])
