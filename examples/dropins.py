"""The drop-ins as variants, so that `sweep`, `fuzz` and `gate` can take them like any other.

bakeoff sweep topk-quick --plugin examples/dropins.py --variant dropin --variant torch --out dropin.db
"""

import bakeoff
from bakeoff.variants.common.known_faults import HALF_PRECISION_PARTIAL_SUMS, NAN_BY_ITS_BITS

# Where a table picks torch, a drop-in has torch's faults.
bakeoff.variant("topk", name="dropin", known_faults=[NAN_BY_ITS_BITS])(bakeoff.topk)
bakeoff.variant("sum", name="dropin", known_faults=[HALF_PRECISION_PARTIAL_SUMS])(bakeoff.sum)
bakeoff.variant("index_select", name="dropin")(bakeoff.index_select)


@bakeoff.variant("sort", name="dropin", known_faults=[NAN_BY_ITS_BITS])
def stable_sort(x, dim, descending):
    return bakeoff.sort(x, dim, descending, stable=True)
