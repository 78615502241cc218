"""Ops, their cases and their variants, and the registry of those. Importing it loads no torch."""

from bakeoff.harness.ops.axes import Values, products
from bakeoff.harness.ops.case import (
    GRAD,
    Case,
    Operand,
    case_of,
    inputs_of,
    setting_of,
    shape_text,
    sizes_of,
    values_of,
    with_setting,
)
from bakeoff.harness.ops.concessions import NO_CONCESSIONS, Concessions
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.keys import MAX_ELEMENTS, Arg
from bakeoff.harness.ops.layouts import step_names
from bakeoff.harness.ops.op import Accuracy, Op, Output
from bakeoff.harness.ops.registry import BASELINE, REGISTRY, variant
from bakeoff.harness.ops.results import Meaning, Outcome, Result
from bakeoff.harness.ops.signature import Signature
from bakeoff.harness.ops.solver import nearest_sizes
from bakeoff.harness.ops.tensor_files import TensorFile, is_file
from bakeoff.harness.ops.trial import Trial
from bakeoff.harness.ops.variants import KnownFault, Variant, spellings
