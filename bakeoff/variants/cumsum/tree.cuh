// How a tile learns the sum of the tiles before it.
//
// Decoupled look-back adds whichever sums happen to be ready, so its bits vary. Here the tiles are the leaves of a Fenwick
// tree of a wide radix. Each publishes one node, and adds the same nodes in the same order on every call.
// A node holds the sum since the last fresh start under it.
#pragma once
#include "../common/device/lanes.cuh"
#include "../common/device/numbers.cuh"
#include "../common/device/vectors.cuh"

constexpr u32 THREADS = 256;
constexpr int HALVES = sizeof(Sum) / 4;

// Each word has a flag beside its half of the sum, so no fence is needed.
struct Node {
  u64 words[HALVES];

  DEVICE void publish(Sum sum) volatile {
    u32 halves[HALVES];
    memcpy(halves, &sum, sizeof sum);
#pragma unroll
    for (int h = 0; h < HALVES; h++) words[h] = u64(1) << 32 | halves[h];
  }

  DEVICE bool read(Sum& sum) const volatile {
    u32 halves[HALVES], is_published = 1;
#pragma unroll
    for (int h = 0; h < HALVES; h++) {
      const u64 word = words[h];
      halves[h] = word, is_published &= word >> 32;
    }
    memcpy(&sum, halves, sizeof sum);
    return is_published;
  }
};

template <u32 RADIX_BITS> struct Leaf {
  static constexpr u32 RADIX = 1 << RADIX_BITS;
  u32 tile, start;  // no tile before `start` counts

  // That of the tile's own node, which must not wait for any node of this level or a higher one.
  DEVICE u32 level() const { return (__ffs(~tile) - 1) / RADIX_BITS; }

  // Which tile publishes the node that has this place among its siblings, if that node lies before this tile. Or else -1.
  DEVICE int publisher(u32 level, u32 place) const {
    const u32 shift = least(RADIX_BITS * level, 31u), own = tile >> shift, other = own / RADIX * RADIX + place;
    const u32 last_tile = ((other + 1) << shift) - 1;
    return other < own && last_tile >= start ? last_tile : -1;
  }
};

// Tiles are numbered as their blocks start, so a block waits only for blocks that are running.
DEVICE u32 take_ticket(u64* workspace) {
  __shared__ u32 ticket;
  if (!workspace) return blockIdx.x;
  await_previous_kernel();
  if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<u32*>(workspace), 1);
  __syncthreads();
  return ticket;
}

DEVICE volatile Node* nodes_in(u64* workspace) { return reinterpret_cast<Node*>(workspace + 2); }

DEVICE u64 remainder_of(u64 a, u64 b) { return a - divide(a, b) * b; }

// Starts to fetch a run of elements, while the block waits for its ticket. Some block will soon want them.
DEVICE void warm_run(const Bits* x, i64 first, u32 count, i64 total) {
  for (u32 at = threadIdx.x * (128 / sizeof(Bits)); at < count && first + at < total; at += THREADS * (128 / sizeof(Bits)))
    warm(x + first + at);
}

// Unlike a memset, this lets the scan start beside it.
DEVICE void clear_words(u64* workspace, u64 words) {
  admit_next_kernel();
  if (const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x; at < words) workspace[at] = 0;
}
