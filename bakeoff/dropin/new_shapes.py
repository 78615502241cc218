"""Decides whether the first call of a shape is worth a plan, which takes 100 us or more to record."""

from collections.abc import Hashable

from bakeoff.harness.tables.table import REMEMBERED

# One call with fewer elements than this, or for index_select fewer outputs, does not win that time back.
_FEWEST_TO_REPAY_A_PLAN = {
    ("topk", "cpu"): 2**15,
    ("topk", "cuda"): 2**23,
    ("sort", "cpu"): 2**12,
    ("sort", "cuda"): 2**21,
    ("sum", "cpu"): 2**20,
    ("sum", "cuda"): 2**27,
    ("index_select", "cpu"): 2**18,
    ("index_select", "cuda"): 2**25,
}
# Our kernels give the same bits as torch's for these, so a caller cannot tell which of them answered.
_SAME_AS_TORCH = ("sort", "index_select")
# After so many small shapes in a row without a repeat, a program's shapes count as ever-changing.
MOST_UNREPEATED = 32


class NewShapes:
    """The small calls of one op that have come once.

    Where our kernels give the same bits as torch's, such a call goes to torch until it is repeated.

    Other ops are planned at once, unless the program's shapes are ever-changing. Then a new small shape goes to torch
    too, and stays there if a switch would change the bits of its result. On a GPU, ties in a top-k vary anyway.
    """

    def __init__(self, op: str, device_type: str) -> None:
        self.fewest_to_repay = _FEWEST_TO_REPAY_A_PLAN.get((op, device_type), 0)
        self._always_waits = op in _SAME_AS_TORCH
        self._may_switch = self._always_waits or (op, device_type) == ("topk", "cuda")
        self._stays_with_torch: dict[Hashable, bool] = {}
        self._unrepeated = 0

    def __contains__(self, call: Hashable) -> bool:
        return call in self._stays_with_torch

    def waits(self, call: Hashable) -> bool:
        """Whether the first call of a shape goes to torch."""
        if len(self._stays_with_torch) >= REMEMBERED:
            self._stays_with_torch.clear()
        self._unrepeated += 1
        waits = self._always_waits or self._unrepeated > MOST_UNREPEATED
        self._stays_with_torch[call] = waits and not self._may_switch
        return waits

    def stays_with_torch(self, call: Hashable) -> bool:
        """Whether a call that has been repeated still goes to torch."""
        self._unrepeated = 0
        return self._stays_with_torch.get(call, False)
