// Rows of any length: a sample sort whose first level cuts each row into parts, and whose second sorts each part.
//
// The first level counts and then scatters, so each part gets exactly its room. Where the keys have a small range,
// that is a counting sort, and the blocks of the second level find nothing left to do.
#include "partition.cuh"

// As in ordering/sample_sort.py.
constexpr u32 OVERSAMPLING = 32, BUCKET = TILE / 2, MOST_BUCKETS = TILE / OVERSAMPLING;

// What a block of the second level does: tile or bucket `own` of a part. A part of one bucket has no tiles.
struct alignas(16) Job {
  u32 begin, count;  // of the part in its row; a count of 0 leaves the block idle
  u32 first_tile, tiles, first_bucket, buckets, own;
};

struct Plan {
  Window* windows;  // [row]
  Item* dividers;   // [row][parts]: the first level's splitters, the first unused
  u32* counts;      // [row][segments][PARTS]; then how many each part got from earlier segments
  u32* totals;      // [row][PARTS]
  u16* part_of;     // [row][n]
  Item* lists;      // [row][n]
  Job* tile_jobs;   // [row][most_tiles]
  Job* bucket_jobs; // [row][most_buckets]
  Item* splitters;  // [row][most_buckets]
  u16* starts;      // [row][most_tiles][MOST_BUCKETS + 1]
  u32 first_row;    // of the rows that this chain of launches sorts
  u32 parts, oversampling, segments, segment_length, most_tiles, most_buckets;
};

// A block for each row.
KERNEL(THREADS, 1024 / THREADS) choose_parts(Task task, Plan plan) {
  admit_next_kernel();
  const u32 samples = least(task.n, plan.parts * plan.oversampling);
  Item* dividers = plan.dividers + u64(blockIdx.x) * plan.parts;
  if (threadIdx.x < plan.parts && threadIdx.x * plan.oversampling >= samples) dividers[threadIdx.x] = padding();
  sort_sample(Lists{}, task.row(plan.first_row + blockIdx.x), 0, task.n, samples, [&](u32 rank, Item item) {
    if (rank % plan.oversampling == 0) dividers[rank / plan.oversampling] = item;
    if (rank == 0) plan.windows[blockIdx.x].low = item.key();
    if (rank == samples - 1) plan.windows[blockIdx.x].high = item.key();
  });
}

// A block's share of a row in the first level.
struct Segment {
  u32 number, begin, end;

  DEVICE Segment(const Task& task, const Plan& plan)
      : number(blockIdx.x / plan.segments), begin(blockIdx.x % plan.segments * plan.segment_length),
        end(begin + least(plan.segment_length, task.n - begin)) {}
};

// A block for each segment.
KERNEL(THREADS, 1024 / THREADS) count_parts(Task task, Plan plan) {
  __shared__ Tree tree;
  __shared__ u32 counts[PARTS];
  const Segment segment(task, plan);
  const Row row = task.row(plan.first_row + segment.number);
  u16* part_of = plan.part_of + u64(segment.number) * task.n;
  counts[threadIdx.x] = counts[THREADS + threadIdx.x] = 0;
  join_chain();
  const Window window = plan.windows[segment.number];
  tree.fill(plan.dividers + u64(segment.number) * plan.parts, plan.parts);
  __syncthreads();

#pragma unroll 1
  for (u32 first = segment.begin; first < segment.end; first += TILE) {
    Item own[EACH];
    u32 parts[EACH];
    Lists{}.load(own, row, 0, segment.end, [&](int e) { return first + position(e); });
    if (window.is_narrow()) {
#pragma unroll
      for (int e = 0; e < EACH; e++) parts[e] = Window::part_of(own[e].key(), window.first());
    } else {
      tree.classify(own, plan.parts, parts);
    }
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      if (first + position(e) >= segment.end) break;
      atomicAdd(&counts[parts[e]], 1);
      if (!window.is_narrow()) part_of[first + position(e)] = parts[e];
    }
  }
  __syncthreads();
  for (int e = 0; e < 2; e++) plan.counts[u64(blockIdx.x) * PARTS + position(e)] = counts[position(e)];
}

// A block for every 32 parts of a row, and a warp for a run of segments.
KERNEL(THREADS) sum_segments(Plan plan) {
  __shared__ u32 of_warp[WARPS][32];
  const u32 number = blockIdx.x / (PARTS / 32), part = blockIdx.x % (PARTS / 32) * 32 + lane_id();
  const u32 each = divide_up(plan.segments, WARPS), begin = warp_id() * each, end = least(begin + each, plan.segments);
  u32* counts = plan.counts + u64(number) * plan.segments * PARTS + part;
  join_chain();
  u32 total = 0;
#pragma unroll 8
  for (u32 segment = begin; segment < end; segment++) total += counts[segment * PARTS];
  of_warp[warp_id()][lane_id()] = total;
  __syncthreads();
  u32 before = 0;
  for (u32 warp = 0; warp < warp_id(); warp++) before += of_warp[warp][lane_id()];
  if (warp_id() == WARPS - 1) plan.totals[u64(number) * PARTS + part] = before + total;
#pragma unroll 8
  for (u32 segment = begin; segment < end; segment++) {
    const u32 count = counts[segment * PARTS];
    counts[segment * PARTS] = before;
    before += count;
  }
}

