// What the radix selects share: the search for the k-th key, digit by digit, and the list of winners.
#pragma once
#include "../common/device/task.cuh"

constexpr int MOST_BINS = 2048;

// The leading bits of the k-th key, as far as they are known.
struct Prefix {
  Key bits;     // in place, with zeros behind
  u32 unknown;  // how many bits are still open
  u32 matches;  // how many keys begin with the prefix
  u32 wanted;   // how many of those win

  static DEVICE Prefix empty(u32 n, u32 k) { return {0, KEY_BITS, n, k}; }

  // Then any `wanted` of the matching keys will do.
  DEVICE bool is_settled() const { return unknown == 0 || matches == wanted; }

  DEVICE Key last_match() const { return unknown ? bits | LAST_KEY >> (KEY_BITS - unknown) : bits; }
  DEVICE u32 next_shift(u32 digit_bits) const { return unknown - least(unknown, digit_bits); }
};

// The prefix one digit longer. count_of(digit) is the histogram of the matching keys' next digit.
// Every thread gets the result, after two barriers.
template <class CountOf> DEVICE Prefix extend(Prefix prefix, u32 digit_bits, CountOf count_of) {
  __shared__ u32 sums[32];
  __shared__ Prefix longer;
  const u32 shift = prefix.next_shift(digit_bits), bins = 1u << (prefix.unknown - shift);
  const u32 each = divide_up(bins, blockDim.x);
  const u32 begin = least(threadIdx.x * each, bins), end = least(begin + each, bins);
  u32 own = 0;
  for (u32 digit = begin; digit < end; digit++) own += count_of(digit);
  u32 before = block_sums(own, sums).before;
  if (before < prefix.wanted && prefix.wanted <= before + own) {
    u32 digit = begin;
    for (; before + count_of(digit) < prefix.wanted; digit++) before += count_of(digit);
    longer = {prefix.bits | Key(digit) << shift, shift, count_of(digit), prefix.wanted - before};
  }
  __syncthreads();
  return longer;
}

// Winners go to the outputs, or to a list if they are still to be put in order.
struct Winners {
  Row row;
  Item* list;

  DEVICE Winners(const Task& task, i64 number, Item* lists)
      : row(task.row(number)), list(lists ? lists + number * task.k : nullptr) {}

  DEVICE void put(u32 place, Item item) const {
    if (list) list[place] = item;
    else row.emit(place, item);
  }
};

// One block finds a row's top k exactly, reading it once for each digit and once to gather.
// Calls put(place, item) for each winner. `counts` is shared memory for 2^digit_bits words.
template <class Put> DEVICE void radix_select(const Row& row, u32 n, u32 k, u32 digit_bits, u32* counts, Put put) {
  __shared__ u32 ahead, tied;
  Prefix prefix = Prefix::empty(n, k);
  while (!prefix.is_settled()) {
    for (u32 digit = threadIdx.x; digit < 1u << digit_bits; digit += blockDim.x) counts[digit] = 0;
    __syncthreads();
    const Key first = prefix.bits, span = prefix.last_match() - first;
    const u32 shift = prefix.next_shift(digit_bits);
    row.for_each(0, n, [&](Item item) {
      if (item.key() - first <= span) atomicAdd(&counts[(item.key() - first) >> shift], 1);
    });
    __syncthreads();
    prefix = extend(prefix, digit_bits, [&](u32 digit) { return counts[digit]; });
  }

  if (threadIdx.x == 0) ahead = 0, tied = 0;
  __syncthreads();
  const Key last = prefix.last_match();
  row.for_each(0, n, [&](Item item) {
    if (item.key() > last) return;
    if (item.key() < prefix.bits) return put(atomicAdd(&ahead, 1), item);
    const u32 arrival = atomicAdd(&tied, 1);
    if (arrival < prefix.wanted) put(k - 1 - arrival, item);
  });
}
