"""Ops, their cases and their variants, and the registry of those. Importing it loads no torch."""

from bakeoff.harness.ops.case import GRAD, Case, Operand, inputs_of, shape_text, sizes_of, values_of
from bakeoff.harness.ops.keys import Arg
from bakeoff.harness.ops.op import Accuracy, Op, Output
from bakeoff.harness.ops.registry import BASELINE, REGISTRY, variant
from bakeoff.harness.ops.results import Outcome, Result
from bakeoff.harness.ops.signature import Signature
from bakeoff.harness.ops.trial import Trial
from bakeoff.harness.ops.variants import KnownFault, Variant
