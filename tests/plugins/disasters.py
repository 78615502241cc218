"""Variants that take their worker down with them, and right ones beside them."""

import ctypes
import itertools
import os
import threading
import time

import torch

import bakeoff


@bakeoff.variant("topk")
def segfault(x, k, dim, largest, sorted):
    ctypes.string_at(8)


@bakeoff.variant("topk")
def exits(x, k, dim, largest, sorted):
    os._exit(7)


@bakeoff.variant("topk")
def hangs(x, k, dim, largest, sorted):
    time.sleep(1000)


@bakeoff.variant("topk")
def hoards(x, k, dim, largest, sorted):
    torch.empty(2**45)


@bakeoff.variant("topk")
def raises(x, k, dim, largest, sorted):
    print("this must not reach the data on standard output")
    raise AssertionError("no such luck")


@bakeoff.variant("topk")
def smallest_instead(x, k, dim, largest, sorted):
    return torch.topk(x, k, dim, not largest, sorted)


@bakeoff.variant("topk", known_faults=[bakeoff.KnownFault("it is on record", lambda case: case.k == 5, ("order",))])
def unordered(x, k, dim, largest, sorted):
    return tuple(output.flip(dim) for output in torch.topk(x, k, dim, largest, sorted))


@bakeoff.variant("topk", supports=lambda case: case.k <= 2)
def picky(x, k, dim, largest, sorted):
    raise AssertionError("called on a case that it does not support")


compiled = []


@bakeoff.variant("topk")
def compiles_slowly(x, k, dim, largest, sorted):
    if not compiled:
        with bakeoff.off_the_clock():
            compiled.append(time.sleep(3))
    return torch.topk(x, k, dim, largest, sorted)


@bakeoff.variant("topk", params={"unused": [1, 2]})
def right(x, k, dim, largest, sorted, unused):
    return torch.topk(x, k, dim, largest, sorted)


fuses = []


@bakeoff.variant("topk")
def time_bomb(x, k, dim, largest, sorted):
    """Returns rightly, and crashes the process while `bystander` has its turn."""
    if not fuses:
        fuses.append(threading.Timer(0.2, ctypes.string_at, [8]))
        fuses[0].start()
    return torch.topk(x, k, dim, largest, sorted)


waited = []


@bakeoff.variant("topk")
def bystander(x, k, dim, largest, sorted):
    if not waited:
        waited.append(time.sleep(0.6))
    return torch.topk(x, k, dim, largest, sorted)


calls = itertools.count(1)


@bakeoff.variant("topk")
def fails_every_tenth_call(x, k, dim, largest, sorted):
    if next(calls) % 10 == 0:
        raise RuntimeError("not this time")
    return torch.topk(x, k, dim, largest, sorted)


on_record = bakeoff.KnownFault("it is on record", lambda case: case.sorted, ("out of order",))
bakeoff.variant("topk", name="unordered_on_record", known_faults=[on_record])(unordered)
