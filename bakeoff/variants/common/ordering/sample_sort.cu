// Long lists: the steps of sample_sort.cuh, in three launches.
#include "sample_sort.cuh"

struct Plan {
  Item* splitters;  // [row][buckets], the first unused
  Item* grouped;    // [row][length]
  u16* starts;      // [row][tiles][buckets + 1]
  u32 buckets;      // at most THREADS
  u32 tiles;        // at most THREADS
  u32 oversampling;
};

// A block for each row.
KERNEL(THREADS, 1024 / THREADS) choose_splitters(Task task, Lists lists, Plan plan) {
  join_chain();
  const u32 count = lists.count(blockIdx.x), samples = least(count, plan.buckets * plan.oversampling);
  Item* splitters = plan.splitters + u64(blockIdx.x) * plan.buckets;
  if (threadIdx.x < plan.buckets && threadIdx.x * plan.oversampling >= samples) splitters[threadIdx.x] = padding();
  sort_sample(lists, task.row(blockIdx.x), blockIdx.x, count, samples, [&](u32 rank, Item item) {
    if (rank % plan.oversampling == 0) splitters[rank / plan.oversampling] = item;
  });
}

// A block for each tile.
KERNEL(THREADS, 1024 / THREADS) group_by_bucket(Task task, Lists lists, Plan plan) {
  const u32 number = blockIdx.x / plan.tiles, first = blockIdx.x % plan.tiles * TILE;

  // The list was complete before the previous kernel began, but only x may be read before it has ended.
  admit_next_kernel();
  if (lists.items) await_previous_kernel();
  const u32 count = lists.count(number), in_tile = least(count - least(count, first), TILE);
  Item own[EACH];
  lists.load(own, task.row(number), number, count, [&](int e) { return first + position(e); });
  await_previous_kernel();
  group_tile(own, in_tile, plan.splitters + u64(number) * plan.buckets, plan.buckets,
             plan.grouped + u64(number) * lists.length + first, plan.starts + u64(blockIdx.x) * (plan.buckets + 1));
}

// A block for each bucket.
KERNEL(THREADS, 1024 / THREADS) sort_buckets(Task task, Lists lists, Plan plan) {
  const u32 number = blockIdx.x / plan.buckets, bucket = blockIdx.x % plan.buckets;
  const Row row = task.row(number);
  await_previous_kernel();
  u32 begin = 0, end = 0;
  if (threadIdx.x < plan.tiles) {
    const u16* starts = plan.starts + (u64(number) * plan.tiles + threadIdx.x) * (plan.buckets + 1) + bucket;
    begin = starts[0], end = starts[1];
  }
  sort_bucket(row, task.k, plan.grouped + u64(number) * lists.length, plan.tiles, begin, end, 0);
}
