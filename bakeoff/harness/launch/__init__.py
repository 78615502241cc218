"""Compiles kernels and launches them, on a GPU or on a CPU."""

import lazy_loader

# Public, as bakeoff.cpu and bakeoff.cuda.
__getattr__, _, _ = lazy_loader.attach(__name__, ["cpu", "cuda"])
