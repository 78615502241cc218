// The one read of in_cluster.cuh, in which a thread finds the best element of each of its groups.
#pragma once
#include "../common/device/numbers.cuh"
#include "../common/device/task.cuh"

// A thread reads its vectors in turns, with the loads of one turn in flight at once. With the macro NOTES_TURNS it
// notes which turn brought each leader of a dense row, so that the group's other turns need not be read again.
constexpr int IN_FLIGHT = 8;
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

// A thread reads a row's aligned vectors from `first_vector` on, `stride` apart. A group is one element of each of them, and
// is known by its first. The few elements at the row's ends are in no group.
struct Reader {
  Row row;
  u32 first_vector, stride;
  u32 head, vectors;

  DEVICE Reader(const Row& row, u32 first_vector, u32 stride) : row(row), first_vector(first_vector), stride(stride) {
    head = row.step == 1 ? least(row.unaligned(0), row.n) : 0;
    vectors = (row.n - head) / VECTOR;
  }

  DEVICE Vector vector(u32 v) const {
    if (row.step == 1) return load_vector(element(row.x + head, v, VECTOR));
    Vector loaded;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) loaded.at[e] = row.bits(v * VECTOR + e);
    return loaded;
  }

  // The first turn's loads are under way while the thread calls meanwhile().
  template <class Meanwhile> DEVICE Leaders find_leaders(Meanwhile meanwhile) const {
    return row.step == 1 ? read<true, IN_FLIGHT>(meanwhile) : read<false, 16 / VECTOR>(meanwhile);
  }

 private:
  // Past the row's end a turn may read its first vector again. Skipping those loads spills registers, except at 32 bits.
  template <bool DENSE> DEVICE bool is_read(u32 v) const { return (DENSE && KEY_BITS != 32) || v < vectors; }

  template <bool DENSE, int N> DEVICE void load_turn(Vector (&loaded)[N], u32 first) const {
#pragma unroll
    for (int u = 0; u < N; u++)
      if (const u32 v = first + u * stride; !u || is_read<DENSE>(v)) loaded[u] = vector(!u || v < vectors ? v : first);
  }

  template <bool DENSE, int N, class Meanwhile> DEVICE Leaders read(Meanwhile meanwhile) const {
    Vector loaded[N];
    if (first_vector < vectors) load_turn<DENSE>(loaded, first_vector);
    meanwhile();
    return row.flip ? read_on<true, DENSE>(loaded) : read_on<false, DENSE>(loaded);
  }

  template <bool LARGEST, bool DENSE, int N> DEVICE Leaders read_on(Vector (&loaded)[N]) const {
    const auto key_of = [](Bits bits) { return to_key(bits) ^ (LARGEST ? LAST_KEY : 0); };
    Vector best;
    Leaders leaders;
    leaders.turns = 0, leaders.runner_up = DENSE && vectors <= MOST_NOTED_TURNS * N * stride ? LAST_KEY : 0;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) {
      best.at[e] = !LARGEST ? from_key(LAST_KEY) : IS_FLOAT ? SIGN | DTYPE::INFINITE : from_key(0);
      leaders.keys[e] = key_of(best.at[e]);
    }
#pragma unroll 1
    for (u32 first = first_vector, turn = 0; first < vectors; turn++) {
      if constexpr (NOTES_TURNS) best = loaded[0];
#pragma unroll
      for (int u = NOTES_TURNS; u < N; u++)
        if (!u || is_read<DENSE>(first + u * stride)) best = better<LARGEST>(best, loaded[u]);
      if constexpr (NOTES_TURNS) {
#pragma unroll
        for (int e = 0; e < VECTOR; e++) leaders.challenge(e, key_of(best.at[e]), turn);
      }
      if ((first += N * stride) >= vectors) break;
      load_turn<DENSE>(loaded, first);
    }
    if constexpr (!NOTES_TURNS) {
#pragma unroll
      for (int e = 0; e < VECTOR; e++) leaders.keys[e] = key_of(best.at[e]);
    }
    return leaders;
  }
};
