"""The kernel of numba_rejection.py. It lists a row's candidates, and each rejection sets more of their weights to 0."""

from typing import Any, TypeVar

from numpy import float32, int32, int64

from bakeoff.simd.language import Kernel, Pointer, bit_count, inline, jit, largest, share, shift_right, trailing_zeros
from bakeoff.simd.vectors import (
    LANES,
    bits_of,
    first_lanes,
    lane_numbers,
    least_of,
    lesser,
    load,
    splat,
    store,
    sum_of,
    where,
)
from bakeoff.variants.common.host.bracketing import key_of_rank
from bakeoff.variants.common.host.keys import Row, keys_at
from bakeoff.variants.sum.widening import widened

Element = TypeVar("Element")

_INFINITY = 0x7F80_0000
# A lane of float32 adds up this many weights, and float64 the rest.
_RUN = 16 * LANES
_GOLDEN, _FIRST_MIXER, _SECOND_MIXER = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15


@Kernel
def draw_by_rejection(
    part: int,
    parts: int,
    logits: Pointer[Element],
    rows: int,
    n: int,
    row_step: int,
    step: int,
    temperatures: Pointer[float32],
    temperature_step: int,
    top_ks: Pointer[int64],
    top_k_step: int,
    top_ps: Pointer[float32],
    top_p_step: int,
    min_ps: Pointer[float32],
    min_p_step: int,
    seeds: Pointer[int64],
    tokens: Pointer[int64],
    floats: Pointer[float32],
    integers: Pointer[int32],
    room: int,
) -> None:
    """`floats` and `integers` are the same scratch memory."""
    values, bits = floats + part * 3 * room, integers + part * 3 * room
    weights, spare, indices = values + room, bits + room, bits + 2 * room
    row = Row(bits, 1, _INFINITY, -1, bits)
    for number in range(*share(rows, part, parts)):
        temperature, top_k = temperatures[number * temperature_step], top_ks[number * top_k_step]
        k, count = 1 if not temperature > 0 else top_k if 0 < top_k < n else n, n
        _widen(logits + number * row_step, step, n, values)
        if k < n:
            count = _keep_best(row, n, k, spare, indices)
        token = _first_best(row, count)
        if k > 1:
            _weigh(values, count, values[token], float32(min(1.442695040888963 / temperature, 3e38)), weights)
            token = _draw(row, count, weights, top_ps[number * top_p_step], min_ps[number * min_p_step], seeds[number])
        tokens[number] = indices[token] if k < n else token


@inline
def _widen(x: Pointer[Any], step: int, n: int, values: Pointer[Any]) -> None:
    if step == 1:
        for at in range(n):
            values[at] = widened(x[at])
    else:
        for at in range(n):
            values[at] = widened(x[at * step])


@jit
def _keep_best(row: Row, n: int, k: int, spare: Pointer[Any], indices: Pointer[Any]) -> int:
    """Moves the best k to the front of the row, in their order, and of equal ones the first."""
    bound, ties, kept = key_of_rank(row, n, k, spare, indices), k, 0
    for at in range(0, n, LANES):
        hits = bits_of((keys_at(row, at, n) <= bound) & first_lanes(n - at))
        while hits:
            indices[kept] = at + trailing_zeros(hits)
            row.x[kept], kept, hits = row.x[indices[kept]], kept + 1, hits & (hits - 1)
    if kept > k:
        for at in range(0, kept, LANES):
            ties -= bit_count(bits_of((keys_at(row, at, kept) < bound) & first_lanes(kept - at)))
        listed, kept = kept, 0
        for at in range(listed):
            is_tied = bits_of(keys_at(row, at, at + 1) == bound) & 1
            ties -= is_tied
            if not is_tied or ties >= 0:
                row.x[kept], indices[kept], kept = row.x[at], indices[at], kept + 1
    return kept


@jit
def _first_best(row: Row, n: int) -> int:
    lowest = splat(row.keys, largest(row.keys))
    for at in range(0, n, LANES):
        lowest = lesser(lowest, keys_at(row, at, n))
    best = least_of(lowest)
    for at in range(0, n, LANES):
        hits = bits_of(keys_at(row, at, n) == best)
        if hits:
            return at + trailing_zeros(hits)
    return 0


@jit
def _weigh(values: Pointer[Any], n: int, top: Any, scale: Any, weights: Pointer[Any]) -> None:
    """Two to the power of the scaled distance from the top, by a series that vectorises. The top weighs 1."""
    for at in range(n):
        power = (values[at] - top) * scale
        is_positive = power > float32(-126)
        power = power if is_positive else float32(0)
        whole = int32(power - float32(0.5))
        x, series = (power - float32(whole)) * float32(0.6931471805599453), float32(1)
        for term in range(7, 0, -1):
            series = float32(1) + series * x * float32(1 / term)
        is_top = float32((values[at] == top) | (values[at] != values[at]))
        weights[at] = series * int32((whole + 127) << 23).view(float32) if is_positive else is_top
    store(weights + n, splat(weights, 0))


@inline
def _uniform(seed: int, count: int) -> float:
    """By SplitMix64."""
    z = seed + (count + 1) * _GOLDEN
    z = (z ^ shift_right(z, 30)) * _FIRST_MIXER
    z = (z ^ shift_right(z, 27)) * _SECOND_MIXER
    return shift_right(z ^ shift_right(z, 31), 11) * 2.0**-53


@inline
def _mass(weights: Pointer[Any], begin: int, n: int) -> float:
    """Of one run."""
    sums = splat(weights, 0)
    for at in range(begin, min(begin + _RUN, n), LANES):
        sums = sums + load(weights + at)
    return sum_of(sums) + 0.0


@inline
def _reached_at(weights: Pointer[Any], n: int, target: float) -> int:
    """The last token with a weight whose predecessors' mass does not exceed the target."""
    run, left, before = 0, target, 0.0
    for begin in range(0, n, _RUN):
        if before > target:
            break
        mass = _mass(weights, begin, n)
        if mass > 0:
            run, left, before = begin, target - before, before + mass
    token = run
    for at in range(run, min(run + _RUN, n)):
        if weights[at] > 0 and left >= 0:
            token, left = at, left - weights[at]
    return token


@jit
def _draw(row: Row, n: int, weights: Pointer[Any], top_p: float, min_p: float, seed: int) -> int:
    mass, draws = 0.0, 0
    for begin in range(0, n, _RUN):
        mass += _mass(weights, begin, n)
    kept_below = top_p * mass
    while True:
        token = _reached_at(weights, n, _uniform(seed, draws) * mass)
        is_likely, key, mass, draws = weights[token] >= min_p, least_of(keys_at(row, token, token + 1)), 0.0, draws + 1
        if is_likely and top_p >= 1:
            return token
        for begin in range(0, n, _RUN):
            for at in range(begin, min(begin + _RUN, n), LANES):
                keys = keys_at(row, at, n)
                is_ahead = (keys < key) | ((keys == key) & (lane_numbers(row.keys) + at < token))
                store(weights + at, where(is_ahead, load(weights + at), 0))
            mass += _mass(weights, begin, n)
        if not mass > 0 or (is_likely and mass < kept_below):
            return token
