// Long lists: a sample sort in two passes over the data.
//
// Splitters from a sorted sample cut a list into buckets that one block can sort. Each tile groups its items
// by bucket in place and records where the groups start, so nothing is counted beforehand and no block waits
// for another. A bucket's block then collects its group from every tile.
#include "../device/block_sort.cuh"
#include "../device/task.cuh"

using Sort = BlockSort<THREADS, EACH>;
constexpr u32 TILE = Sort::CAPACITY;

struct Plan {
  Item* splitters;  // [row][buckets], the first unused
  Item* grouped;    // [row][length]
  u16* starts;      // [row][tiles][buckets + 1]
  u32 buckets;      // at most THREADS
  u32 tiles;        // at most THREADS
  u32 oversampling;
};

DEVICE u32 position(int e) { return e * THREADS + threadIdx.x; }

// A block for each row.
KERNEL(THREADS, 1024 / THREADS) choose_splitters(Task task, Lists lists, Plan plan) {
  join_chain();
  const u32 count = lists.count(blockIdx.x), samples = least(count, plan.buckets * plan.oversampling);
  Item* splitters = plan.splitters + u64(blockIdx.x) * plan.buckets;
  if (threadIdx.x < plan.buckets && threadIdx.x * plan.oversampling >= samples) splitters[threadIdx.x] = padding();

  u32 picked[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++)
    picked[e] = position(e) < samples ? sample_position(position(e), samples, count, blockIdx.x) : count;
  Item own[EACH];
  lists.load(own, task.row(blockIdx.x), blockIdx.x, count, [&](int e) { return picked[e]; });
  shared_as<Sort>().sort(own, samples, task.n, samples, [&](u32 rank, Item item) {
    if (rank % plan.oversampling == 0) splitters[rank / plan.oversampling] = item;
  });
}

// A block for each tile.
KERNEL(THREADS, 1024 / THREADS) group_by_bucket(Task task, Lists lists, Plan plan) {
  struct Shared {
    Item items[TILE];
    Item tree[THREADS];  // the splitters in the order of a heap, so a level's nodes lie in different banks
    u32 counts[THREADS];
    u32 sums[32];
  };
  Shared& shared = shared_as<Shared>();
  const u32 number = blockIdx.x / plan.tiles, first = blockIdx.x % plan.tiles * TILE;
  const u32 depth = 32 - __clz(plan.buckets - 1);

  // The list was complete before the previous kernel began, but only x may be read before it has ended.
  admit_next_kernel();
  if (lists.items) await_previous_kernel();
  const u32 count = lists.count(number), in_tile = least(count - least(count, first), TILE);
  Item own[EACH];
  lists.load(own, task.row(number), number, count, [&](int e) { return first + position(e); });
  await_previous_kernel();

  shared.counts[threadIdx.x] = 0;
  if (threadIdx.x && threadIdx.x < 1u << depth) {
    const u32 level = 31 - __clz(threadIdx.x);
    const u32 splitter = (2 * (threadIdx.x - (1u << level)) + 1) << (depth - level - 1);
    shared.tree[threadIdx.x] = splitter < plan.buckets ? plan.splitters[u64(number) * plan.buckets + splitter] : padding();
  }
  __syncthreads();

  // Descend the tree with all of a thread's items at once, then queue in the bucket.
  u32 places[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) places[e] = 1;
  for (u32 level = 0; level < depth; level++) {
#pragma unroll
    for (int e = 0; e < EACH; e++) places[e] = 2 * places[e] + !(own[e] < shared.tree[places[e]]);
  }
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    const u32 bucket = places[e] - (1u << depth);
    if (position(e) < in_tile) places[e] = bucket | atomicAdd(&shared.counts[bucket], 1) << 16;
  }
  __syncthreads();

  const u32 start = block_sums(shared.counts[threadIdx.x], shared.sums).before;
  shared.counts[threadIdx.x] = start;
  u16* starts = plan.starts + u64(blockIdx.x) * (plan.buckets + 1);
  if (threadIdx.x < plan.buckets) starts[threadIdx.x] = start;
  if (threadIdx.x == 0) starts[plan.buckets] = in_tile;
  __syncthreads();

#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (position(e) < in_tile) shared.items[shared.counts[places[e] % 65536] + places[e] / 65536] = own[e];
  __syncthreads();
  Item* grouped = plan.grouped + u64(number) * lists.length + first;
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

// An unlucky sample can leave a bucket too large for the block. It is then sorted a range of items at a time:
// a range that overflows is cut at the median of what did fit.
__device__ __noinline__ void sort_large_bucket(Row row, const Item* grouped, const Groups& groups, u32 tiles,
                                               u32 size, u32 done, u32 n, u32 k) {
  __shared__ u32 found;
  __shared__ Item median;
  Sort& sort = shared_as<Sort>();
  const u32 end = least(done + size, k);
  Item low(0, 0), high = padding();
  while (done < end) {
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    for (u32 place = threadIdx.x; place < size; place += THREADS) {
      const Item item = grouped[groups.find(place, tiles)];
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
    sort.sort(own, count, n, complete ? end - done : TILE, [&](u32 rank, Item item) {
      if (complete) row.emit(done + rank, item);
      else if (rank == TILE / 2) median = item;
    });
    __syncthreads();
    if (complete) done += count, low = high, high = padding();
    else high = median;
  }
}

// A block for each bucket.
KERNEL(THREADS, 1024 / THREADS) sort_buckets(Task task, Lists lists, Plan plan) {
  __shared__ Groups groups;
  __shared__ u32 sums[2][32];
  const u32 number = blockIdx.x / plan.buckets, bucket = blockIdx.x % plan.buckets;
  const Row row = task.row(number);
  await_previous_kernel();

  // The groups' starts add up to the bucket's first rank.
  u32 begin = 0, end = 0;
  if (threadIdx.x < plan.tiles) {
    const u16* starts = plan.starts + (u64(number) * plan.tiles + threadIdx.x) * (plan.buckets + 1) + bucket;
    begin = starts[0], end = starts[1];
  }
  const Sums sizes = block_sums(end - begin, sums[0]);
  groups.before[threadIdx.x] = sizes.before;
  groups.shift[threadIdx.x] = threadIdx.x * TILE + begin - sizes.before;
  const u32 first_rank = block_sums(begin, sums[1]).total, size = sizes.total;
  if (size == 0 || first_rank >= task.k) return;

  const Item* grouped = plan.grouped + u64(number) * lists.length;
  if (size > TILE) return sort_large_bucket(row, grouped, groups, plan.tiles, size, first_rank, task.n, task.k);
  Item own[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++)
    own[e] = position(e) < size ? grouped[groups.find(position(e), plan.tiles)] : padding();
  shared_as<Sort>().sort(own, size, task.n, task.k - first_rank,
                         [&](u32 rank, Item item) { row.emit(first_rank + rank, item); });
}
