// One thread's running sums, with several loads in flight, and their total over some lanes.
#pragma once
#include "../common/device/collectives.cuh"
#include "../common/device/numbers.cuh"
#include "../common/device/rows.cuh"
#include "../common/device/vectors.cuh"

// The number of elements from `x` to the next 16-byte boundary.
DEVICE u32 unaligned(const Bits* x) { return -reinterpret_cast<u64>(x) / sizeof(Bits) % VECTOR; }

// Adds `count` packs, `stride` elements apart. Zero bits are zero in every dtype.
template <int IN_FLIGHT = 8, int N> DEVICE void accumulate(Sum (&sums)[N], const Bits* at, i64 stride, i64 count) {
#pragma unroll 1
  for (; count > 0; count -= IN_FLIGHT, at += IN_FLIGHT * stride) {
    Pack<Bits, N> packs[IN_FLIGHT];
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; u++) packs[u] = u < count ? load_vector<N>(at + u * stride) : Pack<Bits, N>{};
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; u++) {
#pragma unroll
      for (int e = 0; e < N; e++) sums[e] += widen(packs[u].at[e]);
    }
  }
}

// Over each aligned run of 2^lane_bits lanes.
DEVICE Sum across_lanes(Sum sum, u32 lane_bits) {
  for (u32 step = 1; step < 1u << lane_bits; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
  return sum;
}
