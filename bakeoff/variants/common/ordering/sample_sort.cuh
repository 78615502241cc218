// The steps of a sample sort in two passes over the data, each for one block.
//
// Splitters from a sorted sample cut a list into buckets that one block can sort. Each tile groups its items
// by bucket in place and records where the groups start, so nothing is counted beforehand and no block waits
// for another. A bucket's block then collects its group from every tile.
#pragma once
#include "../device/block_sort.cuh"
#include "../device/task.cuh"

using Sort = BlockSort<THREADS, EACH>;
constexpr u32 TILE = Sort::CAPACITY;

DEVICE u32 position(int e) { return e * THREADS + threadIdx.x; }

// Sorts a sample of list `number`, which has `count` items, and calls emit(rank, item) for each.
template <class Emit>
DEVICE void sort_sample(const Lists& lists, const Row& row, u32 number, u32 count, u32 samples, Emit emit) {
  u32 picked[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++)
    picked[e] = position(e) < samples ? sample_position(position(e), samples, count, blockIdx.x) : count;
  Item own[EACH];
  lists.load(own, row, number, count, [&](int e) { return picked[e]; });
  shared_as<Sort>().sort(own, samples, row.n, samples, emit);
}

// The splitters in the order of a heap, so that a level's nodes lie in different banks.
struct Tree {
  Item nodes[THREADS];

  static DEVICE u32 depth(u32 buckets) { return 32 - __clz(buckets - 1); }

  // The first splitter is unused. Put a barrier after it.
  DEVICE void fill(const Item* splitters, u32 buckets) {
    if (threadIdx.x == 0 || threadIdx.x >> depth(buckets)) return;
    const u32 level = 31 - __clz(threadIdx.x);
    const u32 splitter = (2 * (threadIdx.x - (1u << level)) + 1) << (depth(buckets) - level - 1);
    nodes[threadIdx.x] = splitter < buckets ? splitters[splitter] : padding();
  }

  // Descends with all of a thread's items at once.
  DEVICE void classify(const Item (&own)[EACH], u32 buckets, u32 (&found)[EACH]) const {
#pragma unroll
    for (int e = 0; e < EACH; e++) found[e] = 1;
    for (u32 level = 0; level < depth(buckets); level++) {
#pragma unroll
      for (int e = 0; e < EACH; e++) found[e] = 2 * found[e] + !(own[e] < nodes[found[e]]);
    }
#pragma unroll
    for (int e = 0; e < EACH; e++) found[e] -= 1u << depth(buckets);
  }
};

// Writes the first `in_tile` of the block's items bucket by bucket, and where each bucket's group starts and the last ends.
DEVICE void group_tile(const Item (&own)[EACH], u32 in_tile, const Item* splitters, u32 buckets, Item* grouped, u16* starts) {
  struct Shared {
    Item items[TILE];
    Tree tree;
    u32 counts[THREADS];
    u32 sums[32];
  };
  Shared& shared = shared_as<Shared>();
  shared.counts[threadIdx.x] = 0;
  shared.tree.fill(splitters, buckets);
  __syncthreads();

  u32 places[EACH];  // bucket | the number that arrived earlier << 16
  shared.tree.classify(own, buckets, places);
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (position(e) < in_tile) places[e] |= atomicAdd(&shared.counts[places[e]], 1) << 16;
  __syncthreads();

  const u32 start = block_sums(shared.counts[threadIdx.x], shared.sums).before;
  shared.counts[threadIdx.x] = start;
  if (threadIdx.x < buckets) starts[threadIdx.x] = start;
  if (threadIdx.x == 0) starts[buckets] = in_tile;
  __syncthreads();

#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (position(e) < in_tile) shared.items[shared.counts[places[e] % 65536] + places[e] / 65536] = own[e];
  __syncthreads();
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (position(e) < in_tile) grouped[position(e)] = shared.items[position(e)];
}

// One bucket's groups, seen as a single array.
struct Groups {
  u32 before[THREADS];  // the bucket's items in earlier tiles
  u32 shift[THREADS];   // from a place in the bucket to its place in the list

  DEVICE u32 find(u32 place, u32 tiles) const {
    u32 tile = 0;
    for (u32 step = 1u << (31 - __clz((tiles - 1) | 1)); step; step /= 2)
      if (before[tile + step] <= place) tile += step;
    return place + shift[tile];
  }
};

// An unlucky sample can leave a bucket too large for the block. It is then sorted a piece at a time: a piece that
// overflows is cut at the median of what did fit. The bucket is those of item_at(0) to item_at(size - 1) that lie in
// `bucket`, short of its high end. They have the ranks from `done` on, and those below `end` are wanted.
template <class ItemAt>
__device__ __noinline__ void sort_in_pieces(Row row, ItemAt item_at, u32 size, Range<Item> bucket, u32 done, u32 end) {
  __shared__ u32 found;
  __shared__ Item median;
  Sort& sort = shared_as<Sort>();
  Item low = bucket.low, high = bucket.high;
  while (done < end) {
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    for (u32 place = threadIdx.x; place < size; place += THREADS) {
      const Item item = item_at(place);
      if (item < low || !(item < high)) continue;
      const u32 slot = atomicAdd(&found, 1);
      if (slot < TILE) sort.items[slot] = item;
    }
    __syncthreads();
    const u32 count = least(found, TILE);
    const bool complete = found <= TILE;
    Item own[EACH];
#pragma unroll
    for (int e = 0; e < EACH; e++) own[e] = position(e) < count ? sort.items[position(e)] : padding();
    sort.sort(own, count, row.n, complete ? end - done : TILE, [&](u32 rank, Item item) {
      if (complete) row.emit(done + rank, item);
      else if (rank == TILE / 2) median = item;
    });
    __syncthreads();
    if (complete) done += count, low = high, high = bucket.high;
    else high = median;
  }
}

// Thread t brings the bucket's group in tile t, as [begin, end) within that tile. The list's own first rank is `ranked`.
DEVICE void sort_bucket(const Row& row, u32 k, const Item* grouped, u32 tiles, u32 begin, u32 end, u32 ranked) {
  __shared__ Groups groups;
  __shared__ u32 sums[2][32];
  const Sums sizes = block_sums(end - begin, sums[0]);
  groups.before[threadIdx.x] = sizes.before;
  groups.shift[threadIdx.x] = threadIdx.x * TILE + begin - sizes.before;
  // The groups' starts add up to the bucket's first rank in the list.
  const u32 first_rank = ranked + block_sums(begin, sums[1]).total, size = sizes.total;
  if (size == 0 || first_rank >= k) return;

  const auto item_at = [=](u32 place) { return grouped[groups.find(place, tiles)]; };
  if (size > TILE) return sort_in_pieces(row, item_at, size, {Item(0, 0), padding()}, first_rank, least(first_rank + size, k));
  Item own[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) own[e] = position(e) < size ? item_at(position(e)) : padding();
  shared_as<Sort>().sort(own, size, row.n, k - first_rank, [&](u32 rank, Item item) { row.emit(first_rank + rank, item); });
}
