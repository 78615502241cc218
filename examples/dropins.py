"""The drop-ins as variants, so that `sweep`, `fuzz` and `gate` can take them like any other.

bakeoff sweep topk-quick --plugin examples/dropins.py --variant dropin --variant torch --out dropin.db
"""

import bakeoff
from bakeoff.variants.common.known_faults import HALF_PRECISION_PARTIAL_SUMS, NAN_BY_ITS_BITS
from bakeoff.variants.cumsum.baseline import KNOWN_FAULTS as CUMSUM_FAULTS
from bakeoff.variants.kthvalue.baseline import KNOWN_FAULTS as KTHVALUE_FAULTS

# Where a table picks torch, a drop-in has torch's faults.
bakeoff.variant("topk", name="dropin", known_faults=[NAN_BY_ITS_BITS])(bakeoff.topk)
bakeoff.variant("sum", name="dropin", known_faults=[HALF_PRECISION_PARTIAL_SUMS])(bakeoff.sum)
bakeoff.variant("index_select", name="dropin")(bakeoff.index_select)
bakeoff.variant("cumsum", name="dropin", known_faults=CUMSUM_FAULTS)(bakeoff.cumsum)


@bakeoff.variant("sort", name="dropin", known_faults=[NAN_BY_ITS_BITS])
def stable_sort(x, dim, descending):
    return bakeoff.sort(x, dim, descending, stable=True)


def _has_a_drop_in(case):
    return not (case.nan_wins or case.skips_nan) or case.k == (case.n + 1) // 2


@bakeoff.variant("kthvalue", name="dropin", supports=_has_a_drop_in, known_faults=KTHVALUE_FAULTS)
def kthvalue_or_median(x, k, dim, nan_wins, skips_nan):
    if nan_wins or skips_nan:
        return (bakeoff.median if nan_wins else bakeoff.nanmedian)(x, dim, keepdim=True)
    return bakeoff.kthvalue(x, k, dim, keepdim=True)


@bakeoff.variant("sample", name="dropin")
def sample(logits, temperature, k, top_p, min_p, generator=None):
    return bakeoff.sample(logits, temperature=temperature, top_k=k, top_p=top_p, min_p=min_p, generator=generator)
