// Sorts up to BLOCK * ITEMS items in one block, by distributing them rather than comparing them.
//
// A coarse histogram estimates the distribution of the keys. Interpolating in it sends each item to one of
// as many buckets as there are items, so a bucket holds one or two, and counting within it gives the rank.
// Data that defeats the estimate, such as a few values repeated, goes to a merge sort instead.
#pragma once
#include "merge.cuh"

template <int BLOCK, int ITEMS> struct BlockSort {
  static constexpr int CAPACITY = BLOCK * ITEMS;
  static constexpr int BINS = CAPACITY / 8 > 512 ? CAPACITY / 8 : 512;
  static constexpr int OWN_BINS = BINS > BLOCK ? BINS / BLOCK : 1;
  // Comparisons per item within the buckets, above which merging is quicker.
  static constexpr u32 CROWDED = 12;
  static_assert(ITEMS % 2 == 0 && CAPACITY < 65536, "bucket counters are pairs of 16-bit halves");

  // Python knows the size of these fields: see block_sort_bytes.
  Item items[CAPACITY];
  union {
    Pack<u32, ITEMS / 2> pairs_of[BLOCK];
    u32 pairs[CAPACITY / 2];
    u16 buckets[CAPACITY + 8];  // counts, then starts
  };
  alignas(16) u32 bins[OWN_BINS * BLOCK];  // counts, then start | count << 16
  Range<Key> ranges[32];
  u32 sums[2][32];
  u32 comparisons;
  u32 unused[32];  // counts what a thread does not hold, since an atomic cannot be skipped without a branch

  // Item e of a thread counts if e * BLOCK + threadIdx.x < count. Their indices are below n.
  // Calls emit(rank, item) for the first `wanted` ranks, neighbouring threads with nearby ranks.
  // Put a barrier before using this storage again.
  template <class Emit> DEVICE void sort(const Item (&own)[ITEMS], u32 count, u32 n, u32 wanted, Emit emit) {
    const Spread spread(clear_and_find_range(own, count), n);
    u32 places[ITEMS];
    estimate_distribution(own, count, spread, places);
    if (distribute(own, count, places)) {
#pragma unroll 1
      for (u32 slot = threadIdx.x; slot < count; slot += BLOCK) {
        const Item item = items[slot];
        const u32 bucket = bucket_of(spread(item)), begin = buckets[bucket], end = buckets[bucket + 1];
        if (begin >= wanted) break;
        u32 rank = begin, other = begin;
#pragma unroll 1
        do rank += items[other] < item;
        while (++other < end);
        if (rank < wanted) emit(rank, item);
      }
    } else {
      sort_by_merging(count);
      for (u32 rank = threadIdx.x; rank < least(count, wanted); rank += BLOCK) emit(rank, items[swizzled(rank)]);
    }
  }

 private:
  static DEVICE bool holds(int e, u32 count) { return e * BLOCK + threadIdx.x < count; }

  // Calls visit(e) for each item that this thread holds, and maybe one more. There is a branch only between pairs
  // of items, so that their trips to shared memory overlap.
  template <class Visit> static DEVICE void in_pairs(u32 count, Visit visit) {
#pragma unroll
    for (int e = 0; e < ITEMS; e += 2) {
      if (!holds(e, count)) break;
      visit(e), visit(e + 1);
    }
  }

  static DEVICE u32 bin_of(u32 position) { return position >> (32 - log2_of(BINS)); }

  DEVICE u32 bucket_of(u32 position) const {
    const u32 bin = bins[bin_of(position)];
    return bin % 65536 + __umulhi(position * BINS, bin / 65536);
  }

  DEVICE Range<Key> clear_and_find_range(const Item (&own)[ITEMS], u32 count) {
    pairs_of[threadIdx.x] = {};
    reinterpret_cast<Pack<u32, OWN_BINS>*>(bins)[threadIdx.x] = {};
    if (threadIdx.x == 0) comparisons = 0, buckets[CAPACITY] = count;
    Range<Key> keys{LAST_KEY, 0};
#pragma unroll
    for (int e = 0; e < ITEMS; e++)
      if (holds(e, count)) keys = {least(keys.low, own[e].key()), most(keys.high, own[e].key())};
    return block_range(keys, ranges);
  }

  DEVICE void estimate_distribution(const Item (&own)[ITEMS], u32 count, Spread spread, u32 (&positions)[ITEMS]) {
    in_pairs(count, [&](int e) {
      positions[e] = spread(own[e]);
      atomicAdd(holds(e, count) ? &bins[bin_of(positions[e])] : &unused[lane_id()], 1);
    });
    __syncthreads();

    auto& own_bins = reinterpret_cast<Pack<u32, OWN_BINS>*>(bins)[threadIdx.x];
    Pack<u32, OWN_BINS> counts = own_bins;
    u32 total = 0;
#pragma unroll
    for (int b = 0; b < OWN_BINS; b++) total += counts.at[b];
    u32 start = block_sums(total, sums[0]).before;
#pragma unroll
    for (int b = 0; b < OWN_BINS; b++) {
      const u32 in_bin = counts.at[b];
      counts.at[b] = start | in_bin << 16;
      start += in_bin;
    }
    own_bins = counts;
    __syncthreads();
  }

  // Leaves the items in `items`, bucket by bucket. Returns whether the buckets came out small.
  // `places` comes with their positions, and goes on to hold their bucket | the number that arrived earlier << 16.
  DEVICE bool distribute(const Item (&own)[ITEMS], u32 count, u32 (&places)[ITEMS]) {
    u32 met = 0;
    in_pairs(count, [&](int e) { places[e] = bucket_of(places[e]); });
    in_pairs(count, [&](int e) {
      const u32 half = places[e] % 2 * 16;
      const u32 earlier = (atomicAdd(holds(e, count) ? &pairs[places[e] / 2] : &unused[lane_id()], 1u << half) >> half) % 65536;
      places[e] |= earlier << 16;
      if (holds(e, count)) met += earlier;
    });
    met = warp_sum(met);
    if (lane_id() == 0) atomicAdd(&comparisons, met);
    __syncthreads();

    Pack<u32, ITEMS / 2> counts = pairs_of[threadIdx.x];
    u32 halves = 0;
#pragma unroll
    for (int p = 0; p < ITEMS / 2; p++) halves += counts.at[p];
    u32 start = block_sums(halves % 65536 + halves / 65536, sums[1]).before;
#pragma unroll
    for (int p = 0; p < ITEMS / 2; p++) {
      const u32 second = start + counts.at[p] % 65536, next = second + counts.at[p] / 65536;
      counts.at[p] = start | second << 16;
      start = next;
    }
    pairs_of[threadIdx.x] = counts;
    __syncthreads();

    in_pairs(count, [&](int e) { places[e] = buckets[places[e] % 65536] + places[e] / 65536; });
    in_pairs(count, [&](int e) {
      if (holds(e, count)) items[places[e]] = own[e];
    });
    __syncthreads();
    return comparisons <= CROWDED * count;
  }

  __device__ __noinline__ void sort_by_merging(u32 count) {
    Item own[ITEMS];
    const u32 first = warp_id() * 32 * ITEMS + lane_id();
#pragma unroll
    for (int e = 0; e < ITEMS; e++) own[e] = first + e * 32 < count ? items[first + e * 32] : padding();
    __syncthreads();
    merge_sort(own, items, count);
  }
};
