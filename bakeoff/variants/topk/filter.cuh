// The one read of a row: which of its items do not exceed a bound?
#pragma once
#include "../common/device/numbers.cuh"
#include "../common/device/task.cuh"

// A warp tests a batch of 2 KB: each lane has four vectors in flight, and gets a bit for each element.
constexpr int BATCH_VECTORS = 4;
constexpr u32 BATCH = 32 * BATCH_VECTORS * VECTOR;
constexpr int SCALAR_BATCH_ROUNDS = 8;

struct Filter {
  Row row;
  Item bound;  // its key lies within the range of real items' keys, so that it stands for a value

  // Calls append(hits, index_of) in all lanes of a warp that has any. Bit b of hits stands for index_of(b).
  template <class Append> DEVICE void scan(u32 begin, u32 end, Append append) const {
    u32 body = end, tail = end;
    if (row.step == 1) {
      body = begin + least(row.unaligned(begin), end - begin);
      tail = body + (end - body) / VECTOR * VECTOR;
      scan_vectors(body, tail, append);
    }
    // What is left: the whole of a strided row, or the few elements at a dense one's ends.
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

  DEVICE bool passes(Bits bits, u32 index) const { return !(bound < row.item(bits, index)); }

 private:
  template <class Append> DEVICE void scan_vectors(u32 begin, u32 end, Append append) const {
    const Key bound_key = bound.key() ^ row.flip;
    const Sum limit = widen(from_key(bound_key));
    for (u64 wide_first = begin + u64(warp_id()) * BATCH; wide_first < end; wide_first += blockDim.x / 32 * BATCH) {
      const u32 first = wide_first, own = first + lane_id() * VECTOR;
      const auto index_of = [&](u32 b) { return own + b / VECTOR * 32 * VECTOR + b % VECTOR; };
      Vector loaded[BATCH_VECTORS];
      u32 present = 0;
#pragma unroll
      for (int v = 0; v < BATCH_VECTORS; v++) {
        const bool inside = index_of(v * VECTOR) < end;
        loaded[v] = inside ? load_vector(row.x + index_of(v * VECTOR)) : Vector{};
        present |= inside ? ((1u << VECTOR) - 1) << v * VECTOR : 0;
      }
      const auto test = [&](auto passing) {
        u32 hits = 0;
#pragma unroll
        for (int b = 0; b < BATCH_VECTORS * VECTOR; b++)
          if (passing(loaded[b / VECTOR].at[b % VECTOR], b)) hits |= 1u << b;
        return hits & present;
      };

      // One floating-point comparison does, unless the bound is NaN or its index falls in this batch.
      u32 hits;
      const bool ties_pass = first <= bound.index();
      if (!IS_FLOAT || limit != limit || (ties_pass && bound.index() - first < BATCH))
        hits = test([&](Bits x, u32 b) { return passes(x, index_of(b)); });
      else if (row.flip && ties_pass) hits = test([&](Bits x, u32) { return !(widen(x) < limit); });
      else if (row.flip) hits = test([&](Bits x, u32) { return !(widen(x) <= limit); });
      else if (ties_pass) hits = test([&](Bits x, u32) { return widen(x) <= limit; });
      else hits = test([&](Bits x, u32) { return widen(x) < limit; });
      if (__any_sync(ALL_LANES, hits)) append(hits, index_of);
    }
  }
};
