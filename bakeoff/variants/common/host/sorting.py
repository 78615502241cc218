"""Puts a list of items in order, stably: a short one by counting, and a long one by a radix sort.

The radix sort moves words that hold 32 bits of a key above its index. It takes only the bits in which the keys differ,
so a small range costs fewer passes. If those are more than 32, each run of equal leading bits is sorted again.
"""

from typing import Any, NamedTuple

from bakeoff.simd.language import (
    Pointer,
    bit_length,
    inline,
    itemsize,
    jit,
    largest,
    shift_right,
    trailing_zeros,
)
from bakeoff.simd.vectors import (
    LANES,
    converted,
    first_lanes,
    greater,
    greatest_of,
    lane_numbers,
    least_of,
    lesser,
    load,
    splat,
    store,
    union_of,
    where,
)
from bakeoff.variants.common.host.items import Items, pad
from bakeoff.variants.common.host.keys import Row, key_at

INDEX_MASK = 2**32 - 1
# Comparing every pair is quicker than a radix sort for this many bytes of keys.
_MOST_COUNTED_BYTES = 640
_LONGEST_INSERTED_RUN = 24
# Wide digits save a pass, and pay for their 2048 bins from this many items on.
_WIDE_DIGITS_FROM = 3000


class Scratch(NamedTuple):
    """`spare` may be the memory of the items' keys."""

    words: Pointer[Any]
    spare: Pointer[Any]
    bins: Pointer[Any]  # 3 * 2048 of int32


@inline
def is_counted(items: Items, count: int) -> bool:
    return count * itemsize(items.keys) <= _MOST_COUNTED_BYTES


@jit
def sort_items(row: Row, items: Items, count: int, scratch: Scratch) -> Pointer[Any]:
    """Returns words whose low halves are the items' indices, in order. It may overwrite the keys."""
    pad(items, count)
    keys, words = items.keys, scratch.words
    if is_counted(items, count):
        _sort_by_counting(items, count, scratch)
        return words

    low, high, differing = splat(keys, largest(keys)), splat(keys, keys[0]), splat(keys, 0)
    for at in range(0, count, LANES):
        these = where(first_lanes(count - at), load(keys + at), keys[0])
        low, high, differing = lesser(low, these), greater(high, these), differing | (these ^ keys[0])
    least, agreed = least_of(low) + 0, trailing_zeros(union_of(differing))
    bits = bit_length(greatest_of(high) - least) - agreed
    if bits <= 0:
        take_in_order(items, count, count, 1, words)
        return words
    dropped = max(bits - 32, 0)
    for at in range(0, count, LANES):
        digits = (converted(words, load(keys + at)) - least) >> (agreed + dropped)
        store(words + at, (digits << 32) | converted(words, load(items.indices + at)))
    ordered, other = _radix_sort(words, scratch.spare, count, bits - dropped, scratch.bins)
    if itemsize(keys) == 8 and dropped:
        _sort_runs(row, ordered, other, count, least, agreed, dropped, scratch.bins)
    return ordered


@jit
def take_in_order(items: Items, count: int, k: int, slope: int, words: Pointer[Any]) -> None:
    """The first k of items whose keys already rise, or with a `slope` of -1 fall. Equal ones keep their order."""
    keys, indices = items
    if slope > 0:
        for at in range(0, k, LANES):
            store(words + at, converted(words, load(indices + at)))
        return
    for at in range(k):
        words[at] = indices[count - 1 - at]
    begin = 0
    while begin < k:  # each run of equal keys is taken from its start, even if only a part of it is wanted
        end = begin + 1
        while end < count and keys[count - 1 - end] == keys[count - 1 - begin]:
            end += 1
        if end > begin + 1:
            for at in range(min(end, k) - begin):
                words[begin + at] = indices[count - end + at]
        begin = end


