"""From a case to tensors."""

from bakeoff.harness.inputs.arguments import Arguments, Call
from bakeoff.harness.inputs.build import Inputs

__all__ = ["Arguments", "Call", "Inputs"]
