// Longer rows. A sample gives a window of keys around the k-th, and one read makes a histogram of that window. A second
// read lists the one bin that holds the k-th, and a block selects among those. A bin too full to list gets a histogram of its own.
//
// Where blocks share a row, each read is a launch, and the last block to finish decides what the next one does.
#include "../common/device/select.cuh"
#include "reading.cuh"
#include "wanted.cuh"

constexpr u32 EACH = 8, BINS = EACH * THREADS, LAST_BIN = BINS - 1, CAPACITY = BINS, MOST_SAMPLES = 256;

// The wanted item has this rank among the `count` keys from `low` to `high`. A count of 0 says that it has been written.
// The next histogram's bins are 2^shift keys wide from `start` on, and its outer bins take what lies beyond them.
struct Search {
  Key low, high, start;
  u32 shift, rank, count;

  DEVICE void lay_bins(Key first, Key last) {
    start = first, shift = most(int(8 * sizeof(Key)) - leading_zeros(last - first) - log2_of(BINS), 0);
  }
};

// What one read finds.
struct Findings {
  alignas(16) u32 words[BINS];  // the bins, or the listed indices
  Key low, high;
  u32 first_index, nans, listed, tickets;

  DEVICE void clear() {
#pragma unroll
    for (u32 v = 0; v < EACH / 4; v++) reinterpret_cast<Pack<u32, 4>*>(words)[v * THREADS + threadIdx.x] = {};
    if (threadIdx.x == 0) low = LAST_KEY, high = 0, first_index = ~0u, nans = listed = tickets = 0;
  }

  DEVICE void note(Range<Key> keys, u32 index, u32 more_nans) {
    if (keys.low <= keys.high) atomicMin(&low, keys.low), atomicMax(&high, keys.high), atomicMin(&first_index, index);
    if (more_nans) atomicAdd(&nans, more_nans);
  }
};

// What the blocks of one row share.
struct Shared {
  Findings findings;
  Search search;
};
static_assert(sizeof(Shared) <= 4 * BINS + 80);

struct Plan {
  Shared* rows;  // null if each row has one block
  u32 blocks, samples;
  u32 cached;  // how many of the last elements that a block has read are likely to be in the cache still
};

DEVICE Row ascending_row(const Task& task, u32 number) {
  Row row = task.row(number);
  row.flip = 0;
  return row;
}

// The window spans three standard deviations of the k-th's rank among the samples. A miss only costs another read.
DEVICE Search first_search(const Row& row, Wanted wanted, const Plan& plan, u32 number) {
  __shared__ Key drawn[MOST_SAMPLES], sorted[MOST_SAMPLES];
  __shared__ u32 ties[MOST_SAMPLES];
  const u32 samples = plan.samples;
  const bool has_a_sample = threadIdx.x < samples;
  const Key own = has_a_sample ? to_key(row.bits(sample_position(threadIdx.x, samples, row.n, number))) : 0;
  if (has_a_sample) drawn[threadIdx.x] = own, ties[threadIdx.x] = 0;
  const u32 nans = __syncthreads_count(is_nan(own));
  admit_next_kernel();
  if (has_a_sample) {
    u32 below = 0;
#pragma unroll 8
    for (u32 other = 0; other < samples; other++) below += drawn[other] < own;
    sorted[below + atomicAdd(ties + below, 1)] = own;
  }
  __syncthreads();

  const bool skips_nan = wanted.minds_nan() && !wanted.nan_wins;
  const int last = most<int>(samples - nans, 1) - 1;
  const float expected = least<float>(most(float(wanted.k) / row.n * samples - skips_nan * 0.5f * nans, 0.0f), last);
  const float margin = 3 * sqrtf(expected * (1 - expected / samples)) + 4;
  const Key lower = sorted[int(most(expected - margin, 0.0f))], upper = sorted[least<int>(expected + margin, last)];
  // Past the outermost sample, the window goes on for twice the width of the outer eighth. A key to spare at each end
  // gives the key there a bin of its own.
  const Key below = expected < margin ? least(sorted[last / 8] - lower, LAST_KEY / 2) * 2 : 0;
  const Key above = expected + margin > last ? least(upper - sorted[last - last / 8], LAST_KEY / 2) * 2 : 0;
  Search search{0, LAST_KEY, 0, 0, 0, row.n};
  search.lay_bins(lower - least(below + 1, lower), upper + least(above + 1, LAST_KEY - upper));
  return search;
}

