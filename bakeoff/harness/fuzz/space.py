"""The trials that the fuzzer draws from, as Hypothesis strategies.

Hypothesis draws and shrinks one short string of bytes, and each byte makes one choice. Forty separate draws
would cost more than running the trial, and would crowd toward small values. A lower byte picks an earlier
entry, so each list has its plainest choice first. Repeated entries are weights.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from hypothesis import strategies as st

from bakeoff.harness.core import Arg, Case, Signature
from bakeoff.harness.core.layouts import STEPS, place
from bakeoff.harness.core.trial import Trial
from bakeoff.harness.specs.sizes import next_prime

T = TypeVar("T")

_RANKS = (1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6)
_SIZE_STYLES = ("power", "power", "above", "above", "below", "any", "any", "any", "prime", "round", "halfway")
_COUNT_STYLES = ("few",) * 5 + ("size",) * 6 + ("any",) * 4 + ("half", "all but one", "all", "all", "none")
# Explicit strides need a shape to fit; only the large tier has them.
_LAYOUTS = ("contiguous",) * 3 + tuple(step for step in STEPS if step != "strides")
_CALLS = (1,) * 26 + (2, 2, 2, 3, 5, 40)
_BEFORE = (None,) * 13 + ("larger", "larger", "other arguments")
_EMPTY = (False,) * 39 + (True,)
# Mostly a few rows, but also more than the 65535 blocks of a grid's second dimension.
_ROWS_POWERS = (0, 1, 1, 2, 2, 3, 4, 5, 6, 8, 10, 13, 16, 17)
_MOST_COUNT = 2**17
# Repeated calls, earlier calls and padding may multiply a trial's work up to about this.
_MOST_WORK = 2**20
# Each part of a trial has its own bytes, so that shrinking one part leaves the others as they are.
_SHAPE_BYTES, _LAYOUT_BYTES, _SETTINGS_BYTES, _BYTES_PER_ARG = 25, 16, 9, 4


class _Dice:
    def __init__(self, faces: bytes) -> None:
        self._faces = iter(faces)

    def split(self, count: int) -> "_Dice":
        return _Dice(bytes(next(self._faces) for _ in range(count)))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[next(self._faces) * len(choices) // 256]

    def size(self, power: int) -> int:
        """From about 2**power to twice that. Takes three bytes."""
        base, style = 2**power, self.pick(_SIZE_STYLES)
        within = base + self.pick(range(256)) * base // 256 + self.pick(range(max(base // 256, 1)))
        if style == "round":
            return round(within, 1 - len(str(within)))
        if style == "prime":
            return next_prime(within)
        sizes = {"power": base, "above": base + 1, "below": max(base - 1, 1), "halfway": base + base // 2}
        return sizes.get(style, within)


def trials(op: Signature, power: int) -> st.SearchStrategy[Trial]:
    """Cases of up to about 2**power elements."""
    return _bytes_for(op).map(partial(_trial, op, power))


def large_trials(op: Signature) -> st.SearchStrategy[Trial]:
    """Past 2**31 bytes or 2**31 elements: in one row, in many, or only in the strides."""
    return _bytes_for(op).map(partial(_large_trial, op))


def _bytes_for(op: Signature) -> st.SearchStrategy[bytes]:
    size = _SHAPE_BYTES + _LAYOUT_BYTES + _SETTINGS_BYTES + 2 * (_BYTES_PER_ARG + 1) * len(op.args)
    return st.binary(min_size=size, max_size=size)


def _trial(op: Signature, power: int, faces: bytes) -> Trial:
    dice = _Dice(faces)
    shape, dim = _shape(dice.split(_SHAPE_BYTES), power)
    rows = max(math.prod(shape[:dim] + shape[dim + 1 :]), 1)
    most_count = max(min(2**power // rows, _MOST_COUNT), 4)
    keys = {"shape": shape, "dim": dim, "layout": _layout(dice.split(_LAYOUT_BYTES), shape)}
    case = op.case(keys | _settings(dice, op) | _arguments(dice, op, shape[dim], most_count))
    calls = max(1, min(dice.pick(_CALLS), _MOST_WORK // max(case.elements, 1)))
    swap = dice.pick((False,) * 4 + (True,))
    return Trial(case, _before(dice, op, case, most_count), calls, swap)


def _shape(dice: _Dice, power: int) -> tuple[list[int], int]:
    rank = dice.pick(_RANKS)
    n_power = dice.pick(sorted([*range(power + 1), *range(1, min(power, 14))]))
    n, dim, empty = dice.size(n_power), dice.pick(range(rank)[::-1]), dice.pick(_EMPTY)
    room = min(power - n_power, dice.pick(_ROWS_POWERS))
    empty_axis, shape = dice.pick(range(rank)), []
    for left in range(rank - 1, 0, -1):
        # Small axes at a high rank are mostly above 1, so that mixing two of them up shows.
        size = dice.size(room) if left == 1 else dice.pick((1, 2, 2, 3, 3, 4, 5, 7, 2 ** (room // 2) + 1))
        shape.append(size)
        room = max(room - size.bit_length() + 1, dice.pick((0, 1, 1)))
    shape.insert(dim, n)
    while math.prod(shape) > 2 ** (power + 1):
        others = (axis for axis in range(rank) if axis != dim and shape[axis] > 1)
        shape[max(others, key=shape.__getitem__, default=dim)] //= 2
    if empty:
        shape[empty_axis] = 0
    return shape, dim


def _layout(dice: _Dice, shape: Sequence[int]) -> str:
    rank, steps = len(shape), {}
    for name in (dice.pick(_LAYOUTS), dice.pick(("contiguous",) * 30 + _LAYOUTS)):
        numbers: dict[str, Sequence[int]] = {"stepped": (2, 3), "padded": (256, 1, 4), "offset": range(1, 8)}
        if name == "permuted":
            axes = list(range(rank))
            steps[name] = ":" + ",".join(str(axes.pop(dice.pick(range(left)))) for left in range(rank, 0, -1))
        elif name != "contiguous":
            steps[name] = "" if name == "transposed" else f":{dice.pick(numbers.get(name, range(rank)))}"
    layout = "+".join(name + numbers for name, numbers in steps.items()) or "contiguous"
    bloated = place(layout, tuple(shape)).length > max(_MOST_WORK, 4 * math.prod(shape))
    return layout.replace("padded:256", "padded:4") if bloated else layout


def _settings(dice: _Dice, op: Signature) -> dict[str, Any]:
    plain = op.patterns[:1] * (len(op.patterns) // 7)
    dtype, values = dice.pick(op.dtypes[:1] + op.dtypes), dice.pick(plain + op.patterns)
    return {"dtype": dtype, "values": values, "seed": dice.pick(range(256))}


def _arguments(dice: _Dice, op: Signature, n: int, most_count: int) -> dict[str, Any]:
    return {arg.name: _count(dice, arg, n, most_count) if arg.is_count else dice.pick(arg.choices) for arg in op.args}


def _count(dice: _Dice, arg: Arg, n: int, most: int) -> int:
    most = arg.most(n) if arg.at_most_n else min(arg.most(n), most)
    style, share = dice.pick(_COUNT_STYLES), dice.pick(range(256)) / 256
    size = dice.size(int(share * max(most, 1).bit_length()))
    counts = {"few": 1 + int(8 * share), "any": int(share * n) + 1, "half": n // 2, "all but one": n - 1}
    return max(0, min(most, (counts | {"all": n, "none": 0}).get(style, size)))


def _before(dice: _Dice, op: Signature, case: Case, most_count: int) -> tuple[Case, ...]:
    kind = dice.pick(_BEFORE)
    if kind is None or case.elements > _MOST_WORK // 8:
        return ()
    earlier = case.replace(layout=Case.layout, seed=case.seed + 7, values=dice.pick((case.values, *op.patterns)))
    if kind == "larger":
        shape = list(case.resized(case.n * dice.pick((2, 1, 8)) + 1))
        shape[0] *= 2
        earlier = earlier.replace(shape=tuple(shape))
    return (earlier.replace(**_arguments(dice, op, earlier.n, most_count)),)


def _large_trial(op: Signature, faces: bytes) -> Trial:
    dice = _Dice(faces)
    keys = _settings(dice, op)
    span = dice.pick((2**31 // keys["dtype"].itemsize, 2**31, 2**31))
    span += span * dice.pick(range(2, 9)) // 100
    n = dice.size(dice.pick((13, 6, 10, 16, 20, 24, 28))) + 1
    rows = span // n + 1
    shapes = [
        ([rows, n], 1),
        ([n, rows], 0),
        ([span], 0),
        ([5, span // 5 + 1], 0),
        ([3, n, rows // 3 + 1], 1),
    ]
    shape, dim = dice.pick(shapes)
    layout = dice.pick(("contiguous", "contiguous", "transposed", "far rows", "far elements"))
    if layout.startswith("far"):
        shape, dim = [65, min(n, 2**16)], int(layout == "far rows")
        layout = f"strides:{span // 64 + 1},1"
    # Small counts, or the outputs and their checks would seldom fit beside the input.
    arguments = _arguments(dice, op, min(shape[dim] // 8 + 1, 64), 64)
    return Trial(op.case(keys | arguments | {"shape": shape, "dim": dim, "layout": layout}))
