"""From a case to tensors."""

from bakeoff.harness.inputs.build import Inputs, bits

__all__ = ["Inputs", "bits"]