// A block for each segment.
KERNEL(THREADS, 1024 / THREADS) scatter_to_parts(Task task, Plan plan) {
  __shared__ u32 sums[32];
  const Segment segment(task, plan);
  const Row row = task.row(plan.first_row + segment.number);
  join_chain();
  const Window window = plan.windows[segment.number];
  const u32* totals = plan.totals + u64(segment.number) * PARTS + 2 * threadIdx.x;
  const u32* earlier = plan.counts + u64(blockIdx.x) * PARTS + 2 * threadIdx.x;
  Cursors cursors{{earlier[0], earlier[1] + totals[0]}};
  const u32 start = block_sums(totals[0] + totals[1], sums).before;
  cursors.next[0] += start, cursors.next[1] += start;

  const u64 first = u64(segment.number) * task.n;
  if (window.is_narrow()) scatter_by_key(row, segment.begin, segment.end, window.first(), cursors, plan.lists + first);
  else scatter_by_splitters(row, segment.begin, segment.end, plan.part_of + first, cursors, plan.lists + first);
}

// Only an input that is built against the sample makes a part with too many tiles. That part is one large bucket.
DEVICE Job job_for(u32 count) {
  const u32 tiles = divide_up(count, TILE);
  if (tiles <= 1 || tiles > THREADS) return {0, count, 0, 0, 0, count > 0, 0};
  return {0, count, 0, tiles, 0, least(divide_up(count, BUCKET), MOST_BUCKETS), 0};
}

// A block for each part, which also hands out the part's jobs. The last block marks the rest as idle.
KERNEL(THREADS, 1024 / THREADS) split_parts(Task task, Plan plan) {
  __shared__ u32 sums[3][32];
  const u32 number = blockIdx.x / plan.parts;
  const bool is_last = blockIdx.x % plan.parts == plan.parts - 1;
  join_chain();
  const bool is_narrow = plan.windows[number].is_narrow();
  const u32 part = is_narrow && is_last ? PARTS - 1 : blockIdx.x % plan.parts;
  const u32* totals = plan.totals + u64(number) * PARTS;
  const auto unsorted = [&](u32 other) { return is_narrow && other && other < PARTS - 1 ? 0 : totals[other]; };

  Job before{};
  for (u32 other = threadIdx.x; other < part; other += THREADS) {
    const Job job = job_for(unsorted(other));
    before.count += totals[other], before.tiles += job.tiles, before.buckets += job.buckets;
  }
  Job job = job_for(unsorted(part));
  job.begin = block_sums(before.count, sums[0]).total;
  job.first_tile = block_sums(before.tiles, sums[1]).total;
  job.first_bucket = block_sums(before.buckets, sums[2]).total;
  const auto hand_out = [&](Job* jobs, u32 first, u32 count, u32 all) {
    for (job.own = threadIdx.x; job.own < (is_last ? all - first : count); job.own += THREADS)
      jobs[u64(number) * all + first + job.own] = job.own < count ? job : Job{};
  };
  hand_out(plan.tile_jobs, job.first_tile, job.tiles, plan.most_tiles);
  hand_out(plan.bucket_jobs, job.first_bucket, job.buckets, plan.most_buckets);
  if (!job.tiles) return;

  Item* splitters = plan.splitters + u64(number) * plan.most_buckets + job.first_bucket;
  const Lists list{plan.lists + u64(number) * task.n + job.begin, nullptr, 0};
  sort_sample(list, task.row(plan.first_row + number), 0, job.count, job.buckets * OVERSAMPLING, [&](u32 rank, Item item) {
    if (rank % OVERSAMPLING == 0) splitters[rank / OVERSAMPLING] = item;
  });
}

// A block for each tile.
KERNEL(THREADS, 1024 / THREADS) group_parts(Task task, Plan plan) {
  const u32 number = blockIdx.x / plan.most_tiles;
  join_chain();
  const Job job = plan.tile_jobs[blockIdx.x];
  if (!job.count) return;
  Item* tile = plan.lists + u64(number) * task.n + job.begin + job.own * TILE;
  const u32 in_tile = least(job.count - job.own * TILE, TILE);
  Item own[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) own[e] = position(e) < in_tile ? tile[position(e)] : padding();
  group_tile(own, in_tile, plan.splitters + u64(number) * plan.most_buckets + job.first_bucket, job.buckets, tile,
             plan.starts + u64(blockIdx.x) * (MOST_BUCKETS + 1));
}

// A block for each bucket.
KERNEL(THREADS, 1024 / THREADS) sort_parts(Task task, Plan plan) {
  const u32 number = blockIdx.x / plan.most_buckets;
  await_previous_kernel();
  const Job job = plan.bucket_jobs[blockIdx.x];
  if (!job.count) return;
  u32 begin = 0, end = !job.tiles && threadIdx.x == 0 ? job.count : 0;
  if (threadIdx.x < job.tiles) {
    const u16* starts = plan.starts + (u64(number) * plan.most_tiles + job.first_tile + threadIdx.x) * (MOST_BUCKETS + 1) + job.own;
    begin = starts[0], end = starts[1];
  }
  sort_bucket(task.row(plan.first_row + number), task.k, plan.lists + u64(number) * task.n + job.begin, most(job.tiles, 1u), begin, end, job.begin);
}
