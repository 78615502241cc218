// A row's settings, its tokens' weights and its random numbers.
#pragma once
#include "../common/device/lanes.cuh"
#include "../common/device/numbers.cuh"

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
  const u64* seeds;  // the previous kernel writes them
};

// A token's probability over that of the most likely one.
struct Weigher {
  float top, scale;

  DEVICE Weigher(float top, float temperature)
      : top(top), scale(temperature > 0 ? most(least(1.442695041f / temperature, 3e38f), 2e-38f) : 3e38f) {}

  // If the top is finite.
  DEVICE float of_finite(float logit) const {
    float weight = (logit - top) * scale;
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(weight));
    return weight;
#else
    return exp2f(weight);
#endif
  }

  // NaN and the logits equal to the top weigh 1, even if that is infinite.
  DEVICE float operator()(float logit) const {
    const float weight = of_finite(logit);
    return weight >= 0 ? weight : logit != logit || logit == top;
  }
};

// Number `count` of a seed's stream, by SplitMix64.
DEVICE u64 random_bits(u64 seed, u64 count) {
  u64 z = seed + (count + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}

constexpr u64 NO_ENTRY = ~u64(0);

// In a race, each entrant waits for an exponential time at the rate of its mass. The least word is that of the winner.
DEVICE float unit_time(u64 random) { return -log1pf(-(float(u32(random >> 32)) * 0x1p-32f + float(u32(random)) * 0x1p-64f)); }

DEVICE u64 entry_after(float unit_time, float mass, u32 entrant) {
  return mass > 0 ? u64(__float_as_uint(__fdividef(unit_time, mass)) & 0x7fffffffu) << 32 | entrant : NO_ENTRY;
}

DEVICE u64 entry(float mass, u64 random, u32 entrant) { return entry_after(unit_time(random), mass, entrant); }
