"""From a case to tensors."""

from bakeoff.harness.inputs.build import Inputs

__all__ = ["Inputs"]
