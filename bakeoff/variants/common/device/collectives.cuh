// Reductions and scans over a warp and over a block. Every thread of the warp or block must call them.
#pragma once
#include "base.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE u32 lane_id() { return threadIdx.x % 32; }
DEVICE u32 warp_id() { return threadIdx.x / 32; }

// Over each aligned run of GROUP lanes.
template <int GROUP = 32, class T> DEVICE T warp_min(T x) {
  if constexpr (GROUP == 1) return x;
  else if constexpr (GROUP == 32 && sizeof(T) == 4) return __reduce_min_sync(ALL_LANES, x);
  else return warp_min<GROUP / 2>(least(x, __shfl_xor_sync(ALL_LANES, x, GROUP / 2)));
}

template <int GROUP = 32, class T> DEVICE T warp_max(T x) { return ~warp_min<GROUP>(T(~x)); }

DEVICE u32 shuffle(u32 word, u32 lane) { return __shfl_sync(ALL_LANES, word, lane); }

DEVICE u32 warp_sum(u32 x) { return __reduce_add_sync(ALL_LANES, x); }

// It holds in the first GROUP lanes.
template <int GROUP = 32> DEVICE u32 warp_inclusive_sum(u32 x) {
#pragma unroll
  for (int step = 1; step < GROUP; step *= 2) {
#ifdef __CUDA_ARCH__
    // The instruction itself says whether there is a lane that far below.
    asm volatile("{ .reg .u32 below; .reg .pred exists; shfl.sync.up.b32 below|exists, %0, %1, 0, -1; @exists add.u32 %0, %0, below; }"
                 : "+r"(x) : "r"(step));
#else
    const u32 below = __shfl_up_sync(ALL_LANES, x, step);
    if (lane_id() >= step) x += below;
#endif
  }
  return x;
}

// A warp's room in a list: reserve(total) is called by one lane, and returns where the warp's hits start.
struct Room {
  u32 start, total, before;  // `before` counts the hits of lower lanes

  template <class Reserve> DEVICE Room(u32 hits, Reserve reserve) {
    const u32 through = warp_inclusive_sum(__popc(hits));
    total = shuffle(through, 31), before = through - __popc(hits);
    move(reserve);
  }

  template <class Reserve> DEVICE void move(Reserve reserve) { start = shuffle(lane_id() ? 0 : reserve(total), 0); }

  // Calls put(place, b) for each bit b of this lane's hits.
  template <class Put> DEVICE void fill(u32 hits, Put put) const {
    for (u32 place = start + before; hits; hits &= hits - 1) put(place++, __ffs(hits) - 1);
  }
};

struct Sums {
  u32 before, total;
};

// One barrier. `scratch` holds a word for each warp, and may be reused after the next barrier.
DEVICE Sums block_sums(u32 x, u32* scratch) {
  const u32 through = warp_inclusive_sum(x);
  if (lane_id() == 31) scratch[warp_id()] = through;
  __syncthreads();
  const u32 of_warp = lane_id() < blockDim.x / 32 ? scratch[lane_id()] : 0;
  return {through - x + warp_sum(lane_id() < warp_id() ? of_warp : 0), warp_sum(of_warp)};
}

template <class T> struct Range {
  T low, high;
};

// One barrier, and `scratch` as for block_sums.
template <class T> DEVICE Range<T> block_range(Range<T> own, Range<T>* scratch) {
  own = {warp_min(own.low), warp_max(own.high)};
  if (lane_id() == 0) scratch[warp_id()] = own;
  __syncthreads();
  if (lane_id() < blockDim.x / 32) own = scratch[lane_id()];
  return {warp_min(own.low), warp_max(own.high)};
}

// True in the one block of `blocks` that gets here last. That block sees what the others wrote before,
// provided that it reads past its L1 cache, with __ldcg. `tickets` starts at zero, and ends at zero.
DEVICE bool arrives_last(u32* tickets, u32 blocks) {
  __syncthreads();
  u32 earlier = ~0u;
  if (threadIdx.x == 0) {
#ifdef __CUDA_ARCH__
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(tickets), "r"(blocks - 1) : "memory");
#else
    earlier = atomicInc(tickets, blocks - 1);
#endif
  }
  return __syncthreads_or(earlier == blocks - 1);
}
