"""The built-in ops and their variants. Importing this package registers them, and compiles nothing."""

from bakeoff.variants import topk

__all__ = ["topk"]
