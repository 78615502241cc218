// Moves elements between a tensor whose rows lie side by side and dense [row][n] storage, a tile at a time.
#include "device/rows.cuh"

using Element = Word<BYTES>;
constexpr u32 THREADS = 256, EACH = 8;

// A tile is `across` rows wide. On the strided side a thread keeps to one row; on the dense side the threads
// run along the rows.
template <bool TO_DENSE> DEVICE void move_tile(const Element* from, Element* to, const Rows& rows, u32 n, u32 across) {
  __shared__ Element tile[THREADS * EACH + 32];
  const u32 down = THREADS / across, length = down * EACH, pitch = length + 1;
  const u32 tiles_across = divide_up(rows.count, across);
  const u32 first_row = blockIdx.x % tiles_across * across, first = blockIdx.x / tiles_across * length;
  const u32 tile_rows = least<i64>(across, rows.count - first_row), tile_length = least(length, n - first);
  const u32 own_row = threadIdx.x % across, own_start = threadIdx.x / across;
  const bool strided_active = own_row < tile_rows && own_start < down;
  const i64 strided = (strided_active ? rows.offset(first_row + own_row) : 0) + first * rows.step;

  // Each calls move(e, place in the tile, place in memory) for the thread's elements.
  const auto strided_side = [&](auto move) {
#pragma unroll
    for (u32 e = 0; e < EACH; e++) {
      const u32 i = own_start + e * down;
      if (strided_active && i < tile_length) move(e, own_row * pitch + i, strided + i * rows.step);
    }
  };
  const auto dense_side = [&](auto move) {
#pragma unroll
    for (u32 e = 0; e < EACH; e++) {
      const u32 r = (e * THREADS + threadIdx.x) / length, i = (e * THREADS + threadIdx.x) % length;
      if (r < tile_rows && i < tile_length) move(e, r * pitch + i, i64(first_row + r) * n + first + i);
    }
  };

  Element held[EACH];
  const auto load = [&](u32 e, u32, i64 at) { held[e] = from[at]; };
  const auto share = [&](u32 e, u32 place, i64) { tile[place] = held[e]; };
  const auto store = [&](u32, u32 place, i64 at) { to[at] = tile[place]; };
  if constexpr (TO_DENSE) strided_side(load), strided_side(share);
  else dense_side(load), dense_side(share);
  __syncthreads();
  if constexpr (TO_DENSE) dense_side(store);
  else strided_side(store);
}

KERNEL(THREADS) to_dense(const Element* from, Element* to, Rows rows, u32 n, u32 across) {
  move_tile<true>(from, to, rows, n, across);
}

KERNEL(THREADS) from_dense(const Element* from, Element* to, Rows rows, u32 n, u32 across) {
  move_tile<false>(from, to, rows, n, across);
}