KERNEL(THREADS) choose_windows(Task task, Wanted wanted, Plan plan) {
  plan.rows[blockIdx.x].findings.clear();
  const Search search = first_search(ascending_row(task, blockIdx.x), wanted, plan, blockIdx.x);
  if (threadIdx.x == 0) plan.rows[blockIdx.x].search = search;
}

// The block visits each item of [begin, end) that the search has left. It starts with those that it read last.
template <class Visit> DEVICE void for_each_left(const Row& row, u32 begin, u32 end, u32 cached, const Search& search, Visit visit) {
  const Key low = search.low, span = search.high - low;
#pragma unroll 1
  for (u32 from = end - begin > 2 * cached ? end - cached : begin; begin < end; end = from, from = begin)
    for_each_run(row, from, end, [&](const auto& keys, u32 first) {
      Key nearest = ~Key(0);
#pragma unroll
      for (const Key key : keys) nearest = least(nearest, key - low);
      if (nearest > span) return;
#pragma unroll
      for (u32 e = 0; e < sizeof keys / sizeof(Key); e++)
        if (keys[e] - low <= span) visit(Item(keys[e], first + e));
    });
}

DEVICE void count_all(const Row& row, u32 begin, u32 end, const Search& search, Findings& found) {
  u32 nans = 0;
  for_each_run(row, begin, end, [&](const auto& keys, u32) {
    Key highest = 0;
#pragma unroll
    for (const Key key : keys) {
      atomicAdd(found.words + u32(least<Key>((most(key, search.start) - search.start) >> search.shift, LAST_BIN)), 1);
      highest = most(highest, key);
    }
    if (!is_nan(highest)) return;
#pragma unroll
    for (const Key key : keys) nans += is_nan(key);
  });
  if (nans) atomicAdd(&found.nans, nans);
}

DEVICE void count_left(const Row& row, u32 begin, u32 end, u32 cached, const Search& search, Findings& found) {
  Range<Key> keys{LAST_KEY, 0};
  u32 first = ~0u;
  for_each_left(row, begin, end, cached, search, [&](Item item) {
    atomicAdd(found.words + u32((item.key() - search.start) >> search.shift), 1);
    keys = {least(keys.low, item.key()), most(keys.high, item.key())}, first = least(first, item.index());
  });
  keys = {warp_min(keys.low), warp_max(keys.high)}, first = warp_min(first);
  if (lane_id() == 0) found.note(keys, first, 0);
}

// Adds a block's histogram to the row's. In the last block to do so it returns true, and `own` then holds the row's.
DEVICE bool pool(Findings& own, Findings& all, u32 blocks) {
#pragma unroll
  for (u32 e = 0; e < EACH; e++)
    if (const u32 count = own.words[e * THREADS + threadIdx.x]) atomicAdd(all.words + e * THREADS + threadIdx.x, count);
  if (threadIdx.x == 0) all.note({own.low, own.high}, own.first_index, own.nans);
  if (!arrives_last(&all.tickets, blocks)) return false;
#pragma unroll
  for (u32 e = 0; e < EACH; e++) own.words[e * THREADS + threadIdx.x] = __ldcg(all.words + e * THREADS + threadIdx.x);
  if (threadIdx.x == 0)
    own.low = __ldcg(&all.low), own.high = __ldcg(&all.high), own.first_index = __ldcg(&all.first_index), own.nans = __ldcg(&all.nans);
  __syncthreads();
  all.clear();
  return true;
}

// Narrows the search to the bin that holds its rank.
DEVICE void enter_bin(Search& search, const Findings& found) {
  __shared__ u32 scratch[32], chosen, skipped, inside;
  const auto counts = reinterpret_cast<const Pack<u32, EACH>*>(found.words)[threadIdx.x];
  u32 own = 0;
#pragma unroll
  for (u32 e = 0; e < EACH; e++) own += counts.at[e];
  if (u32 before = block_sums(own, scratch).before; search.rank - before - 1 < own) {
#pragma unroll
    for (u32 e = 0; e < EACH; before += counts.at[e++])
      if (search.rank - before - 1 < counts.at[e]) chosen = threadIdx.x * EACH + e, skipped = before, inside = counts.at[e];
  }
  __syncthreads();
  const Key edge = search.start + (Key(chosen) << search.shift);
  if (chosen < LAST_BIN) search.high = edge + least(search.high - edge, (Key(1) << search.shift) - 1);
  if (chosen) search.low = edge;
  search.rank -= skipped, search.count = inside;
}

