"""Ops with variadic axes, each with a right variant and with one that fails at some ranks only."""

import math

import torch

import bakeoff


@bakeoff.reference(inputs={"x": "*batch d", "weight": "d"}, dtypes=["float32"], backward=["x"])
def scaled(x, weight):
    return x * weight


@bakeoff.variant("scaled", supports=lambda case: math.prod(case.batch) <= 4096)
def flat(x, weight):
    return (x.reshape(-1, x.shape[-1]) * weight).view(x.shape)


@bakeoff.variant("scaled")
def swaps_two_batch_axes(x, weight):
    return (x.transpose(0, 1).reshape(x.shape) if x.ndim > 2 else x) * weight


@bakeoff.reference(inputs={"x": "*outer n *inner", "scale": "n"}, dtypes=["float32"])
def along(x, scale, dim):
    return (x.movedim(dim, -1) * scale).movedim(-1, dim)


@bakeoff.variant("along")
def broadcast(x, scale, dim):
    assert dim >= 0
    return x * scale.view(-1, *[1] * (x.ndim - 1 - dim))


@bakeoff.variant("along")
def along_the_last(x, scale, dim):
    return x * scale if x.shape[-1] == len(scale) else broadcast(x, scale, dim)


@bakeoff.reference(inputs={"x": "*batch *normalized", "weight": "*normalized"})
def layer_norm(x, weight):
    return torch.nn.functional.layer_norm(x, weight.shape, weight)
