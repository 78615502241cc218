"""A whole new op: a running total of integers, optionally from the far end.

bakeoff fuzz cumsum --plugin examples/cumsum_op.py --out found
bakeoff sweep examples/cumsum.toml --plugin examples/cumsum_op.py --out cumsum.db
"""

import torch

import bakeoff


def oracle(case, x, dim, reverse):
    def check(totals):
        # Differences undo a running total, and share no code with one.
        steps, terms = (totals.flip(dim), x.flip(dim)) if reverse else (totals, x)
        if not torch.equal(steps.diff(dim=dim, prepend=steps.new_zeros(case.resized(1))), terms.long()):
            raise bakeoff.WrongResult("a total is off: its difference from the previous one is not the input")

    return check


bakeoff.op(
    "cumsum",
    args=[bakeoff.Arg.flag("reverse", default=False)],
    dtypes=["int32", "int64"],
    outputs=lambda case: [bakeoff.Output("totals", case.shape, torch.int64)],
    oracle=oracle,
)


@bakeoff.variant("cumsum", name="torch")
def by_flipping(x, dim, reverse):
    return x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)


@bakeoff.variant("cumsum", supports=lambda case: case.reverse)
def from_the_total(x, dim, reverse):
    return x.sum(dim, keepdim=True) - x.cumsum(dim) + x
