// Rows of any length: a sample sort whose first level cuts each row into parts, and whose second sorts each part.
//
// The first level counts and then scatters, so each part gets exactly its room. Where the keys have a small range
// or few values, that is a counting sort, and the blocks of the second level find nothing left to do.
#include "partition.cuh"

// As in ordering/sample_sort.py.
constexpr u32 OVERSAMPLING = 32, BUCKET = TILE / 2, MOST_BUCKETS = TILE / OVERSAMPLING;

// What a block of the second level does: tile or bucket `own` of a part. A part of one bucket has no tiles.
struct alignas(16) Job {
  u32 begin, count;  // of the part in its row; a count of 0 leaves the block idle
  u32 first_tile, tiles, first_bucket, buckets, own;
};

struct Plan {
  Segments segments;
  Survey* surveys;  // [row]
  Item* dividers;   // [row][slots]: the first level's splitters, the first unused
  u16* part_of;     // [row][n]
  Item* lists;      // [row][n]
  Job* tile_jobs;   // [row][most_tiles]
  Job* bucket_jobs; // [row][most_buckets]
  Item* splitters;  // [row][most_buckets]
  u16* starts;      // [row][most_tiles][MOST_BUCKETS + 1]
  u32 first_row;    // of the rows that this chain of launches sorts
  u32 slots;        // the most parts that can be left to sort: `parts`, or more where some keys are frequent
  u32 parts, oversampling, most_tiles, most_buckets;
};

// A block for each row. It takes a quantile of the sample for each slot, and an even share of those divide the parts.
KERNEL(THREADS, 1024 / THREADS) choose_parts(Task task, Plan plan) {
  __shared__ Item quantiles[THREADS];
  __shared__ Survey survey;
  __shared__ u32 sums[32];
  __shared__ Key following[THREADS];  // the key of the sample after a quantile
  admit_next_kernel();
  const u32 samples = least(task.n, plan.parts * plan.oversampling), for_part = plan.slots / plan.parts, spacing = plan.oversampling / for_part;
  quantiles[threadIdx.x] = padding(), following[threadIdx.x] = 0;
  sort_sample(Lists{}, task.row(plan.first_row + blockIdx.x), 0, task.n, samples, [&](u32 rank, Item item) {
    if (rank % spacing == 0) quantiles[rank / spacing] = item;
    if (rank % spacing == 1) following[rank / spacing] = item.key();
    if (rank == 0) survey.low = item.key();
    if (rank == samples - 1) survey.high = item.key();
  });
  __syncthreads();

  // Where an eighth of the quantiles repeat the one before, the keys that the sample has twice get parts of their own.
  // So do the usual dividers' keys, which keeps the parts in between as short as ever.
  const Item own = quantiles[threadIdx.x];
  const bool is_quantile = threadIdx.x && threadIdx.x < plan.slots, is_divider = is_quantile && threadIdx.x % for_part == 0;
  const bool repeats = is_quantile && threadIdx.x > 1 && quantiles[threadIdx.x - 1].key() == own.key();
  const bool is_chosen = is_divider || is_quantile && following[threadIdx.x] == own.key();
  const bool has_frequent = 8 * __syncthreads_count(repeats) >= plan.slots;
  const Sums keys = block_sums(is_chosen && !repeats, sums);
  Item* dividers = plan.dividers + u64(blockIdx.x) * plan.slots;
  if (threadIdx.x == 0) plan.surveys[blockIdx.x] = {survey.low, survey.high, has_frequent ? keys.total : 0};
  if (has_frequent && is_chosen && !repeats) dividers[keys.before + 1] = Item(own.key(), 0);
  if (!has_frequent && is_divider) dividers[threadIdx.x / for_part] = own;
}

// The keys of a row that have parts of their own. Put a barrier after it.
DEVICE void load_frequent(const Plan& plan, u32 number, Survey survey, Key* keys) {
  if (threadIdx.x < survey.frequent) keys[threadIdx.x] = plan.dividers[u64(number) * plan.slots + threadIdx.x + 1].key();
}

