// What one block of a cluster reads of its row (in_cluster.cuh).
#pragma once
#include "../common/device/numbers.cuh"
#include "../common/device/task.cuh"

// A thread reads its vectors in turns, with the loads of one turn in flight at once. With the macro NOTES_TURNS it
// notes which turn brought each leader of a dense row, so that the group's other turns need not be read again.
#ifndef NOTES_TURNS
#define NOTES_TURNS 0
#endif
constexpr int IN_FLIGHT = 8, BATCH = 4;
constexpr u32 MOST_NOTED_TURNS = 256;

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

// What a thread keeps of its groups.
struct Leaders {
  Key keys[VECTOR];
  Word<VECTOR> turns;  // byte e is the number of the turn that brought key e
  Key runner_up;       // no group has a better key outside its leader's turn

  // `key` is the best of group e in this turn.
  DEVICE void challenge(int e, Key key, u8 turn) {
    runner_up = least(runner_up, most(keys[e], key));
    if (key < keys[e]) keys[e] = key, turns = turns & ~(u64(255) << 8 * e) | u64(turn) << 8 * e;
  }
};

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

  // The most elements that a group has.
  DEVICE u32 group_length() const { return ((vectors - 1) / THREADS >> shift) + 1; }

  // Where this thread's group e starts, and the turn of its leader.
  DEVICE u32 group(u32 e) const { return first_vector() * VECTOR + e; }
  DEVICE u32 turn(const Leaders& leaders, u32 e) const { return group(e) + u8(leaders.turns >> 8 * e) * IN_FLIGHT * stride() * VECTOR; }

  // The first turn's loads are under way while all threads call meanwhile().
  template <class Meanwhile> DEVICE Leaders find_leaders(Meanwhile meanwhile) const {
    return row.step == 1 ? read<true, IN_FLIGHT>(meanwhile) : read<false, 16 / VECTOR>(meanwhile);
  }

  // Up to this many groups, a block has a thread for each of their elements.
  DEVICE u32 most_with_a_thread_each() const { return THREADS >> width_bits(group_length()); }

  // The block visits the groups at `count` starts, with a thread for each element. `visit` is as for `for_each_batch`.
  template <class Visit> DEVICE void for_own_element(const u16* starts, u32 count, Visit visit) const {
    const u32 width = log2_of(THREADS) - width_bits(group_length()), place = threadIdx.x & ((1u << width) - 1);
    if (place >= count) return;
    const u32 index = starts[place] + (threadIdx.x >> width) * stride() * VECTOR;
    if (index >= vectors * VECTOR) return;
    const Item items[] = {row.item(head + index)};
    visit(items, 1);
  }

  // From each of `count` starts, the block visits `length` items of that group, a batch to a thread at a time.
  // Bit u of `present` says whether item u is one. `thread` numbers the block's threads, in any order.
  template <class Start, class Visit> DEVICE void for_each_batch(u32 thread, const Start* starts, u32 count, u32 length, Visit visit) const {
    constexpr int N = BATCH;
    const u32 step = stride() * VECTOR, end = head + vectors * VECTOR;
    const u32 width = width_bits(count);
#pragma unroll 1
    for (u32 task = thread; count && (task >> width) * N < length; task += THREADS) {
      const u32 place = task & ((1u << width) - 1);
      if (place >= count) continue;
      const u32 start = head + starts[place], first = start + (task >> width) * N * step;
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

  // Past the row's end a turn may read its first vector again. Skipping those loads spills registers, except at 32 bits.
  template <bool DENSE> DEVICE bool is_read(u32 v) const { return (DENSE && KEY_BITS != 32) || v < vectors; }

  template <bool DENSE, int N> DEVICE void load_turn(Vector (&loaded)[N], u32 first) const {
#pragma unroll
    for (int u = 0; u < N; u++)
      if (const u32 v = first + u * stride(); !u || is_read<DENSE>(v)) loaded[u] = vector(!u || v < vectors ? v : first);
  }

  template <bool DENSE, int N, class Meanwhile> DEVICE Leaders read(Meanwhile meanwhile) const {
    Vector loaded[N];
    if (first_vector() < vectors) load_turn<DENSE>(loaded, first_vector());
    meanwhile();
    return row.flip ? read_on<true, DENSE>(loaded) : read_on<false, DENSE>(loaded);
  }

  template <bool LARGEST, bool DENSE, int N> DEVICE Leaders read_on(Vector (&loaded)[N]) const {
    const auto key_of = [](Bits bits) { return to_key(bits) ^ (LARGEST ? LAST_KEY : 0); };
    Vector best;
    Leaders leaders;
    leaders.turns = 0, leaders.runner_up = DENSE && group_length() <= MOST_NOTED_TURNS * N ? LAST_KEY : 0;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) {
      best.at[e] = !LARGEST ? from_key(LAST_KEY) : IS_FLOAT ? SIGN | DTYPE::INFINITE : from_key(0);
      leaders.keys[e] = key_of(best.at[e]);
    }
#pragma unroll 1
    for (u32 first = first_vector(), turn = 0; first < vectors; turn++) {
      if constexpr (NOTES_TURNS) best = loaded[0];
#pragma unroll
      for (int u = NOTES_TURNS; u < N; u++)
        if (!u || is_read<DENSE>(first + u * stride())) best = better<LARGEST>(best, loaded[u]);
      if constexpr (NOTES_TURNS) {
#pragma unroll
        for (int e = 0; e < VECTOR; e++) leaders.challenge(e, key_of(best.at[e]), turn);
      }
      if ((first += N * stride()) >= vectors) break;
      load_turn<DENSE>(loaded, first);
    }
    if constexpr (!NOTES_TURNS) {
#pragma unroll
      for (int e = 0; e < VECTOR; e++) leaders.keys[e] = key_of(best.at[e]);
    }
    return leaders;
  }
};
