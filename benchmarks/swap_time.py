"""What it costs on the host to send a module's call to a variant through `replaces`.

    python benchmarks/swap_time.py

The variant and the module's own `forward` are the same product, so the differences are the stand-in's.
"""

import statistics
import tempfile
import timeit
from pathlib import Path

import torch

import bakeoff


class Scale(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.ones(64)), 0.5

    def forward(self, x):
        return product(x, self.weight, self.eps)


def product(x, weight, eps):
    return x * weight


@bakeoff.reference(inputs={"x": "*batch d", "weight": "d"}, args={"eps": 0.5}, replaces=Scale)
def scale(x, weight, eps):
    return x.double().mul(weight.double()).to(x.dtype)


bakeoff.variant("scale")(product)


def microseconds(module: Scale, x: torch.Tensor) -> float:
    return min(timeit.repeat(lambda: module.forward(x), number=5000, repeat=9)) / 5000 * 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = bakeoff.sweep([{"op": "scale", "batch": [[4]], "d": 64}], out=Path(folder, "run.db"), device="cpu")
    table, module, x = bakeoff.fit(rows), Scale(), torch.ones(4, 64)
    assert table.choose(x, module.weight.detach(), 0.5) == "product"
    with torch.no_grad():
        plain = statistics.median(microseconds(module, x) for _ in range(5))
        with bakeoff.routed(table):
            swapped = statistics.median(microseconds(module, x) for _ in range(5))
        outside = statistics.median(microseconds(module, x) for _ in range(5))
    print(f"plain {plain:.2f} us; swapped {swapped - plain:+.2f} us; outside `routed` {outside - plain:+.2f} us")


if __name__ == "__main__":
    main()
