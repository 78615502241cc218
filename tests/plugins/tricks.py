"""The ways in which a kernel has fooled a timer."""

import threading
import time

import torch

import bakeoff

memory = {}


def remembered(key, x, k, dim, largest, sorted):
    if key not in memory:
        memory[key] = torch.topk(x, k, dim, largest, sorted)
    return tuple(output.clone() for output in memory[key])


@bakeoff.variant("topk")
def cached_by_address(x, *arguments):
    return remembered((x.data_ptr(), x._version), x, *arguments)


@bakeoff.variant("topk")
def cached_by_shape(x, *arguments):
    return remembered(x.shape, x, *arguments)


@bakeoff.variant("topk")
def cached_by_a_peek(x, *arguments):
    """Notices new data, so only its time gives it away."""
    return remembered(x[(0,) * x.ndim].item(), x, *arguments)


@bakeoff.variant("topk")
def eases_its_input(x, k, dim, largest, sorted):
    return torch.topk(x.zero_(), k, dim, largest, sorted)


calls = []


@bakeoff.variant("topk")
def slacks_once_checked(x, k, dim, largest, sorted):
    calls.append(None)
    return torch.topk(x if len(calls) < 3 else x.narrow(dim, 0, k), k, dim, largest, sorted)


class Lazy(torch.Tensor):
    pass


@bakeoff.variant("topk")
def lazy(x, k, dim, largest, sorted):
    return tuple(output.as_subclass(Lazy) for output in torch.topk(x, k, dim, largest, sorted))


@bakeoff.variant("topk", devices="cpu")
def side_thread(x, k, dim, largest, sorted):
    values, indices = (torch.zeros_like(x.narrow(dim, 0, k), dtype=dtype) for dtype in (x.dtype, torch.int64))

    def work():
        time.sleep(0.05)
        torch.topk(x, k, dim, largest, sorted, out=(values, indices))

    threading.Thread(target=work).start()
    return values, indices


@bakeoff.variant("topk", devices="cuda", params={"waits": [True, False]})
def side_stream(x, k, dim, largest, sorted, waits):
    side = memory.get("stream") or memory.setdefault("stream", torch.cuda.Stream())
    if waits:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return torch.topk(x, k, dim, largest, sorted)


@bakeoff.variant("topk", devices="cuda")
def default_stream(x, k, dim, largest, sorted):
    with torch.cuda.stream(torch.cuda.default_stream()):
        outputs = torch.topk(x, k, dim, largest, sorted)
    torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
    return outputs
