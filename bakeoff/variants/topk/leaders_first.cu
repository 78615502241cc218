// Where a cluster for each row reads too slowly, the whole device finds the groups' leaders, and the clusters go on from those.
#include "in_cluster.cuh"

constexpr u32 READERS = 256;

// A block's threads lie `across` rows that are side by side, along `wide` vectors of each, and in `deep` layers.
// The layers take turns at the vectors of the same groups.
struct Tile {
  u32 across, wide_bits, deep;
  u32 groups;  // of a row
};

// Writes each group's best key, which is no longer than an element.
KERNEL(READERS, 4) find_all_leaders(Task task, Tile tile, Bits* leaders) {
  __shared__ Pack<Key, VECTOR> of_threads[READERS];
  admit_next_kernel();
  const u32 wide = 1u << tile.wide_bits, columns = tile.groups / VECTOR, tiles_along = columns >> tile.wide_bits;
  const u32 tiles_across = divide_up(task.rows.count, tile.across);
  const u32 first_row = (DENSE_ROWS ? blockIdx.x / tiles_along : blockIdx.x % tiles_across) * tile.across;
  const u32 first_column = (DENSE_ROWS ? blockIdx.x % tiles_along : blockIdx.x / tiles_across) * wide;
  const u32 rows = least<i64>(tile.across, task.rows.count - first_row), rest = DENSE_ROWS ? threadIdx.x : threadIdx.x / tile.across;
  const u32 row = threadIdx.x - rest * tile.across, column = rest & (wide - 1), layer = rest >> tile.wide_bits;
  if (row < rows && layer < tile.deep) {
    const Reader reader(task.row(first_row + row), layer * columns + first_column + column, tile.deep * columns);
    memcpy(of_threads + (layer * tile.across + row) * wide + column, reader.find_leaders([] {}).keys, sizeof *of_threads);
  }
  __syncthreads();

  const u32 in_row = wide * VECTOR;
  for (u32 at = threadIdx.x; at < rows * in_row; at += READERS) {
    Key best = LAST_KEY;
#pragma unroll 8
    for (u32 other = 0; other < tile.deep; other++)
      best = least(best, reinterpret_cast<Key*>(of_threads)[other * tile.across * in_row + at]);
    leaders[u64(first_row + (at / VECTOR >> tile.wide_bits)) * tile.groups + first_column * VECTOR + (at & (in_row - 1))] = best;
  }
}

KERNEL(THREADS, 1024 / THREADS) select_by_leaders(Task task, Cluster cluster, u32 sorted, const Vector* found) {
  const u32 number = blockIdx.x >> cluster.shift;
  const Row row = task.row(number);
  const auto fetch_leaders = [=](const Share& share, auto meanwhile) {
    const Vector* own = found + u64(number) * share.stride + share.first_vector;
    meanwhile();
    await_previous_kernel();
    const Vector keys = *own;
    Leaders leaders{};
#pragma unroll
    for (int e = 0; e < VECTOR; e++) leaders.keys[e] = keys.at[e];
    return leaders;
  };
  select_row(row, task.k, cluster, sorted, [=](u32 rank, Item item) { row.emit(rank, item); }, fetch_leaders);
}
