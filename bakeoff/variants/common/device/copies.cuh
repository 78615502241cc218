// Copies from global to shared memory that hold no register, so that any number can be under way.
#pragma once
#include "base.cuh"

// SIZE is 4, 8 or 16 bytes. Only the last goes past the L1 cache.
template <int SIZE> DEVICE void start_copy(void* to, const void* from) {
#ifdef __CUDA_ARCH__
  const u32 target = __cvta_generic_to_shared(to);
  if constexpr (SIZE == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(from) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(from), "n"(SIZE) : "memory");
#else
  *static_cast<Word<SIZE>*>(to) = __ldg(static_cast<const Word<SIZE>*>(from));
#endif
}

// Waits for the thread's own copies.
DEVICE void finish_copies() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
