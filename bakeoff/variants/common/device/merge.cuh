// Merge path in shared memory: a search along a diagonal gives each thread an equal share of a merge.
#pragma once
#include "bitonic.cuh"

// Two sorted runs, [begin, middle) and [middle, end), of a swizzled shared array.
struct Runs {
  const Item* items;
  u32 begin, middle, end;

  DEVICE Item at(u32 i, u32 limit) const { return i < limit ? items[swizzled(i)] : padding(); }

  // Positions diagonal to diagonal + ITEMS - 1 of the merged run.
  template <int ITEMS> DEVICE void merge(u32 diagonal, Item (&merged)[ITEMS]) const {
    diagonal = least(diagonal, end - begin);
    u32 low = diagonal - least(diagonal, end - middle), high = least(diagonal, middle - begin);
    while (low < high) {
      const u32 taken = (low + high) / 2;
      if (items[swizzled(middle + diagonal - 1 - taken)] < items[swizzled(begin + taken)]) high = taken;
      else low = taken + 1;
    }
    u32 a = begin + low, b = middle + diagonal - low;
    Item left = at(a, middle), right = at(b, end);
#pragma unroll
    for (int e = 0; e < ITEMS; e++) {
      const bool from_right = right < left;
      merged[e] = from_right ? right : left;
      if (e + 1 == ITEMS) break;
      const Item next = at(from_right ? ++b : ++a, from_right ? end : middle);
      if (from_right) right = next;
      else left = next;
    }
  }
};

template <int ITEMS> DEVICE void store_run(Item* items, const Item (&run)[ITEMS]) {
#pragma unroll
  for (int e = 0; e < ITEMS; e++) items[swizzled(threadIdx.x * ITEMS + e)] = run[e];
}

// Sorts the block's items, ITEMS to a thread in any order, into the swizzled array. Only the threads that cover
// the first `count` positions may hold anything but padding. Ends with a barrier.
template <int ITEMS> DEVICE void merge_sort(Item (&own)[ITEMS], Item* items, u32 count) {
  const u32 first = threadIdx.x * ITEMS;
  bitonic_sort<32 * ITEMS>(own);
  for (u32 width = 32 * ITEMS; width < count; width *= 2) {
    store_run(items, own);
    __syncthreads();
    const u32 begin = first / (2 * width) * (2 * width);
    if (begin < count) Runs{items, begin, begin + width, begin + 2 * width}.merge(first - begin, own);
    __syncthreads();
  }
  store_run(items, own);
  __syncthreads();
}
