// Long rows, with many blocks on each: take a bound from a sample, then list what passes it in one read.
#include "filter.cuh"
#include "../common/device/select.cuh"

struct Plan {
  Item* bounds;     // [row]
  Item* leaders;    // [row][groups]: the best sample of each group
  u32* tickets;     // [row], zero before and after
  u32* counts;      // [row]: how many items passed, even if they did not all fit
  Item* survivors;  // [row][capacity]
  u32 capacity;
  u32 samples, groups, rank, slack;
};

constexpr int SAMPLERS = 512, LEADERS_EACH = 8;

// A thread for each group of samples. One multiprocessor takes long over scattered loads, so a row's groups may
// be shared among several blocks, `share` to each.
KERNEL(SAMPLERS) choose_bounds(Task task, Plan plan, u32 share) {
  __shared__ Select<SAMPLERS> select;
  admit_next_kernel();
  const u32 blocks = plan.groups / share, number = blockIdx.x / blocks, group = blockIdx.x % blocks * share + threadIdx.x;
  const Row row = task.row(number);
  Item* leaders = plan.leaders + u64(number) * plan.groups;
  if (threadIdx.x == 0 && blocks > 1) warm(plan.tickets + number), warm(leaders + group);

  // A group's samples lie all along the row, so a run of good values falls into different groups.
  // All rows are sampled at the same places, so rows that lie side by side share the cache lines.
  Item own[LEADERS_EACH];
  own[0] = padding();
  for (u32 first = threadIdx.x < share ? group : plan.samples; first < plan.samples; first += 4 * plan.groups) {
    u32 picked[4];
    Item samples[4];
#pragma unroll
    for (int u = 0; u < 4; u++) {
      const u32 i = first + u * plan.groups;
      picked[u] = i < plan.samples ? sample_position(i, plan.samples, task.n, 0) : task.n;
    }
    Lists{}.load(samples, row, 0, task.n, [&](int u) { return picked[u]; });
    own[0] = least(least(own[0], samples[0]), least(least(samples[1], samples[2]), samples[3]));
  }
  if (blocks > 1) {
    if (threadIdx.x < share) leaders[group] = own[0];
    if (!arrives_last(plan.tickets + number, blocks)) return;
#pragma unroll
    for (int e = 0; e < LEADERS_EACH; e++)
      if (e * SAMPLERS + threadIdx.x < plan.groups) own[e] = load_coherent(leaders + e * SAMPLERS + threadIdx.x);
  }
  const Item bound = select.bound(each_held<SAMPLERS>(own, plan.groups), plan.groups, plan.rank, plan.slack);
  if (threadIdx.x == 0) plan.bounds[number] = bound, plan.counts[number] = 0;
}

constexpr int READERS = 256;
constexpr u32 STAGED = 2048, EARLY_BLOCKS = 768;

// A block reads `chunk` elements of one row. It stages their indices, to reserve room in the list just once.
KERNEL(READERS, 6) filter_rows(Task task, Plan plan, u32 chunk) {
  __shared__ u32 indices[STAGED];
  __shared__ u32 reserved, staged, start;
  const u32 chunks = divide_up(task.n, chunk), number = blockIdx.x / chunks, begin = blockIdx.x % chunks * chunk;
  const u32 end = begin + least(chunk, task.n - begin);
  const Row row = task.row(number);
  Item* survivors = plan.survivors + u64(number) * plan.capacity;
  const auto reserve_in_list = [&](u32 total) { return atomicAdd(plan.counts + number, total); };
  const auto put_in_list = [&](u32 place, u32 index) {
    if (place < plan.capacity) survivors[place] = row.item(index);
  };
  if (threadIdx.x == 0) reserved = 0, staged = 0;
  __syncthreads();
  admit_next_kernel();
  // The first blocks start while the bounds are being chosen, and can fetch their data meanwhile.
  if (blockIdx.x < EARLY_BLOCKS) warm_line(row, begin, end, threadIdx.x);
  await_previous_kernel();

  Filter{row, plan.bounds[number]}.scan(begin, end, false, [&](u32 hits, auto index_of) {
    Room room(hits, [&](u32 total) { return atomicAdd(&reserved, total); });
    if (room.start + room.total <= STAGED) {
      if (lane_id() == 0) atomicAdd(&staged, room.total);
      room.fill(hits, [&](u32 place, u32 b) { indices[place] = index_of(b); });
    } else {
      room.move(reserve_in_list);
      room.fill(hits, [&](u32 place, u32 b) { put_in_list(place, index_of(b)); });
    }
  });
  __syncthreads();
  if (staged == 0) return;

  // The values are read again, from the cache, while the room is being reserved.
  if (threadIdx.x == 0) start = reserve_in_list(staged);
  const Item first = row.item(indices[least(threadIdx.x, staged - 1)]);
  __syncthreads();
  if (threadIdx.x < staged && start + threadIdx.x < plan.capacity) survivors[start + threadIdx.x] = first;
#pragma unroll 4
  for (u32 i = threadIdx.x + READERS; i < staged; i += READERS) put_in_list(start + i, indices[i]);
}