// A block for each segment.
KERNEL(THREADS, 1024 / THREADS) count_parts(Task task, Plan plan) {
  __shared__ Tree tree;
  __shared__ u32 counts[PARTS];
  __shared__ Key frequent_keys[THREADS];
  const Segment segment(plan.segments, task.n);
  const Row row = task.row(plan.first_row + segment.number);
  u16* part_of = plan.part_of + u64(segment.number) * task.n;
  counts[threadIdx.x] = counts[THREADS + threadIdx.x] = 0;
  join_chain();
  const Survey survey = plan.surveys[segment.number];
  const u32 divided = survey.frequent ? survey.frequent + 1 : plan.parts;
  tree.fill(plan.dividers + u64(segment.number) * plan.slots, divided);
  load_frequent(plan, segment.number, survey, frequent_keys);
  __syncthreads();

#pragma unroll 1
  for (u32 first = segment.begin; first < segment.end; first += TILE) {
    Item own[EACH];
    u32 parts[EACH];
    Lists{}.load(own, row, 0, segment.end, [&](int e) { return first + position(e); });
    if (survey.is_narrow()) {
#pragma unroll
      for (int e = 0; e < EACH; e++) parts[e] = Survey::part_of(own[e].key(), survey.first());
    } else {
      tree.classify(own, divided, parts);
      if (survey.frequent) {
#pragma unroll
        for (int e = 0; e < EACH; e++) parts[e] = 2 * parts[e] - (parts[e] && frequent_keys[parts[e] - 1] == own[e].key());
      }
    }
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      if (first + position(e) >= segment.end) break;
      atomicAdd(&counts[parts[e]], 1);
      if (!survey.is_narrow()) part_of[first + position(e)] = parts[e];
    }
  }
  __syncthreads();
  plan.segments.store(counts);
}

KERNEL(THREADS) sum_segments(Segments segments) { segments.sum(); }

// A block for each segment.
KERNEL(THREADS, 1024 / THREADS) scatter_to_parts(Task task, Plan plan) {
  __shared__ Key frequent_keys[THREADS];
  const Segment segment(plan.segments, task.n);
  const Row row = task.row(plan.first_row + segment.number);
  const u16* part_of = plan.part_of + u64(segment.number) * task.n;
  Item* list = plan.lists + u64(segment.number) * task.n;
  join_chain();
  const Survey survey = plan.surveys[segment.number];
  load_frequent(plan, segment.number, survey, frequent_keys);
  const Cursors cursors(plan.segments, segment.number);

  if (survey.is_narrow()) {
    const Key first = survey.first();
    const auto part_at = [&](u32 i) { return Survey::part_of(row.item(i).key(), first); };
    scatter_by_key(row, segment, survey, part_at, [&](u32 part) { return first + (part - 1); }, cursors, list);
  } else if (survey.frequent) {
    scatter_by_key(row, segment, survey, [&](u32 i) { return part_of[i]; }, [&](u32 part) { return frequent_keys[part / 2]; }, cursors, list);
  } else {
    scatter_by_splitters(row, segment.begin, segment.end, part_of, cursors, list);
  }
}

// Only an input that is built against the sample makes a part with too many tiles. That part is one large bucket.
DEVICE Job job_for(u32 count) {
  const u32 tiles = divide_up(count, TILE);
  if (tiles <= 1 || tiles > THREADS) return {0, count, 0, 0, 0, count > 0, 0};
  return {0, count, 0, tiles, 0, least(divide_up(count, BUCKET), MOST_BUCKETS), 0};
}

// A block for each slot, which also hands out its part's jobs. The last block marks the rest as idle.
KERNEL(THREADS, 1024 / THREADS) split_parts(Task task, Plan plan) {
  __shared__ u32 sums[3][32];
  const u32 number = blockIdx.x / plan.slots, own = blockIdx.x % plan.slots;
  const bool is_last = own == plan.slots - 1;
  join_chain();
  const Survey survey = plan.surveys[number];
  const u32 part = survey.is_narrow() ? (is_last ? PARTS - 1 : own) : survey.frequent ? 2 * own : own;
  const u32* totals = plan.segments.totals + u64(number) * PARTS;
  const auto unsorted = [&](u32 other) { return survey.has_one_key(other) ? 0 : totals[other]; };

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
