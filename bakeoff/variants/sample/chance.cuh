// A row's settings, its tokens' weights and its random numbers.
#pragma once
#include "../common/device/numbers.cuh"
#include "../common/device/task.cuh"

// One value for all rows, unless there is a tensor.
template <class T> struct Setting {
  const T* each;
  i64 step;
  T value;

  DEVICE T of(u32 row) const { return each ? __ldg(each + row * step) : value; }
};

struct Settings {
  Setting<float> temperature;
  Setting<i64> top_k;
  Setting<float> top_p, min_p;
  const u64* seeds;
};

// A token's probability over that of the most likely one. Logits equal to the top weigh 1, even if that is infinite.
struct Weigher {
  float top, scale;

  DEVICE Weigher(float top, float temperature)
      : top(top), scale(temperature > 0 ? least(1.442695041f / temperature, 3e38f) : 3e38f) {}

  DEVICE float operator()(float logit) const {
    const float weight = exp2f((logit - top) * scale);
    return weight >= 0 ? weight : logit != logit || logit == top;
  }
};

// Number `count` of a seed's stream, by SplitMix64. It lies strictly between 0 and 1.
DEVICE double uniform(u64 seed, u64 count) {
  u64 z = seed + (count + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return (double((z ^ z >> 31) >> 12) + 0.5) * 0x1p-52;
}
