// What one block of a cluster reads of its row (in_cluster.cuh).
#pragma once
#include "../common/device/numbers.cuh"
#include "../common/device/task.cuh"

constexpr int IN_FLIGHT = 8, BATCH = 4;

// Element by element, the one that ranks ahead. A NaN may lose its payload.
template <bool LARGEST> DEVICE Vector better(Vector a, Vector b) {
#ifdef __CUDA_ARCH__
  if constexpr (IS_FLOAT && !WIDE) {
    u32 x[4], y[4];
    memcpy(x, &a, sizeof a), memcpy(y, &b, sizeof b);
#define BETTER(type)                                                                   \
  if constexpr (LARGEST) asm("max.NaN." type " %0, %0, %1;" : "+r"(x[w]) : "r"(y[w])); \
  else asm("min." type " %0, %0, %1;" : "+r"(x[w]) : "r"(y[w]))
#pragma unroll
    for (int w = 0; w < 4; w++) {
      if constexpr (KEY_BITS == 32) { BETTER("f32"); }
      else if constexpr (DTYPE::INFINITE == float16::INFINITE) { BETTER("f16x2"); }
      else { BETTER("bf16x2"); }
    }
    memcpy(&a, x, sizeof a);
    return a;
  }
#endif
#pragma unroll
  for (int e = 0; e < VECTOR; e++) {
    if constexpr (IS_FLOAT) {
      const Sum ours = widen(a.at[e]), theirs = widen(b.at[e]);
      if (LARGEST ? theirs > ours | theirs != theirs : theirs < ours | ours != ours) a.at[e] = b.at[e];
    } else if (LARGEST ? to_key(b.at[e]) > to_key(a.at[e]) : to_key(b.at[e]) < to_key(a.at[e])) {
      a.at[e] = b.at[e];
    }
  }
  return a;
}

// The row's aligned vectors are dealt to the blocks 32 at a time, so that all see alike values. A group is one element
// of each vector that one thread reads, and is known by the first of them. The few elements at the row's ends are in no group.
struct Share {
  Row row;
  u32 shift, rank;  // the cluster has 2^shift blocks
  u32 head, vectors;

  DEVICE Share(const Row& row, u32 shift, u32 rank) : row(row), shift(shift), rank(rank) {
    head = row.step == 1 ? least(row.unaligned(0), row.n) : 0;
    vectors = (row.n - head) / VECTOR;
  }

  DEVICE u32 stride() const { return THREADS << shift; }
  DEVICE u32 first_vector() const { return (warp_id() << shift | rank) * 32 + lane_id(); }
  // About how many of a block's threads have a vector.
  DEVICE u32 busy_threads() const { return least<u32>(vectors >> shift, THREADS); }

  // The element at the row's ends that falls to this thread, if it is below n.
  DEVICE u32 end_index() const { return rank ? row.n : threadIdx.x < head ? threadIdx.x : threadIdx.x + vectors * VECTOR; }

  DEVICE Vector vector(u32 v) const {
    if (row.step == 1) return load_vector(element(row.x + head, v, VECTOR));
    Vector loaded;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) loaded.at[e] = row.bits(v * VECTOR + e);
    return loaded;
  }

  // The keys of the best elements of this thread's groups.
  DEVICE void find_leaders(Key (&leaders)[VECTOR]) const {
    constexpr int STRIDED_IN_FLIGHT = 16 / VECTOR;
    const Vector best = row.step == 1 ? (row.flip ? read<true, IN_FLIGHT>() : read<false, IN_FLIGHT>())
                                      : (row.flip ? read<true, STRIDED_IN_FLIGHT>() : read<false, STRIDED_IN_FLIGHT>());
#pragma unroll
    for (int e = 0; e < VECTOR; e++) leaders[e] = to_key(best.at[e]) ^ row.flip;
  }

  // Whether `for_each_batch<1>` takes one turn for this many groups.
  DEVICE bool has_a_thread_each(u32 count) const { return batches<1>() <= THREADS >> width_bits(count); }

  // The block visits each item of these groups once, N to a thread at a time. Bit u of `present` says whether item u is one.
  template <int N, class Visit> DEVICE void for_each_batch(const u16* groups, u32 count, Visit visit) const {
    const u32 step = stride() * VECTOR, end = head + vectors * VECTOR;
    const u32 width = width_bits(count);
#pragma unroll 1
    for (u32 task = threadIdx.x; count && task >> width < batches<N>(); task += THREADS) {
      const u32 place = task & ((1u << width) - 1);
      if (place >= count) continue;
      const u32 start = head + groups[place], first = start + (task >> width) * N * step;
      Item items[N];
      u32 present = 0;
#pragma unroll
      for (int u = 0; u < N; u++) {
        const u32 index = first + u * step;
        items[u] = row.item(row.bits(index < end ? index : start), index), present |= (index < end) << u;
      }
      visit(items, present);
    }
  }

 private:
  // Neighbouring threads take neighbouring groups, whose number is rounded up to a power of two.
  static DEVICE u32 width_bits(u32 count) { return 32 - __clz(most(count, 2u) - 1); }
  template <int N> DEVICE u32 batches() const { return ((vectors - 1) / (N * THREADS) >> shift) + 1; }

  template <bool LARGEST, int N> DEVICE Vector read() const {
    Vector best;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) best.at[e] = !LARGEST ? from_key(LAST_KEY) : IS_FLOAT ? SIGN | DTYPE::INFINITE : from_key(0);
#pragma unroll 1
    for (u32 first = first_vector(); first < vectors; first += N * stride()) {
      Vector loaded[N];
#pragma unroll
      for (int u = 0; u < N; u++)
        if (first + u * stride() < vectors) loaded[u] = vector(first + u * stride());
#pragma unroll
      for (int u = 0; u < N; u++)
        if (first + u * stride() < vectors) best = better<LARGEST>(best, loaded[u]);
    }
    return best;
  }
};
