// Reads a row as runs of keys. With 16-bit elements, a read is bound by its instructions, so a run is tested as a whole.
#pragma once
#include "../common/device/task.cuh"

// As to_key, which it does for two 16-bit floats at a time.
DEVICE void to_keys(Word<16> loaded, Key (&keys)[VECTOR]) {
#ifdef __CUDA_ARCH__
  if constexpr (IS_FLOAT && KEY_BITS == 16) {
    u32 pairs[4], signs;
    memcpy(pairs, &loaded, sizeof pairs);
#pragma unroll
    for (u32 p = 0; p < 4; p++) {
      // 1 * x + 0 turns -0.0 into +0.0, and every NaN into 0x7fff.
      if constexpr (DTYPE::INFINITE == float16::INFINITE) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pairs[p]) : "r"(0x3c003c00), "r"(0));
      else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pairs[p]) : "r"(0x3f803f80), "r"(0));
      asm("prmt.b32 %0, %1, 0, 0xbb99;" : "=r"(signs) : "r"(pairs[p]));
      const u32 both = (pairs[p] ^ (signs | 0x80008000u)) + (signs & 0x00010001u);
      keys[2 * p] = both & 0xffffu, keys[2 * p + 1] = both >> 16;
    }
    return;
  }
#endif
  Vector vector;
  memcpy(&vector, &loaded, sizeof vector);
#pragma unroll
  for (u32 e = 0; e < VECTOR; e++) keys[e] = to_key(vector.at[e]);
}

// The block calls visit(keys, first) for runs that cover [begin, end). `keys` is an array, and `first` the index of its first.
template <class Visit> DEVICE void for_each_run(const Row& row, u32 begin, u32 end, Visit visit) {
  constexpr u32 IN_FLIGHT = WIDE ? 3 : 4, SCALARS_IN_FLIGHT = 2 * IN_FLIGHT;  // as the registers allow
  const auto visit_one = [&](Bits bits, u32 index) {
    const Key keys[1] = {to_key(bits)};
    visit(keys, index);
  };
  if (row.step != 1) {
#pragma unroll 1
    for (u32 first = begin + threadIdx.x; first < end; first += SCALARS_IN_FLIGHT * THREADS) {
      Bits loaded[SCALARS_IN_FLIGHT];
#pragma unroll
      for (u32 u = 0; u < SCALARS_IN_FLIGHT; u++) loaded[u] = row.bits(least(first + u * THREADS, end - 1));
#pragma unroll
      for (u32 u = 0; u < SCALARS_IN_FLIGHT; u++)
        if (first + u * THREADS < end) visit_one(loaded[u], first + u * THREADS);
    }
    return;
  }
  const u32 head = least(row.unaligned(begin), end - begin), vectors = (end - begin - head) / VECTOR, body = begin + head;
  const auto* words = reinterpret_cast<const Word<16>*>(row.x + body);
#pragma unroll 1
  for (u32 first = threadIdx.x; first < vectors; first += IN_FLIGHT * THREADS) {
    Word<16> loaded[IN_FLIGHT];
#pragma unroll
    for (u32 u = 0; u < IN_FLIGHT; u++) loaded[u] = first + u * THREADS < vectors ? __ldg(words + first + u * THREADS) : Word<16>{};
#pragma unroll
    for (u32 u = 0; u < IN_FLIGHT && first + u * THREADS < vectors; u++) {
      Key keys[VECTOR];
      to_keys(loaded[u], keys);
      visit(keys, body + (first + u * THREADS) * VECTOR);
    }
  }
  if (const u32 at = begin + threadIdx.x + (threadIdx.x < head ? 0 : vectors * VECTOR); at < end) visit_one(__ldg(row.x + at), at);
}