@inline
def _sort_by_counting(items: Items, count: int, scratch: Scratch) -> None:
    """An item's rank is the number that rank ahead of it: the smaller ones, and the equal ones before it."""
    keys, ranks = items.keys, scratch.bins
    for first in range(0, count, LANES):
        these = load(keys + first)
        # Four counters hide the latency of counting. The padding ranks ahead of nothing.
        a = b = c = d = splat(keys, 0)
        for at in range(0, first, 4):
            a, b = where(these >= keys[at], a + 1, a), where(these >= keys[at + 1], b + 1, b)
            c, d = where(these >= keys[at + 2], c + 1, c), where(these >= keys[at + 3], d + 1, d)
        for at in range(first, count, 4):
            a, b = where(these > keys[at], a + 1, a), where(these > keys[at + 1], b + 1, b)
            c, d = where(these > keys[at + 2], c + 1, c), where(these > keys[at + 3], d + 1, d)
        for at in range(0, min(LANES, count - first), 2):
            a = where((these == keys[first + at]) & (lane_numbers(keys) > at), a + 1, a)
            b = where((these == keys[first + at + 1]) & (lane_numbers(keys) > at + 1), b + 1, b)
        store(ranks + first, converted(ranks, (a + b) + (c + d)))
    for at in range(count):
        scratch.words[ranks[at]] = items.indices[at]


@jit
def _radix_sort(source: Pointer[Any], target: Pointer[Any], count: int, bits: int, bins: Pointer[Any]) -> Any:
    """Sort by the lowest `bits` of the words' upper halves.

    Returns the buffer with the result, and the other buffer.
    """
    widest = 11 if count >= _WIDE_DIGITS_FROM else 8
    passes = (bits + widest - 1) // widest
    width = (bits + passes - 1) // passes
    size, mask = 1 << width, (1 << width) - 1
    for at in range(passes * size):
        bins[at] = 0
    # With a constant number of passes, each call's inner loop unrolls.
    if passes == 1:
        _count_digits(source, count, 1, width, bins)
    elif passes == 2:
        _count_digits(source, count, 2, width, bins)
    elif passes == 3:
        _count_digits(source, count, 3, width, bins)
    else:
        _count_digits(source, count, 4, width, bins)
    for number in range(passes):
        starts, shift, total = bins + number * size, 32 + number * width, 0
        if starts[shift_right(source[0], shift) & mask] == count:
            continue
        for digit in range(size):
            starts[digit], total = total, total + starts[digit]
        for at in range(count):
            word = source[at]
            digit = shift_right(word, shift) & mask
            place = starts[digit]
            starts[digit], target[place] = place + 1, word
        source, target = target, source
    return source, target


@inline
def _count_digits(words: Pointer[Any], count: int, passes: int, width: int, bins: Pointer[Any]) -> None:
    for at in range(count):
        digits = shift_right(words[at], 32)
        for number in range(passes):
            bins[(number << width) + (digits & ((1 << width) - 1))] += 1
            digits >>= width


@jit
def _sort_runs(
    row: Row,
    words: Pointer[Any],
    spare: Pointer[Any],
    count: int,
    least: int,
    agreed: int,
    bits: int,
    bins: Pointer[Any],
) -> None:
    """Sort each run of equal upper halves, by the `bits` of its keys that those halves left out."""
    begin = 0
    for end in range(1, count + 1):
        if end < count and (words[end] ^ words[begin]) >> 32 == 0:
            continue
        run, length, begin = words + begin, end - begin, end
        if length == 1:
            continue
        in_order = True
        for at in range(length):
            index = run[at] & INDEX_MASK
            run[at] = (shift_right(key_at(row, index) - least, agreed) & ((1 << bits) - 1)) << 32 | index
            in_order &= at == 0 or shift_right(run[at - 1], 32) <= shift_right(run[at], 32)
        if in_order:
            continue
        if length <= _LONGEST_INSERTED_RUN:
            _sort_by_insertion(run, length)
        else:
            ordered, _ = _radix_sort(run, spare, length, bits, bins)
            for at in range(length):
                run[at] = ordered[at]


@inline
def _sort_by_insertion(words: Pointer[Any], count: int) -> None:
    for at in range(1, count):
        word, place = words[at], at
        while place and shift_right(words[place - 1], 32) > shift_right(word, 32):
            words[place], place = words[place - 1], place - 1
        words[place] = word
