// Counting the keys or items that rank ahead of one. Adding the borrow of their difference saves an instruction.
#pragma once
#include "../common/device/items.cuh"

DEVICE u32 count_if_ahead(u32 count, u32 other, u32 key) {
#ifdef __CUDA_ARCH__
  count = -count;
  asm("{ .reg .u32 t; sub.cc.u32 t, %1, %2; subc.u32 %0, %0, 0; }" : "+r"(count) : "r"(other), "r"(key));
  return -count;
#else
  return count + (other < key);
#endif
}

DEVICE u32 count_if_ahead(u32 count, u64 other, u64 key) {
#ifdef __CUDA_ARCH__
  count = -count;
  asm("{ .reg .u64 t; sub.cc.u64 t, %1, %2; subc.u32 %0, %0, 0; }" : "+r"(count) : "l"(other), "l"(key));
  return -count;
#else
  return count + (other < key);
#endif
}

DEVICE u32 count_if_ahead(u32 count, NarrowItem other, NarrowItem item) { return count_if_ahead(count, other.word, item.word); }

DEVICE u32 count_if_ahead(u32 count, WideItem other, WideItem item) {
#ifdef __CUDA_ARCH__
  count = -count;
  asm("{ .reg .u32 t; sub.cc.u32 t, %1, %2; subc.cc.u32 t, %3, %4; subc.cc.u32 t, %5, %6; subc.u32 %0, %0, 0; }"
      : "+r"(count) : "r"(other.position), "r"(item.position), "r"(other.low), "r"(item.low), "r"(other.high), "r"(item.high));
  return -count;
#else
  return count + (other < item);
#endif
}

// The same as `other < item`, which takes branches for wide items.
DEVICE bool is_ahead(Item other, Item item) { return WIDE ? count_if_ahead(0, other, item) : other < item; }
