"""torch's top-k, sorts, sum and index_select, dispatched by table."""

from bakeoff.dropin.choice import use_table
from bakeoff.dropin.failures import KernelUnavailable
from bakeoff.dropin.ops import argsort, index_select, kthvalue, msort, sort, sum, topk
from bakeoff.dropin.routing import routed

__all__ = [
    "KernelUnavailable",
    "argsort",
    "index_select",
    "kthvalue",
    "msort",
    "routed",
    "sort",
    "sum",
    "topk",
    "use_table",
]
