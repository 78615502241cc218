// A block finds the k best of some items, by narrowing a range of keys with one histogram after another.
#pragma once
#include "items.cuh"

// Values below `low` win, and so do `wanted` of the `matches` values in [low, high].
struct Cut {
  Key low, high;
  u32 matches, wanted;
};

// Shared memory. In what follows, each(visit) has the block's threads visit every value or item once.
template <int BLOCK> struct Select {
  static constexpr int BINS = 4 * BLOCK;

  Pack<u32, 4> bins[BLOCK];
  Range<Key> ranges[32];
  u32 sums[32];
  u32 found_bin, found_before, found_matches;
  u32 taken;

  // Stops once no more than `slack` of the matches are unwanted, or when they are all equal.
  // Put a barrier between two calls.
  template <class Each> DEVICE Cut narrow(Each each, u32 count, u32 wanted, u32 slack) {
    bins[threadIdx.x] = {};
    if (threadIdx.x == 0) taken = 0;
    Range<Key> range{~Key(0), 0};
    each([&](Key value) { range = {least(range.low, value), most(range.high, value)}; });
    range = block_range(range, ranges);

    Cut cut{range.low, range.high, count, wanted};
    while (cut.matches - cut.wanted > slack && cut.low < cut.high) {
      const Key span = cut.high - cut.low;
      const int shift = most(int(8 * sizeof(Key)) - leading_zeros(span) - log2_of(BINS), 0);
      each([&](Key value) {
        if (value - cut.low <= span) atomicAdd(bins[0].at + u32((value - cut.low) >> shift), 1);
      });
      __syncthreads();
      find_bin(cut.wanted);
      const Key skipped = Key(found_bin) << shift;
      cut.high = cut.low + least(span, skipped + ((Key(1) << shift) - 1));
      cut = {cut.low + skipped, cut.high, found_matches, cut.wanted - found_before};
    }
    return cut;
  }

  // Calls put(place, item) for the best k items, in no order. Among equal keys, those with the lowest indices are best.
  template <class Each, class Put> DEVICE void take(Each each, u32 count, u32 k, Put put) {
    const Item last = bound(each, count, k, 0);
    each([&](Item item) {
      if (!(last < item)) put(atomicAdd(&taken, 1), item);
    });
  }

  // The same for items in registers. A second visit is then free, so a warp reserves its places once.
  template <class Each> DEVICE void take_held(Each each, u32 count, u32 k, Item* list) {
    const Item last = bound(each, count, k, 0);
    u32 own = 0;
    each([&](Item item) { own += !(last < item); });
    const u32 through = warp_inclusive_sum(own);
    u32 place = shuffle(lane_id() == 31 ? atomicAdd(&taken, through) : 0, 31) + through - own;
    each([&](Item item) {
      if (!(last < item)) list[place++] = item;
    });
  }

  // A bound that `rank` to `rank + slack` of the items do not exceed. Equal keys are split by their index.
  template <class Each> DEVICE Item bound(Each each, u32 count, u32 rank, u32 slack) {
    const Cut cut = narrow(keys_of(each), count, rank, slack);
    if (cut.matches - cut.wanted <= slack) return Item(cut.high, ~0u);
    __syncthreads();
    const auto tied_indices = [&](auto visit) {
      each([&](Item item) {
        if (item.key() == cut.high) visit(Key(item.index()));
      });
    };
    return Item(cut.high, narrow(tied_indices, cut.matches, cut.wanted, slack).high);
  }

 private:
  template <class Each> static DEVICE auto keys_of(Each each) {
    return [=](auto visit) { each([&](Item item) { visit(item.key()); }); };
  }

  // Finds the bin that holds the value of this rank, counting from 1, and clears the histogram.
  DEVICE void find_bin(u32 rank) {
    const Pack<u32, 4> counts = bins[threadIdx.x];
    bins[threadIdx.x] = {};
    u32 before = block_sums(counts.at[0] + counts.at[1] + counts.at[2] + counts.at[3], sums).before;
#pragma unroll
    for (int b = 0; b < 4; b++) {
      if (rank - before - 1 < counts.at[b]) found_bin = 4 * threadIdx.x + b, found_before = before, found_matches = counts.at[b];
      before += counts.at[b];
    }
    __syncthreads();
  }
};

// The `each` of items in registers, where item e of a thread counts if e * blockDim.x + threadIdx.x < count.
template <int BLOCK, int ITEMS> DEVICE auto each_held(const Item (&own)[ITEMS], u32 count) {
  return [&own, count](auto visit) {
#pragma unroll
    for (int e = 0; e < ITEMS; e++) {
      if (e * BLOCK >= count) break;
      if (e * BLOCK + threadIdx.x < count) visit(own[e]);
    }
  };
}
