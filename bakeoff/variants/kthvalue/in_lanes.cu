// Short rows. 2^lane_bits lanes hold a row's keys in registers, and bisect for the k-th.
#include "wanted.cuh"

constexpr u32 THREADS = 128;

template <class T, class Combine> DEVICE T across(T own, u32 lane_bits, Combine combine) {
  for (u32 step = 1; step < 1u << lane_bits; step *= 2) own = combine(own, __shfl_xor_sync(ALL_LANES, own, step));
  return own;
}

template <u32 EACH> DEVICE void select_in_lanes(const Task& task, Wanted wanted, u32 lane_bits) {
  const auto sum = [=](u32 own) { return lane_bits == 5 ? warp_sum(own) : across(own, lane_bits, [](u32 a, u32 b) { return a + b; }); };
  const auto lowest = [=](Key own) { return across(own, lane_bits, [](Key a, Key b) { return least(a, b); }); };
  const i64 number = (i64(blockIdx.x) * THREADS + threadIdx.x) >> lane_bits;
  const u32 lane = threadIdx.x & ((1u << lane_bits) - 1), n = task.n;
  const Row row = task.row(least(number, task.rows.count - 1));

  Bits loaded[EACH];
#pragma unroll
  for (u32 e = 0; e < EACH; e++) loaded[e] = row.bits(least((e << lane_bits) + lane, n - 1));
  Key keys[EACH], low = LAST_KEY, high = 0;
  u32 nans = 0;
#pragma unroll
  for (u32 e = 0; e < EACH; e++) {
    const Key key = to_key(loaded[e]);
    const bool is_inside = (e << lane_bits) + lane < n;
    low = least(low, key), high = most(high, key), nans += is_inside && is_nan(key);
    keys[e] = is_inside ? key : LAST_KEY;
  }
  low = lowest(low), high = ~lowest(~high);
  const u32 rank = wanted.rank(n, wanted.minds_nan() ? sum(nans) : 0);

  // `below` keys lie under `low`, and at least `up_to` do not exceed `high`. It ends once the k-th is at either end.
  u32 below = 0, up_to = n;
  while (__any_sync(ALL_LANES, low < high && below + 1 != rank && up_to != rank)) {
    const Key middle = low + (high - low) / 2;
    u32 count = 0;
#pragma unroll
    for (u32 e = 0; e < EACH; e++) count += keys[e] <= middle;
    count = sum(count);
    if (low == high) continue;
    if (count >= rank) high = middle, up_to = count;
    else low = middle + 1, below = count;
  }

  // The key nearest to that end. One outside the range wraps around, and is further than any inside.
  const bool is_first = below + 1 == rank;
  Key distance = ~Key(0), index = ~Key(0);
#pragma unroll
  for (u32 e = 0; e < EACH; e++) {
    const Key own = is_first ? keys[e] - low : high - keys[e];
    if ((e << lane_bits) + lane < n && (own < distance || e == 0)) distance = own, index = (e << lane_bits) + lane;
  }
  const Key nearest = lowest(distance);
  index = lowest(distance == nearest ? index : ~Key(0));
  if (lane == 0 && number < task.rows.count) row.emit(0, Item(is_first ? low + nearest : high - nearest, index));
}

KERNEL(THREADS) select_among_8(Task task, Wanted wanted, u32 lane_bits) { select_in_lanes<8>(task, wanted, lane_bits); }
KERNEL(THREADS) select_among_16(Task task, Wanted wanted, u32 lane_bits) { select_in_lanes<16>(task, wanted, lane_bits); }
KERNEL(THREADS) select_among_32(Task task, Wanted wanted, u32 lane_bits) { select_in_lanes<32>(task, wanted, lane_bits); }