constexpr int COLUMN_EACH = WIDE ? 16 : 32;

// For rows that lie side by side: a block reads a tile `across` rows wide, each thread keeping to one row.
KERNEL(READERS, 4) filter_columns(Task task, Plan plan, u32 across) {
  __shared__ u32 in_tile[READERS];  // counts, then starts
  const u32 down = READERS / across, tiles = divide_up(task.rows.count, across);
  const u32 column = threadIdx.x % across, number = blockIdx.x % tiles * across + column;
  const u32 first = blockIdx.x / tiles * down * COLUMN_EACH + threadIdx.x / across;
  const bool active = threadIdx.x < across * down && number < task.rows.count && first < task.n;
  const u32 own = active ? least<u32>(divide_up(task.n - first, down), COLUMN_EACH) : 0;
  const Row row = task.row(active ? number : 0);
  in_tile[threadIdx.x] = 0;
  admit_next_kernel();

  // These are plain loads, since the compiler would move read-only ones behind the wait for the bounds.
  Bits loaded[COLUMN_EACH];
  const Bits* at = row.x + first * row.step;
#pragma unroll
  for (int e = 0; e < COLUMN_EACH; e++, at += down * row.step) loaded[e] = e < own ? *at : 0;
  await_previous_kernel();
  const Filter filter{row, plan.bounds[active ? number : 0]};
  __syncthreads();
  const auto index_of = [&](u32 e) { return first + e * down; };
  u32 hits = filter.passing<COLUMN_EACH>([&](int e) { return loaded[e]; }, index_of, first, COLUMN_EACH * down);
  hits &= (u64(1) << own) - 1;

  u32 place = hits ? atomicAdd(&in_tile[column], __popc(hits)) : 0;
  if (!__syncthreads_or(hits)) return;
  if (threadIdx.x < across && in_tile[column]) in_tile[column] = atomicAdd(plan.counts + number, in_tile[column]);
  __syncthreads();

  // Registers cannot be indexed, so the survivors are read again, from the cache and a few at a time.
  constexpr int IN_FLIGHT = 4;
  Item* survivors = plan.survivors + u64(number) * plan.capacity;
  for (place += in_tile[column]; hits;) {
    u32 indices[IN_FLIGHT];
    Bits again[IN_FLIGHT];
#pragma unroll
    for (u32 u = 0, left = hits; u < IN_FLIGHT; u++, left &= left - 1)
      indices[u] = index_of(left ? __ffs(left) - 1 : 0), again[u] = left ? row.bits(indices[u]) : 0;
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; u++, hits &= hits - 1)
      if (hits && place < plan.capacity) survivors[place++] = row.item(again[u], indices[u]);
  }
}

// Before a finish with many blocks. It does nothing unless a row has too few survivors, or too many.
KERNEL(SAMPLERS) repair_lists(Task task, Plan plan) {
  __shared__ Select<SAMPLERS> select;
  join_chain();
  const u32 count = plan.counts[blockIdx.x];
  if (task.k <= count && count <= plan.capacity) return;
  const Row row = task.row(blockIdx.x);
  Item* survivors = plan.survivors + u64(blockIdx.x) * plan.capacity;
  select.take([&](auto visit) { row.for_each(0, task.n, visit); }, task.n, task.k,
              [&](u32 place, Item item) { survivors[place] = item; });
  if (threadIdx.x == 0) plan.counts[blockIdx.x] = task.k;
}
