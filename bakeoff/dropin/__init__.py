"""torch's top-k, sorts, order statistics, sum, cumsum and index_select, dispatched by table."""

from bakeoff.dropin.choice import use_table
from bakeoff.dropin.failures import KernelUnavailable
from bakeoff.dropin.ops import argsort, cumsum, index_select, msort, sort, sum, topk
from bakeoff.dropin.order_statistics import kthvalue, median, nanmedian, quantile
from bakeoff.dropin.routing import routed
