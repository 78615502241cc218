"""Ops from references on which to try the fuzzer's limits, steering and exit codes."""

import torch

import bakeoff


@bakeoff.reference(inputs={"x": "rows d", "weight": "d"}, args={"negate": False}, dtypes=["float32", "float16"])
def scale(x, weight, negate):
    return -x * weight if negate else x * weight


@bakeoff.variant("scale")
def ignores_the_stride(x, weight, negate):
    return scale(x, weight.as_strided(weight.shape, [min(weight.stride(0), 1)]), negate)


@bakeoff.variant("scale", supports=lambda case: case.d % 48 == 0 and case.rows >= 300, dtypes=["float16"])
def narrow(x, weight, negate):
    return scale(x, weight, negate and x.shape[1] < 90)


@bakeoff.variant("scale", supports=lambda case: False)
def takes_nothing(x, weight, negate):
    return scale(x, weight, negate)


@bakeoff.reference(
    inputs={"q": "heads seq d", "k": "groups seq d"}, sizes={"d": [8, 24]}, where=["heads % groups == 0"]
)
def scores(q, k):
    return q @ k.repeat_interleave(len(q) // len(k), 0).mT


@bakeoff.variant("scores")
def wraps_the_groups(q, k):
    return q @ k[torch.arange(len(q)) % len(k)].mT


@bakeoff.reference(inputs={"a": "m k", "b": "n k"})
def misdeclared(a, b):
    return a @ b
