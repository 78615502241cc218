// The widest load that a thread makes: 16 aligned bytes, or 8 for elements of one byte.
#pragma once
#include "keys.cuh"

constexpr int VECTOR = sizeof(Bits) == 1 ? 8 : 16 / sizeof(Bits);
using Vector = Pack<Bits, VECTOR>;

// The input is constant while a kernel runs, so it may come through the read-only cache.
template <int N = VECTOR> DEVICE Pack<Bits, N> load_vector(const Bits* at) {
  const auto words = __ldg(reinterpret_cast<const Word<N * sizeof(Bits)>*>(at));
  Pack<Bits, N> vector;
  memcpy(&vector, &words, sizeof vector);
  return vector;
}
