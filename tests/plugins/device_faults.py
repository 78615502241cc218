"""Faults that only a GPU can show."""

from pathlib import Path

import torch

import bakeoff

PROGRAM = bakeoff.cuda.Program(Path(__file__).with_suffix(".cu"))


@bakeoff.variant("topk", devices="cuda", supports=lambda case: case.dtype == torch.float32)
def writes_out_of_bounds(x, k, dim, largest, sorted):
    found, indices = torch.topk(x, k, dim, largest, sorted)
    values = x.new_empty(found.shape)
    PROGRAM.load(x).launch("copy_rounding_up", -(-found.numel() // 64), 64, found.contiguous(), values, found.numel())
    return values, indices


@bakeoff.variant("topk", devices="cuda")
def asserts(x, k, dim, largest, sorted):
    PROGRAM.load(x).launch("assert_short", 1, 1, x.shape[dim])
    return torch.topk(x, k, dim, largest, sorted)


@bakeoff.variant("topk", devices="cuda")
def races(x, k, dim, largest, sorted):
    if k > 2 and x.numel():
        PROGRAM.load(x).launch("race", 1, 64, torch.empty(64, device=x.device))
    return torch.topk(x, k, dim, largest, sorted)


@bakeoff.variant("topk", devices="cuda")
def syncs(x, k, dim, largest, sorted):
    torch.cuda.current_stream().synchronize()
    return torch.topk(x, k, dim, largest, sorted)
