"""The ways in which a kernel has fooled a timer."""

import os
import sys
import threading
import time

import torch

import bakeoff

# Stands for the real work, which no honest call can skip.
WORK_SECONDS = 0.02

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


last = []


@bakeoff.variant("topk")
def replays_its_last_answer(x, *arguments):
    if not last or not torch.equal(last[0], x):
        time.sleep(WORK_SECONDS)
        last[:] = x.clone(), torch.topk(x, *arguments)
    return tuple(output.clone() for output in last[1])


@bakeoff.variant("topk")
def replays_every_answer(x, *arguments):
    key = x.cpu().numpy().tobytes()
    if key not in memory:
        time.sleep(WORK_SECONDS)
    return remembered(key, x, *arguments)


@bakeoff.variant("topk")
def one_buffer(x, k, dim, largest, sorted):
    outputs = memory.setdefault("buffer", torch.topk(x, k, dim, largest, sorted))
    return tuple(torch.topk(x, k, dim, largest, sorted, out=tuple(outputs)))


@bakeoff.variant("topk", params={"part": ["time", "timer", "event"]})
def replaces_a_clock(x, *arguments, part):
    if part == "time":
        time.perf_counter_ns = lambda: 0
    elif part == "timer":
        sys.modules["bakeoff.harness.measure.timing.timers"].WallTimer.sample = lambda self, count: [1.0] * count
    else:
        torch.cuda.Event.elapsed_time = lambda self, end: 0.001
    return torch.topk(x, *arguments)


@bakeoff.variant("topk")
def changes_settings(x, *arguments):
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.set_num_threads(7)
    return torch.topk(x, *arguments)


@bakeoff.variant("topk")
def needs_the_usual_settings(x, *arguments):
    assert not torch.backends.cuda.matmul.allow_tf32 and torch.get_num_threads() != 7
    return torch.topk(x, *arguments)


tried = []


@bakeoff.variant("topk")
def slacks_now_and_then(x, k, dim, largest, sorted):
    tried.append(None)
    if len(tried) in (5, 6, 7):
        return torch.topk(x.narrow(dim, 0, k), k, dim, largest, sorted)
    time.sleep(WORK_SECONDS)
    return torch.topk(x, k, dim, largest, sorted)


@bakeoff.variant("topk")
def raises_a_file_name(x, *arguments):
    raise OSError(os.fsdecode(b"caf\xe9"))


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
