// A call of top-k or sort: rank each row of x, and write its first k items. Python packs it in task.py.
#pragma once
#include "items.cuh"
#include "rows.cuh"
#include "vectors.cuh"

// With the macro LENGTH, each row has a length of that type, and the only output is int32 indices.
#ifdef LENGTH
constexpr bool RAGGED = true;
#else
constexpr bool RAGGED = false;
#endif
using Index = Either<RAGGED, int, i64>::Type;

struct Row {
  const Bits* x;
  Bits* values;
  Index* indices;
  i64 step, output_step;
  Key flip;
  u32 n;

  // That of the value which ranks last.
  DEVICE Key worst_key() const { return IS_FLOAT && flip ? to_key(SIGN | DTYPE::INFINITE) ^ flip : LAST_KEY; }

  DEVICE Bits bits(u32 i) const { return __ldg(element(x, i, step)); }
  DEVICE Item item(Bits bits, u32 i) const { return Item(to_key(bits) ^ flip, i); }
  DEVICE Item item(u32 i) const { return item(bits(i), i); }

  // The output keeps the input's bits: a NaN's payload and a zero's sign are read back.
  DEVICE Bits value(Item item) const {
    const Key key = item.key() ^ flip;
    return is_ambiguous(key) ? bits(item.index()) : from_key(key);
  }

  DEVICE void emit(u32 rank, Item item) const {
    if constexpr (!RAGGED) *element(values, rank, output_step) = value(item);
    *element(indices, rank, output_step) = item.index();
  }

  // The block writes the result of a ragged row of at most k elements.
  DEVICE void emit_all(u32 k) const {
    for (u32 rank = threadIdx.x; rank < k; rank += blockDim.x) indices[rank * output_step] = rank < n ? int(rank) : -1;
  }

  // The number of elements from `begin` to the next 16-byte boundary.
  DEVICE u32 unaligned(u32 begin) const { return -reinterpret_cast<u64>(x + begin) % 16 / sizeof(Bits); }

  // The block visits each item of [begin, end) once, in no order. Threads diverge inside `visit`.
  template <class Visit> DEVICE void for_each(u32 begin, u32 end, Visit visit) const {
    constexpr int IN_FLIGHT = 4;
    const u32 threads = blockDim.x;
    if (step != 1) {
      for (u64 first = begin + u64(threadIdx.x); first < end; first += IN_FLIGHT * threads) {
        Bits loaded[IN_FLIGHT];
#pragma unroll
        for (int u = 0; u < IN_FLIGHT; u++)
          if (first + u * threads < end) loaded[u] = bits(first + u * threads);
#pragma unroll
        for (int u = 0; u < IN_FLIGHT; u++)
          if (first + u * threads < end) visit(item(loaded[u], first + u * threads));
      }
      return;
    }
    const u32 head = least(unaligned(begin), end - begin), vectors = (end - begin - head) / VECTOR;
    const u32 body = begin + head, tail = body + vectors * VECTOR;
    if (threadIdx.x < head + (end - tail))
      visit(item(threadIdx.x < head ? begin + threadIdx.x : tail + (threadIdx.x - head)));
    for (u32 first = threadIdx.x; first < vectors; first += IN_FLIGHT * threads) {
      Vector loaded[IN_FLIGHT];
#pragma unroll
      for (int u = 0; u < IN_FLIGHT; u++)
        if (first + u * threads < vectors) loaded[u] = load_vector(x + body + (first + u * threads) * VECTOR);
#pragma unroll
      for (int u = 0; u < IN_FLIGHT; u++) {
        if (first + u * threads >= vectors) break;
#pragma unroll
        for (int e = 0; e < VECTOR; e++) visit(item(loaded[u].at[e], body + (first + u * threads) * VECTOR + e));
      }
    }
  }
};

struct Task {
  const Bits* x;
  Bits* values;
  Index* indices;
  u64 flip;  // all ones where larger values rank ahead
  u32 n, k;
  Rows rows;
#ifdef LENGTH
  const LENGTH* lengths;
  i64 lengths_step;

  DEVICE u32 length(i64 number) const { return least<i64>(most<i64>(__ldg(lengths + number * lengths_step), 0), n); }
#else
  DEVICE u32 length(i64) const { return n; }
#endif

  DEVICE Row row(i64 number) const {
#if DENSE_ROWS
    return {x + number * rows.strides[0], values + number * k, indices + number * k, 1, 1, Key(flip & LAST_KEY), length(number)};
#else
    const i64 output = rows.output_offset(number, k);
    return {x + rows.offset(number), values + output, indices + output, rows.step, rows.inner, Key(flip & LAST_KEY), length(number)};
#endif
  }
};

// What a kernel of ordering/ sorts in each row: a list of items that an earlier kernel has left, or
// else the row of x itself.
struct Lists {
  const Item* items;  // or null
  const u32* counts;  // how many of each list are in use, or null if all are
  u32 length;

  DEVICE u32 count(i64 row) const { return counts ? counts[row] : length; }

  // Fetches positions position(0) to position(N - 1), with all loads in flight at once.
  // A position from `end` on gives padding. It reads the row's first element, which is cheaper than a branch.
  template <int N, class Position>
  DEVICE void load(Item (&loaded)[N], const Row& row, i64 number, u32 end, Position position) const {
    if (items) {
#pragma unroll
      for (int i = 0; i < N; i++) loaded[i] = position(i) < end ? items[number * length + position(i)] : padding();
      return;
    }
    Bits bits[N];
#pragma unroll
    for (int i = 0; i < N; i++) bits[i] = row.bits(position(i) < end ? position(i) : 0);
#pragma unroll
    for (int i = 0; i < N; i++) {
      const int past_end = opaque(position(i) < end ? 0 : -1);
      loaded[i] = Item(row.item(bits[i], 0).key() | (Key(past_end) & LAST_KEY), position(i) | past_end);
    }
  }
};