// Writes the listed item that has the search's rank.
DEVICE void emit_listed(const Row& row, const Search& search, const volatile u32* indices) {
  __shared__ Select<THREADS> select;
  __shared__ Range<Key> ranges[32];
  u32 picked[EACH];
  Item own[EACH];
#pragma unroll
  for (u32 e = 0; e < EACH; e++) picked[e] = e * THREADS + threadIdx.x < search.count ? indices[e * THREADS + threadIdx.x] : ~0u;
  Lists{}.load(own, row, 0, row.n, [&](int e) { return picked[e]; });
  const auto each = each_held<THREADS>(own, search.count);
  // With no slack, the last key that meets the bound is the wanted one. Of its items, the first is taken.
  const Key bound = select.narrow([&](auto visit) { each([&](Item item) { visit(item.key()); }); }, search.count, search.rank, 0).high;
  Key key = 0, index = ~0u;
  each([&](Item item) { key = item.key() <= bound ? most(key, item.key()) : key; });
  key = block_range<Key>({0, key}, ranges).high;
  each([&](Item item) { index = item.key() == key ? least<Key>(index, item.index()) : index; });
  index = block_range<Key>({index, 0}, select.ranges).low;
  if (threadIdx.x == 0) row.emit(0, Item(key, index));
}

// One read of each row. In the last launch, the block that finishes last goes on alone until it has the item.
KERNEL(THREADS, 1536 / THREADS) narrow_down(Task task, Wanted wanted, Plan plan, u32 is_first, u32 is_last) {
  __shared__ Findings found;
  const u32 rows = task.rows.count, block = blockIdx.x / rows, number = blockIdx.x - block * rows;
  const Row row = ascending_row(task, number);
  const u32 share = divide_up(divide_up(row.n, plan.blocks), 128) * 128;
  u32 begin = least<u64>(u64(block) * share, row.n), end = begin + least(share, row.n - begin);
  if (const u32 ahead = threadIdx.x * (128 / sizeof(Bits)); is_first && row.step == 1 && threadIdx.x < 256 && ahead < end - begin)
    warm(row.x + begin + ahead);
  found.clear();

  Shared* shared = plan.rows ? plan.rows + number : nullptr;
  Search search;
  if (shared) {
    __syncthreads();
    join_chain();
    search = shared->search;
    if (!search.count) return;
  } else {
    search = first_search(row, wanted, plan, number);
  }

  while (is_first || search.count > CAPACITY) {
    if (is_first) count_all(row, begin, end, search, found);
    else count_left(row, begin, end, plan.cached, search, found);
    __syncthreads();
    if (shared && !pool(found, shared->findings, plan.blocks)) return;

    const Range<Key> keys = is_first ? Range<Key>{0, LAST_KEY} : Range<Key>{found.low, found.high};
    const u32 nans = found.nans;
    if (is_first) search.rank = wanted.rank(row.n, nans);
    if (keys.low == keys.high) {
      if (threadIdx.x == 0) row.emit(0, Item(keys.low, found.first_index));
      search.count = 0;
    } else if (search.rank > row.n - nans) {
      search.low = LAST_KEY, search.rank -= row.n - nans, search.count = nans;
    } else {
      enter_bin(search, found);
      search.low = most(search.low, keys.low), search.high = least(search.high, keys.high);
    }
    search.lay_bins(search.low, search.high);
    if (!is_last && threadIdx.x == 0) shared->search = search;
    if (!is_last || !search.count) return;
    shared = nullptr, is_first = false, begin = 0, end = row.n;
    __syncthreads();
    found.clear();
    __syncthreads();
  }

  Findings* list = shared ? &shared->findings : &found;
  for_each_left(row, begin, end, plan.cached, search, [&](Item item) { list->words[atomicAdd(&list->listed, 1)] = item.index(); });
  if (!shared) __syncthreads();
  else if (!arrives_last(&list->tickets, plan.blocks)) return;
  if (shared && threadIdx.x == 0) shared->search.count = 0;
  emit_listed(row, search, list->words);
}
