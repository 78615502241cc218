"""torch's topk, sort, sum and index_select, dispatched by table."""

from bakeoff.dropin.choice import use_table
from bakeoff.dropin.ops import index_select, sort, sum, topk
from bakeoff.dropin.routing import routed

__all__ = ["index_select", "routed", "sort", "sum", "topk", "use_table"]
