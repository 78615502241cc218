// Longer rows. Two bounds from a sample bracket the k-th item. One read counts what lies below, and lists what lies between.
// That repeats on the list until a block can hold it, and select exactly. If a bracket misses, that block takes the whole row.
#include "../common/device/select.cuh"
#include "wanted.cuh"

constexpr u32 HELD = WIDE ? 8 : 16, SAMPLERS = 512, READERS = 256, CHUNK = 8192;

// One row's, in one round.
struct Bracket {
  Item lower, upper;
  u32 has_lower;
  u32 rank;  // in what this round reads, or 0 after a miss. In the first round it follows from `nans`.
  u32 below, between, nans, first_nan;
};
static_assert(sizeof(Bracket) <= 48);

// Without `brackets` it stands for the rows themselves.
struct Round {
  Bracket* brackets;  // [row]
  Item* items;        // [row][capacity]
  u32 capacity, is_first;

  // The rank of the wanted item in the row's list, or 0 if it is not there.
  DEVICE u32 rank_in_list(const Task& task, Wanted wanted, u32 number) const {
    const Bracket& own = brackets[number];
    const u32 rank = is_first ? wanted.rank(task.n, own.nans) : own.rank;
    return rank > own.below && rank - own.below <= own.between && own.between <= capacity ? rank - own.below : 0;
  }

  DEVICE u32 count(const Task& task, u32 number) const { return brackets ? brackets[number].between : task.n; }
  DEVICE Lists lists() const { return {items, nullptr, capacity}; }
};

// It has one barrier.
DEVICE u32 nans_among(const Item (&own)[HELD], u32* scratch) {
  u32 nans = 0;
#pragma unroll
  for (u32 e = 0; e < HELD; e++) nans += is_nan(own[e].key()) && own[e].index() != ~0u;
  return block_sums(nans, scratch).total;
}

// The bounds lie `margin` ranks or a little more from where the wanted item is expected among the samples.
KERNEL(SAMPLERS) choose_bounds(Task task, Wanted wanted, Round source, Round round, u32 most_samples, u32 margin) {
  __shared__ Select<SAMPLERS> select;
  __shared__ u32 scratch[32];
  join_chain();
  const u32 number = blockIdx.x, count = source.count(task, number), samples = least(most_samples, count);
  const u32 rank = source.brackets ? source.rank_in_list(task, wanted, number) : wanted.k;
  Bracket bracket{padding(), padding(), 0, rank, 0, 0, 0, ~0u};
  if (rank) {
    Item own[HELD];
    u32 picked[HELD];
#pragma unroll
    for (u32 e = 0; e < HELD; e++) {
      const u32 i = e * SAMPLERS + threadIdx.x;
      picked[e] = i < samples ? sample_position(i, samples, count, number) : count;
    }
    source.lists().load(own, task.row(number), number, count, [&](int e) { return picked[e]; });
    i64 expected = u64(rank) * samples / count;
    if (!source.brackets && wanted.minds_nan() && !wanted.nan_wins) {
      const u32 nans = nans_among(own, scratch);
      expected = most<i64>(least<i64>(expected - nans / 2, samples - nans), 0);
    }
    const u32 slack = margin / 16;
    bracket.has_lower = expected > margin + slack;
    if (bracket.has_lower) bracket.lower = select.bound(each_held<SAMPLERS>(own, samples), samples, expected - margin - slack, slack);
    __syncthreads();
    if (expected + margin < samples) bracket.upper = select.bound(each_held<SAMPLERS>(own, samples), samples, expected + margin + 1, slack);
  }
  if (threadIdx.x == 0) round.brackets[number] = bracket;
}

