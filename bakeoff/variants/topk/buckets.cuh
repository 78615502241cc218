// One histogram that is usually fine enough to both select and order a block's items.
#pragma once
#include "../common/device/numbers.cuh"
#include "../common/device/select.cuh"

DEVICE bool is_padding(Item item) { return item.index() == padding().index(); }

// Counts the padding, since an atomic cannot be skipped without a branch.
__shared__ u32 unused_counters[32];

// The places that a bucket's items take in the order of all items.
struct Bucket {
  u32 word;

  DEVICE u32 begin() const { return word % 65536; }
  DEVICE u32 size() const { return word / 65536; }
};

// The buckets cut the items' range evenly. They are counted in the bins of a select.
template <int BLOCK> struct Buckets {
  static constexpr u32 COUNT = Select<BLOCK>::BINS;
  // Ranking a bucket of more items takes longer than the general select and sort.
  static constexpr u32 CROWDED = 48;

  Select<BLOCK>& shared;

  DEVICE Bucket operator[](u32 number) const { return {*(shared.bins[0].at + number)}; }

  // Counts all items but padding, whose indices are below n. places[e] becomes the number of an item's bucket, with that
  // of the items which came there earlier in its upper half. Returns false if any of the `wanted` best is in a crowded bucket.
  template <int N> DEVICE bool count(const Item (&own)[N], u32 n, Key worst, u32 wanted, u32 (&places)[N]) const {
    shared.bins[threadIdx.x] = {};
    find_buckets(own, range_of(own, worst), n, places);
#pragma unroll
    for (int e = 0; e < N; e++)
      places[e] |= atomicAdd(is_padding(own[e]) ? &unused_counters[lane_id()] : shared.bins[0].at + places[e], 1) << 16;
    __syncthreads();

    Pack<u32, 4> sizes = shared.bins[threadIdx.x];
    u32 begin = block_sums(sizes.at[0] + sizes.at[1] + sizes.at[2] + sizes.at[3], shared.sums).before;
    bool is_crowded = false;
#pragma unroll
    for (int b = 0; b < 4; b++) {
      const u32 size = sizes.at[b];
      is_crowded |= begin < wanted & size > CROWDED;
      sizes.at[b] = size * 65536 + begin;
      begin += size;
    }
    shared.bins[threadIdx.x] = sizes;
    return !__syncthreads_or(is_crowded);
  }

 private:
  // The worst key, as of masked scores, would stretch the range. It counts as the one after the last of the others.
  template <int N> DEVICE Range<Key> range_of(const Item (&own)[N], Key worst) const {
    Range<Key> keys{LAST_KEY, 0};
#pragma unroll
    for (int e = 0; e < N; e++) keys = {least(keys.low, own[e].key()), most(keys.high, own[e].key() < worst ? own[e].key() : 0)};
    keys = block_range(keys, shared.ranges);
    return {keys.low, most(keys.high + 1, keys.low)};
  }

  // A double is cut short by integer instructions. On an H100, a short kernel took 0.9 us longer with those for doubles.
  static DEVICE float value_of(Key key) {
    if constexpr (!WIDE) return widen(from_key(key));
    const u32 upper = u64(from_key(key)) >> 32, exponents = (1023 - 127) << 20;
    return __uint_as_float(upper & 1u << 31 | least(most(upper & ~0u >> 1, exponents) - exponents, 255u << 20) << 3);
  }

  // Floats around zero have most of their keys' range to spare, so there the buckets cut the range of values.
  template <int N> static DEVICE void find_buckets(const Item (&own)[N], Range<Key> keys, u32 n, u32 (&buckets)[N]) {
    if constexpr (IS_FLOAT) {
      const float first = value_of(keys.low), width = value_of(keys.high) - first;
      if (keys.high - keys.low > DTYPE::INFINITE / 4 & keys.low > SIGN - DTYPE::INFINITE & width > 1e-30f & width < 1e30f) {
        const float scale = __fdividef(COUNT - 1, width);
#pragma unroll
        for (int e = 0; e < N; e++) buckets[e] = (value_of(least(own[e].key(), keys.high)) - first) * scale;
        return;
      }
    }
    const Spread spread(keys, n);
#pragma unroll
    for (int e = 0; e < N; e++) buckets[e] = spread(Item(least(own[e].key(), keys.high), own[e].index())) >> (32 - log2_of(COUNT));
  }
};
