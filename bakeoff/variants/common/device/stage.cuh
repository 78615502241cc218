// Collects items in shared memory, so that a block appends them to a global list with one atomic.
#pragma once
#include "items.cuh"

// Put(place, item) stores an item at a place in the list, whose length is *length.
template <int CAPACITY> struct Stage {
  Item items[CAPACITY];
  u32 count, base;

  // One thread calls it, before a barrier.
  DEVICE void clear() { count = 0; }

  // The block passes on at most `most` items. Those that find the stage full go straight to the list.
  template <class Put> DEVICE void push(Item item, u32* length, Put put, u32 most = ~0u) {
    const u32 slot = atomicAdd(&count, 1);
    if (slot < CAPACITY) items[slot] = item;
    else if (slot < most) put(atomicAdd(length, 1), item);
  }

  // The whole block calls it, after a barrier.
  template <class Put> DEVICE void flush(u32* length, Put put) {
    const u32 staged = least<u32>(count, CAPACITY);
    if (staged == 0) return;
    if (threadIdx.x == 0) base = atomicAdd(length, staged);
    __syncthreads();
    for (u32 slot = threadIdx.x; slot < staged; slot += blockDim.x) put(base + slot, items[slot]);
  }
};
