// A bitonic sorting network over registers: neighbouring lanes hold ITEMS values apiece.
#pragma once
#include "items.cuh"

template <class T> DEVICE T shuffle_xor(T x, u32 mask) { return __shfl_xor_sync(ALL_LANES, x, mask); }
DEVICE Item shuffle_xor(Item item, u32 mask) { return Item(shuffle_xor(item.key(), mask), shuffle_xor(item.index(), mask)); }

template <class T> DEVICE void put_in_order(T& a, T& b) {
  const T low = least(a, b);
  b = most(a, b);
  a = low;
}

// Compares every position p with p ^ mask, the smaller value going to the lower position.
template <int MASK, int ITEMS, class T> DEVICE void exchange(T (&values)[ITEMS]) {
  constexpr int ACROSS = MASK / ITEMS, WITHIN = MASK % ITEMS;
  if constexpr (ACROSS == 0) {
#pragma unroll
    for (int e = 0; e < ITEMS; e++)
      if (e < (e ^ WITHIN)) put_in_order(values[e], values[e ^ WITHIN]);
  } else {
    const bool lower = !(threadIdx.x >> log2_of(ACROSS) & 1);
    T theirs[ITEMS];
#pragma unroll
    for (int e = 0; e < ITEMS; e++) theirs[e] = shuffle_xor(values[e ^ WITHIN], ACROSS);
#pragma unroll
    for (int e = 0; e < ITEMS; e++) {
      if constexpr (sizeof(T) == 4) values[e] = lower ? least(values[e], theirs[e]) : most(values[e], theirs[e]);
      else if ((theirs[e] < values[e]) == lower) values[e] = theirs[e];
    }
  }
}

// Sorts each bitonic run of RUN positions.
template <int RUN, int ITEMS, class T> DEVICE void bitonic_merge(T (&values)[ITEMS]) {
  if constexpr (RUN > 1) {
    exchange<RUN / 2>(values);
    bitonic_merge<RUN / 2>(values);
  }
}

// Sorts each run of RUN positions, where position = lane * ITEMS + e. All 32 lanes must call it.
template <int RUN, int ITEMS, class T> DEVICE void bitonic_sort(T (&values)[ITEMS]) {
  if constexpr (RUN > 1) {
    bitonic_sort<RUN / 2>(values);
    exchange<RUN - 1>(values);
    bitonic_merge<RUN / 2>(values);
  }
}

// Where position i lies in a shared array, so that both runs and strides of positions miss each other's banks.
DEVICE u32 swizzled(u32 i) { return i ^ (i / 16 % 16); }
