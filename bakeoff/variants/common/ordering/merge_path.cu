// Lists of any length: sort tiles in shared memory, then merge runs pairwise until one is left.
//
// The merge path has two levels. A search in global memory gives each block an equal share of a merge, and
// one in shared memory gives each thread an equal share of that.
#include "../device/merge.cuh"
#include "../device/task.cuh"

constexpr u32 TILE = THREADS * EACH;

// Which tile of which list a block has. Lists are padded to their full length, which keeps the runs regular.
struct Tile {
  u32 number, first, count;

  DEVICE Tile(u32 length) {
    const u32 tiles = divide_up(length, TILE);
    number = blockIdx.x / tiles;
    first = blockIdx.x % tiles * TILE;
    count = least(length - first, TILE);
  }

  // To the list `to`, or to the outputs if there is none.
  DEVICE void write(const Item* items, const Task& task, Item* to, u32 length) const {
    const Row row = task.row(number);
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      const u32 i = e * THREADS + threadIdx.x;
      if (i >= count) break;
      if (to) to[u64(number) * length + first + i] = items[swizzled(i)];
      else if (first + i < task.k) row.emit(first + i, items[swizzled(i)]);
    }
  }
};

// As many rounds as items: in turn, the even and the odd ones swap with their right neighbour if it is smaller.
DEVICE void odd_even_transposition_sort(Item (&own)[EACH], Item* items, u32 count) {
  store_run(items, own);
  __syncthreads();
  count = divide_up(count, 32 * EACH) * 32 * EACH;
  for (u32 round = 0; round < count; round++) {
    for (u32 i = 2 * threadIdx.x + round % 2; i + 1 < count; i += 2 * THREADS)
      put_in_order(items[swizzled(i)], items[swizzled(i + 1)]);
    __syncthreads();
  }
}

KERNEL(THREADS) sort_tiles(Task task, Lists lists, Item* to) {
  Item* items = &shared_as<Item>();
  const Tile tile(lists.length);
  join_chain();
  Item own[EACH];
  const u32 first = tile.first + warp_id() * 32 * EACH + lane_id();
  lists.load(own, task.row(tile.number), tile.number, lists.count(tile.number), [&](int e) { return first + e * 32; });
  if constexpr (ODD_EVEN) odd_even_transposition_sort(own, items, tile.count);
  else merge_sort(own, items, tile.count);
  tile.write(items, task, to, lists.length);
}

// How many of the merge's first `diagonal` items come from a. The warp probes 32 places a step.
DEVICE u32 cross_diagonal(const Item* a, u32 a_count, const Item* b, u32 b_count, u32 diagonal) {
  u32 low = diagonal - least(diagonal, b_count), high = least(diagonal, a_count);
  while (low < high) {
    const u32 step = divide_up(high - low, 32);
    const u64 probe = low + u64(lane_id() + 1) * step - 1;
    const u32 passed = __popc(__ballot_sync(ALL_LANES, probe < high && !(b[diagonal - 1 - probe] < a[probe])));
    low += passed * step;
    high = least<u64>(high, u64(low) + step - 1);
  }
  return low;
}

// Merges the runs of `width` items in `from` pairwise.
KERNEL(THREADS) merge_runs(Task task, const Item* from, Item* to, u32 length, u32 width) {
  __shared__ u32 crossings[2];
  Item* items = &shared_as<Item>();
  const Tile tile(length);
  const u32 begin = tile.first / width / 2 * 2 * width, diagonal = tile.first - begin;
  const u32 a_count = least(width, length - begin), b_count = least(width, length - begin - a_count);
  const Item *a = from + u64(tile.number) * length + begin, *b = a + a_count;
  join_chain();

  // The block's share: where its first and last diagonals cross the path.
  for (u32 side = warp_id(); side < 2; side += THREADS / 32) {
    const u32 crossing = cross_diagonal(a, a_count, b, b_count, diagonal + side * tile.count);
    if (lane_id() == 0) crossings[side] = crossing;
  }
  __syncthreads();
  const u32 from_a = crossings[1] - crossings[0];
  a += crossings[0], b += diagonal - crossings[0];

  Item own[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    const u32 i = e * THREADS + threadIdx.x;
    own[e] = i < tile.count ? *(i < from_a ? a + i : b + (i - from_a)) : padding();
  }
#pragma unroll
  for (int e = 0; e < EACH; e++) items[swizzled(e * THREADS + threadIdx.x)] = own[e];
  __syncthreads();

  // Each thread's share.
  Runs{items, 0, from_a, tile.count}.merge(threadIdx.x * EACH, own);
  __syncthreads();
  store_run(items, own);
  __syncthreads();
  tile.write(items, task, to, length);
}
