"""Adds each row of `source` to the row of `out` that its index names: torch's three ways to do it.

bakeoff fuzz scatter_add --plugin examples/scatter_add.py --out found
bakeoff sweep examples/scatter_add.toml --plugin examples/scatter_add.py --out scatter_add.db
"""

import bakeoff
from bakeoff import Input


@bakeoff.reference(
    inputs={"out": Input("rows d", inplace=True), "index": Input("m", dtype="int64", below="rows"), "source": "m d"},
    dtypes=["float32", "float16", "bfloat16", "int32"],
)
def scatter_add(out, index, source):
    out.scatter_add_(0, index[:, None].expand_as(source), source)


@bakeoff.variant("scatter_add")
def index_add(out, index, source):
    out.index_add_(0, index, source)


@bakeoff.variant("scatter_add")
def index_put(out, index, source):
    """On a GPU this sorts the indices and uses no atomics, so the result is the same on every call."""
    out.index_put_((index,), source, accumulate=True)
