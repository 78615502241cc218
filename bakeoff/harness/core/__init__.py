"""The lowest layer: cases, ops, variants and their registry. Importing it loads no torch."""

from bakeoff.harness.core.case import Case
from bakeoff.harness.core.clock import off_the_clock
from bakeoff.harness.core.dtypes import DType
from bakeoff.harness.core.errors import InvalidArgument, StaleTable, WrongResult
from bakeoff.harness.core.named import NamedSignature
from bakeoff.harness.core.ops import Op, Output
from bakeoff.harness.core.registry import BASELINE, REGISTRY, op, variant
from bakeoff.harness.core.signature import Arg, Signature
from bakeoff.harness.core.status import Status
from bakeoff.harness.core.variants import KnownFault, Variant

__all__ = [
    "BASELINE",
    "REGISTRY",
    "Arg",
    "Case",
    "DType",
    "InvalidArgument",
    "KnownFault",
    "NamedSignature",
    "Op",
    "Output",
    "Signature",
    "StaleTable",
    "Status",
    "Variant",
    "WrongResult",
    "off_the_clock",
    "op",
    "variant",
]
