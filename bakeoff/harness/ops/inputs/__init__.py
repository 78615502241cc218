"""From a case to tensors."""

from bakeoff.harness.ops.inputs.arguments import Arguments, Call
from bakeoff.harness.ops.inputs.build import Inputs
