// The one read of a row: which of its items do not exceed a bound?
#pragma once
#include "../common/device/numbers.cuh"
#include "../common/device/task.cuh"

// A warp tests a batch at a time: each lane has some vectors in flight, and gets a bit of one word for each element.
constexpr int BATCH_VECTORS = 4, DEEP_BATCH_VECTORS = least(8, 32 / VECTOR);
constexpr int SCALAR_BATCH_ROUNDS = 8;

// Starts to fetch this one of the lines of 128 bytes in [begin, end) of a dense row, if there are so many.
DEVICE void warm_line(const Row& row, u32 begin, u32 end, u32 line) {
  if (const u32 i = line * (128 / sizeof(Bits)); row.step == 1 && i < end - begin) warm(row.x + begin + i);
}

struct Filter {
  Row row;
  Item bound;  // its key lies within the range of real items' keys, so that it stands for a value

  // Calls append(hits, index_of) in all lanes of a warp that has any. Bit b of hits stands for index_of(b).
  // Deep batches suit a range that has several of them for each warp.
  template <class Append> DEVICE void scan(u32 begin, u32 end, bool deep, Append append) const {
    u32 body = end, tail = end;
    if (row.step == 1 && end - begin >= 32 * VECTOR * (deep ? DEEP_BATCH_VECTORS : BATCH_VECTORS) + row.unaligned(begin)) {
      body = begin + row.unaligned(begin);
      tail = body + (end - body) / VECTOR * VECTOR;
      if (deep && DEEP_BATCH_VECTORS > BATCH_VECTORS) scan_vectors<DEEP_BATCH_VECTORS>(body, tail, append);
      else scan_vectors<BATCH_VECTORS>(body, tail, append);
    }
    // What is left: the whole of a strided or short range, or the few elements at a dense one's ends.
    const u32 head = body - begin, left = head + (end - tail), warps = blockDim.x / 32;
    for (u64 first = (warps - 1 - warp_id()) * 32 * SCALAR_BATCH_ROUNDS; first < left; first += blockDim.x * SCALAR_BATCH_ROUNDS) {
      const u32 own = first + lane_id();
      const auto index_of = [&](u32 b) { return own + 32 * b < head ? begin + own + 32 * b : tail + (own + 32 * b - head); };
      Bits loaded[SCALAR_BATCH_ROUNDS];
#pragma unroll
      for (int b = 0; b < SCALAR_BATCH_ROUNDS; b++) loaded[b] = own + 32 * b < left ? row.bits(index_of(b)) : 0;
      u32 hits = 0;
#pragma unroll
      for (int b = 0; b < SCALAR_BATCH_ROUNDS; b++) hits |= (own + 32 * b < left && passes(loaded[b], index_of(b))) << b;
      if (__any_sync(ALL_LANES, hits)) append(hits, index_of);
    }
  }

  // Bit b says whether element b of N passes. Their indices lie in [first, first + span).
  template <int N, class BitsOf, class IndexOf> DEVICE u32 passing(BitsOf bits_of, IndexOf index_of, u32 first, u32 span) const {
    const Key bound_key = bound.key() ^ row.flip;
    const bool has_next_value = bound_key < (IS_FLOAT ? SIGN + DTYPE::INFINITE : LAST_KEY);
    // Unless the bound's index falls among them, its ties all pass or all fail, and the values alone decide.
    u32 hits = 0;
    if (has_next_value && bound.index() - first >= span) {
      const bool ties_pass = first <= bound.index(), larger_pass = row.flip;
      const Key threshold = bound_key + (ties_pass != larger_pass);
#pragma unroll
      for (int b = N - 1; b >= 0; b--) hits = mark_if_below(hits, bits_of(b), threshold);
      if (larger_pass) hits ^= ~0u >> (32 - N);
    } else {
#pragma unroll
      for (int b = 0; b < N; b++) hits |= u32(passes(bits_of(b), index_of(b))) << b;
    }
    return hits;
  }

 private:
  DEVICE bool passes(Bits bits, u32 index) const { return !(bound < row.item(bits, index)); }

  // Shifts a mask up, and sets its lowest bit if `x` lies below the value with this key. A NaN lies below nothing.
  static DEVICE u32 mark_if_below(u32 mask, Bits x, Key threshold) {
#ifdef __CUDA_ARCH__
    // The sign of a difference takes one integer instruction, and a comparison two or three. On a GPU every NaN sum is positive.
    if constexpr (IS_FLOAT && !WIDE)
      return __funnelshift_l(__float_as_uint(__fadd_rn(widen(x), __fsub_rn(0, widen(from_key(threshold))))), mask, 1);
#endif
    return mask << 1 | (IS_FLOAT ? widen(x) < widen(from_key(threshold)) : to_key(x) < threshold);
  }

  // There is at least one whole batch. The last one ends at `end`, and so may overlap the one before.
  template <int VECTORS, class Append> DEVICE void scan_vectors(u32 begin, u32 end, Append append) const {
    constexpr int LANE_BATCH = VECTORS * VECTOR;
    constexpr u32 BATCH = 32 * LANE_BATCH;
    for (u32 fresh = begin + warp_id() * BATCH; fresh < end; fresh += blockDim.x / 32 * BATCH) {
      const u32 first = least(fresh, end - BATCH), own = first + lane_id() * VECTOR;
      const auto index_of = [&](u32 b) { return own + b / VECTOR * 32 * VECTOR + b % VECTOR; };
      Vector loaded[VECTORS];
#pragma unroll
      for (int v = 0; v < VECTORS; v++) loaded[v] = load_vector(row.x + own + v * 32 * VECTOR);

      u32 hits = passing<LANE_BATCH>([&](int b) { return loaded[b / VECTOR].at[b % VECTOR]; }, index_of, first, BATCH);
      if (own < fresh) hits &= ~u64(0) << divide_up(fresh - own, 32 * VECTOR) * VECTOR;
      if (__any_sync(ALL_LANES, hits)) append(hits, index_of);
    }
  }
};