// A block reads a chunk. It stages the positions of what it lists, to reserve room in the list just once.
KERNEL(READERS) filter(Task task, Round source, Round round, u32 chunks) {
  __shared__ u16 staged[CHUNK];
  __shared__ u32 between, below, start;
  if (threadIdx.x == 0) between = 0, below = 0;
  __syncthreads();
  join_chain();
  const u32 number = blockIdx.x / chunks, begin = blockIdx.x % chunks * CHUNK, count = source.count(task, number);
  Bracket* bracket = round.brackets + number;
  if (!bracket->rank || begin >= count) return;
  const Row row = task.row(number);
  const Item lower = bracket->lower, upper = bracket->upper, *items = source.items + u64(number) * source.capacity;
  const u32 end = begin + least(CHUNK, count - begin), has_lower = bracket->has_lower;

  u32 own_below = 0, nans = 0, first_nan = ~0u;
  const auto sift = [&](Item item, u32 position) {
    if (has_lower && !(lower < item)) own_below++;
    else if (!(upper < item)) staged[atomicAdd(&between, 1)] = position - begin;
  };
  if (source.brackets) {
#pragma unroll 4
    for (u32 position = begin + threadIdx.x; position < end; position += READERS) sift(items[position], position);
  } else {
    row.for_each(begin, end, [&](Item item) {
      sift(item, item.index());
      if (is_nan(item.key())) nans++, first_nan = least(first_nan, item.index());
    });
  }
  own_below = warp_sum(own_below), nans = warp_sum(nans), first_nan = warp_min(first_nan);
  if (lane_id() == 0) atomicAdd(&below, own_below);
  if (lane_id() == 0 && nans) atomicAdd(&bracket->nans, nans), atomicMin(&bracket->first_nan, first_nan);
  __syncthreads();
  if (threadIdx.x == 0) start = atomicAdd(&bracket->between, between), atomicAdd(&bracket->below, below);
  __syncthreads();
  if (u64(start) + between > round.capacity) return;
  Item* list = round.items + u64(number) * round.capacity + start;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < between; i += READERS) list[i] = source.brackets ? items[begin + staged[i]] : row.item(begin + staged[i]);
}

// Writes the item of this rank.
template <int BLOCK, class Each> DEVICE void emit_ranked(const Row& row, Each each, u32 count, u32 rank, Select<BLOCK>& select) {
  __shared__ Item of_warp[32];
  const Item bound = select.bound(each, count, rank, 0);
  Item last(0, 0);
  each([&](Item item) { last = bound < item ? last : most(last, item); });
  for (u32 step = 1; step < 32; step *= 2) last = most(last, shuffle(last, lane_id() ^ step));
  if (lane_id() == 0) of_warp[warp_id()] = last;
  __syncthreads();
  if (warp_id()) return;
  if (lane_id() < BLOCK / 32) last = of_warp[lane_id()];
  for (u32 step = 1; step < 32; step *= 2) last = most(last, shuffle(last, lane_id() ^ step));
  if (lane_id() == 0) row.emit(0, last);
}

template <int BLOCK> DEVICE void finish(const Task& task, Wanted wanted, const Bracket* first_round, const Round& source) {
  __shared__ Select<BLOCK> select;
  __shared__ u32 scratch[32];
  await_previous_kernel();
  const u32 number = blockIdx.x, count = source.count(task, number), nans = first_round ? first_round[number].nans : 0;
  const Row row = task.row(number);
  if (nans && wanted.nan_wins) {
    if (threadIdx.x == 0) row.emit(0, Item(LAST_KEY, first_round[number].first_nan));
    return;
  }
  u32 rank = first_round ? source.rank_in_list(task, wanted, number) : wanted.k;
  if (!rank) return emit_ranked(row, [&](auto visit) { row.for_each(0, task.n, visit); }, task.n, wanted.rank(task.n, nans), select);
  Item own[HELD];
  source.lists().load(own, row, number, count, [](int e) { return e * BLOCK + threadIdx.x; });
  if (!first_round && wanted.minds_nan()) rank = wanted.rank(count, nans_among(own, scratch));
  emit_ranked(row, each_held<BLOCK>(own, count), count, rank, select);
}

KERNEL(128) finish_128(Task task, Wanted wanted, const Bracket* first, Round source) { finish<128>(task, wanted, first, source); }
KERNEL(256) finish_256(Task task, Wanted wanted, const Bracket* first, Round source) { finish<256>(task, wanted, first, source); }
KERNEL(512) finish_512(Task task, Wanted wanted, const Bracket* first, Round source) { finish<512>(task, wanted, first, source); }
KERNEL(1024) finish_1024(Task task, Wanted wanted, const Bracket* first, Round source) { finish<1024>(task, wanted, first, source); }
