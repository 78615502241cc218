"""What a drop-in costs the host, beside torch's own ops, and what a dispatcher costs.

python -m benchmarks.host_time

Without a GPU, the CUDA kernels go to the tests' stand-in driver, which returns at once. That leaves out the driver's
own time for each launch, and shows the rest.
"""

import ctypes
import statistics
import tempfile
import time
from pathlib import Path

import torch

import bakeoff
from bakeoff.dropin.choice import tables_in_front
from bakeoff.harness.common.internals import empty_on_cpu
from tests.made_up import forced

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
# Few enough calls for the launch queue to hold them, so that the host never waits for the device.
CALLS, ROUNDS = 200, 40


def host_us(**calls):
    """Each function takes a number that is new at every call. They take turns."""
    times = {name: [] for name in calls}
    for round in range(ROUNDS + 1):
        for name, call in calls.items():
            numbers = range(round * CALLS, (round + 1) * CALLS)
            if ON_GPU:
                torch.cuda.synchronize()
            start = time.perf_counter()
            for number in numbers:
                call(number)
            times[name].append((time.perf_counter() - start) * 1e6 / CALLS)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def show(title, times):
    print(f"{title}: " + ", ".join(f"{name.replace('_', ' ')} {us:.1f} us" for name, us in times.items()), flush=True)


def use_the_stand_in():
    from tests import emulator

    emulator.pose_as_cuda("sum", "cooperative")
    emulator.pose_as_cuda("topk", "warp_select", "one_read[chunk_kb=32]")
    gpu = bakeoff.cuda.gpu_of(torch.empty(0))
    gpu.empty, gpu.stream, gpu.multiprocessors = empty_on_cpu, int, 132
    ctypes.c_bool.in_dll(emulator.stand_in_driver(), "runs_kernels").value = False


def time_the_dispatcher(x):
    """On a variant that does nothing, so that the difference is the dispatcher's."""

    @bakeoff.reference(inputs={"x": "rows d", "weight": "rows d"}, args={"eps": 1e-6}, dtypes="float32")
    def first(x, weight, eps):
        return x.clone()

    direct = bakeoff.variant("first", name="mine")(lambda x, weight, eps: x)
    dispatched = bakeoff.dispatcher("first", forced({"first": "mine"}, DEVICE))
    show("A dispatcher", host_us(direct=lambda _: direct(x, x, 1e-6), dispatched=lambda _: dispatched(x, x, 1e-6)))


def time_ever_changing_shapes(pool):
    """Under the shipped tables."""
    views = [pool[:, : 2000 + number] for number in range((ROUNDS + 1) * CALLS)]

    def on_each_view(function, argument):
        return lambda at: function(views[at], argument)

    for op, argument in [("topk", 50), ("sort", 1), ("sum", 1)]:
        calls = {f"{home.__name__}.{op}": on_each_view(getattr(home, op), argument) for home in (torch, bakeoff)}
        show("A new shape at every call", host_us(**calls))


def time_a_second_compare(x):
    """Until the function is first called in the worker, which shares this clock."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("first", "second"):
            path = Path(folder, name)

            def stamped(x, path=path):
                if not path.exists():
                    path.write_text(str(time.monotonic()))
                return x + 1

            start = time.monotonic()
            bakeoff.compare({"stamped": stamped}, x)
            wait, whole = float(path.read_text()) - start, time.monotonic() - start
            print(f"The {name} compare starts after {wait:.2f} s, and takes {whole:.2f} s")


def main():
    time_a_second_compare(torch.randn(256, 1024, device=DEVICE))
    time_ever_changing_shapes(torch.randn(2, 60_000, device=DEVICE))
    if not ON_GPU:
        use_the_stand_in()
    small, long = torch.randn(4, 64, device=DEVICE), torch.randn(1, 60_000, device=DEVICE)
    pool = torch.randn(2, 60_000, device=DEVICE)
    views = [pool[:, : 20_000 + number] for number in range((ROUNDS + 1) * CALLS)]

    with tables_in_front([forced({"sum": "cooperative", "topk": "warp_select"}, DEVICE)], alone=True):
        calls = {"bakeoff.sum": lambda _: bakeoff.sum(small, 0), "bakeoff.topk": lambda _: bakeoff.topk(small, 8)}
        show("One launch", host_us(**{"torch.sum": lambda _: torch.sum(small, 0)}, **calls))
        show("A new shape, planned for one launch", host_us(**{"bakeoff.sum": lambda at: bakeoff.sum(views[at], 0)}))
    with tables_in_front([forced({"topk": "one_read[chunk_kb=32]"}, DEVICE)], alone=True):
        show("Three launches", host_us(**{"bakeoff.topk": lambda _: bakeoff.topk(long, 50)}))
        show("A new shape, planned for three", host_us(**{"bakeoff.topk": lambda at: bakeoff.topk(views[at], 50)}))
    with tables_in_front([forced({"sum": "cooperative"}, DEVICE, measured="rows > 1000000")], alone=True):
        calls = {"torch.sum": lambda _: torch.sum(small, 0), "bakeoff.sum": lambda _: bakeoff.sum(small, 0)}
        show("Handed to torch", host_us(**calls))
        views = [pool.as_strided((2, 8), (8 + number, 1)) for number in range(1, len(views) + 1)]
        calls = {"torch.sum": lambda at: torch.sum(views[at], 0), "bakeoff.sum": lambda at: bakeoff.sum(views[at], 0)}
        show("A new shape, handed to torch", host_us(**calls))

    time_the_dispatcher(small)


if __name__ == "__main__":
    main()
