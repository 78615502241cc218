// Reductions over a warp that give every lane the same bits.
#pragma once
#include "collectives.cuh"

template <class T> DEVICE T sum_of_lanes(T sum) {
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
  return sum;
}

DEVICE u64 least_of_lanes(u64 word) {
  const u32 upper = warp_min(u32(word >> 32));
  return u64(upper) << 32 | warp_min(word >> 32 == upper ? u32(word) : ~0u);
}
