// The widest load that a thread can make: 16 aligned bytes.
#pragma once
#include "keys.cuh"

constexpr int VECTOR = 16 / sizeof(Bits);
using Vector = Pack<Bits, VECTOR>;

// The input is constant while a kernel runs, so it may come through the read-only cache.
DEVICE Vector load_vector(const Bits* at) {
  const uint4 words = __ldg(reinterpret_cast<const uint4*>(at));
  Vector vector;
  memcpy(&vector, &words, sizeof vector);
  return vector;
}
