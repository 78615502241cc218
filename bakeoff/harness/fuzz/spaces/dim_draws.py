"""The trials of an op along a dim, as Hypothesis strategies.

Hypothesis draws and shrinks one short string of bytes, and each byte makes one choice. Forty separate draws
would cost more than running the trial, and would crowd toward small values. A lower byte picks an earlier
entry, so each list has its plainest choice first. Repeated entries are weights.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from hypothesis import strategies as st

from bakeoff.harness.common import DType, InvalidArgument
from bakeoff.harness.fuzz.spaces.base import BEFORE, CALLS, MOST_WORK, SWAP
from bakeoff.harness.fuzz.spaces.layouts import draw_layout
from bakeoff.harness.fuzz.steering import UNSTEERED, Steering
from bakeoff.harness.ops import Arg, Case, Signature, Trial
from bakeoff.harness.runs.specs.sizes import next_prime

T = TypeVar("T")

_RANKS = (1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6)
_SIZE_STYLES = ("power", "power", "above", "above", "below", "any", "any", "any", "prime", "round", "halfway")
_COUNT_STYLES = ("few",) * 5 + ("size",) * 6 + ("any",) * 4 + ("half", "all but one", "all", "all", "none")
_EMPTY = (False,) * 39 + (True,)
# Mostly a few rows, but also more than the 65535 blocks of a grid's second dimension.
_ROWS_POWERS = (0, 1, 1, 2, 2, 3, 4, 5, 6, 8, 10, 13, 16, 17)
_MOST_COUNT = 2**17
# Each part of a trial has its own bytes, so that shrinking one part leaves the others as they are.
_SHAPE_BYTES, _LAYOUT_BYTES, _SETTINGS_BYTES, _BYTES_PER_ARG = 25, 16, 9, 4


class _Dice:
    def __init__(self, faces: bytes) -> None:
        self._faces = iter(faces)

    def split(self, count: int) -> "_Dice":
        return _Dice(bytes(next(self._faces) for _ in range(count)))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[next(self._faces) * len(choices) // 256]

    def index(self, count: int) -> int:
        """Draw from more choices than one byte tells apart. Takes three bytes."""
        return int.from_bytes(bytes(next(self._faces) for _ in range(3))) * count >> 24

    def size(self, power: int) -> int:
        """Draw a size from about 2**power to twice that. Takes three bytes."""
        base, style = 2**power, self.pick(_SIZE_STYLES)
        within = base + self.pick(range(256)) * base // 256 + self.pick(range(max(base // 256, 1)))
        if style == "round":
            return round(within, 1 - len(str(within)))
        if style == "prime":
            return next_prime(within)
        sizes = {"power": base, "above": base + 1, "below": max(base - 1, 1), "halfway": base + base // 2}
        return sizes.get(style, within)


def trials(op: Signature, power: int, steering: Steering = UNSTEERED) -> st.SearchStrategy[Trial | None]:
    """Cases of up to about 2**power elements. None stands for a draw that the pinned keys do not fit."""
    return _bytes_for(op).map(partial(_if_valid, partial(trial_from, op, power, steering)))


def large_trials(op: Signature, steering: Steering = UNSTEERED) -> st.SearchStrategy[Trial | None]:
    """Trials past 2**31 bytes or 2**31 elements: in one row, in many, or only in the strides."""
    return _bytes_for(op).map(partial(_if_valid, partial(_large_trial, op, steering)))


def byte_count(op: Signature) -> int:
    return _SHAPE_BYTES + _LAYOUT_BYTES + _SETTINGS_BYTES + 2 * (_BYTES_PER_ARG + 1) * len(op.args)


def _bytes_for(op: Signature) -> st.SearchStrategy[bytes]:
    return st.binary(min_size=byte_count(op), max_size=byte_count(op))


def _if_valid(make: Callable[[bytes], Trial], faces: bytes) -> Trial | None:
    try:
        return make(faces)
    except InvalidArgument:
        return None


def trial_from(op: Signature, power: int, steering: Steering, faces: bytes) -> Trial:
    """Raises InvalidArgument if the pinned keys do not fit the rest."""
    dice = _Dice(faces)
    shape, dim, given = _steered_shape(dice.split(_SHAPE_BYTES), op, power, steering)
    rows = max(math.prod(shape[:dim] + shape[dim + 1 :]), 1)
    most_count = max(min(2**power // rows, _MOST_COUNT), 4)
    keys = {"shape": shape, "dim": dim, "layout": draw_layout(dice.split(_LAYOUT_BYTES).pick, shape)}
    case = op.case(keys | _settings(dice, op) | _arguments(dice, op, shape[dim], most_count) | given)
    calls = max(1, min(dice.pick(CALLS), MOST_WORK // max(case.elements, 1)))
    swap = dice.pick(SWAP)
    before = _before(dice, op, case, most_count)
    if given:  # the earlier call has other data, and keeps the rest
        before = tuple(op.case(earlier.to_data() | given | {"seed": earlier.seed}) for earlier in before)
    return Trial(case, before, calls, swap)


def _steered_shape(dice: _Dice, op: Signature, power: int, steering: Steering) -> tuple[list[int], int, dict[str, Any]]:
    """The shape, the dim, and the keys that are not to be drawn."""
    pins = dict(steering.pins)
    if steering.cases:
        case = steering.cases[dice.index(len(steering.cases))]
        drawn = ("seed",) if dice.pick((True, False, False, False)) else ("seed", "layout", "values")
        return list(case.shape), case.dim, {k: v for k, v in case.to_data().items() if k not in drawn} | pins
    counts = [arg for arg in op.args if arg.is_count]
    if "shape" in pins:
        shape = list(op.case({"shape": pins["shape"], **{arg.name: 0 for arg in counts}}).shape)
        dim = dice.pick(range(len(shape))[::-1])
    else:
        shape, dim = _shape(dice, power)
    if "dim" in pins:
        wanted = op.case({"shape": shape, "dim": pins["dim"], **{arg.name: 0 for arg in counts}}).dim
        if "shape" not in pins:
            shape.insert(wanted, shape.pop(dim))
        dim = wanted
    for arg in counts:
        if (
            arg.at_most_n
            and "shape" not in pins
            and isinstance(count := pins.get(arg.name), int)
            and shape[dim] < count
        ):
            shape[dim] += count - 1
    return shape, dim, pins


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
    kind = dice.pick(BEFORE)
    if kind is None or case.elements > MOST_WORK // 8:
        return ()
    earlier = case.replace(layout=Case.layout, seed=case.seed + 7, values=dice.pick((case.values, *op.patterns)))
    if kind == "larger":
        shape = list(case.resized(case.n * dice.pick((2, 1, 8)) + 1))
        shape[0] *= 2
        earlier = earlier.replace(shape=tuple(shape))
    return (op.case(earlier.to_data() | _arguments(dice, op, earlier.n, most_count)),)


def _large_trial(op: Signature, steering: Steering, faces: bytes) -> Trial:
    dice = _Dice(faces)
    keys = _settings(dice, op)
    keys["dtype"] = DType.parse(steering.pins.get("dtype", keys["dtype"]))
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
    return Trial(op.case(keys | arguments | {"shape": shape, "dim": dim, "layout": layout} | dict(steering.pins)))
