// A block for each row takes a bound from a sample, reads the row once, and makes its top k out of the survivors.
// If they turn out too few or too many, it selects from the whole row.
#include "filter.cuh"
#include "finish.cuh"

constexpr int SAMPLES_EACH = 4;
// A row this short is quicker to select from whole than to sample first.
constexpr u32 WHOLE_UP_TO = 2048;

struct Sampling {
  u32 count;  // 0 to keep the whole row
  u32 rank, slack;

  // Samples that lie as far apart leave as many survivors, whatever the row's length. So the rank stays.
  DEVICE Sampling of_shorter_row(u32 n, u32 longest) const {
    const u32 fewer = divide(u64(count) * n, longest);
    const bool is_kept_whole = n <= CAPACITY && (n <= WHOLE_UP_TO || fewer <= 2 * (rank + slack + 1));
    return {is_kept_whole ? 0 : fewer, rank, slack};
  }
};

// Leaves the survivors' indices in `indices`, if they fit, and returns their number.
DEVICE u32 find_survivors(Select<THREADS>& select, const Row& row, Sampling sampling, u32* indices) {
  __shared__ u32 found;
  const u32 n = row.n;
  if (threadIdx.x == 0) found = 0;
  u32 picked[SAMPLES_EACH];
  Item samples[SAMPLES_EACH];
#pragma unroll
  for (int e = 0; e < SAMPLES_EACH; e++)
    picked[e] = position(e) < sampling.count ? sample_position(position(e), sampling.count, n, blockIdx.x) : n;
  Lists{}.load(samples, row, 0, n, [&](int e) { return picked[e]; });
  // The row's start is fetched while the bound is chosen.
  if (THREADS >= 512) warm_line(row, 0, n, threadIdx.x);
  const Item bound = select.bound(each_held<THREADS>(samples, sampling.count), sampling.count, sampling.rank, sampling.slack);

  const bool deep = THREADS >= 512 && n >= THREADS * 96 / sizeof(Bits);
  Filter{row, bound}.scan(0, n, deep, [&](u32 hits, auto index_of) {
    const Room room(hits, [&](u32 total) { return atomicAdd(&found, total); });
    if (room.start + room.total <= CAPACITY) room.fill(hits, [&](u32 place, u32 b) { indices[place] = index_of(b); });
  });
  __syncthreads();
  return found;
}

KERNEL(THREADS, 1024 / THREADS) select_in_block(Task task, Sampling sampling, u32 sorted) {
  __shared__ Select<THREADS> select;
  const Row row = task.row(blockIdx.x);
  const u32 k = task.k;
  u32* indices = reinterpret_cast<u32*>(listed());
  if constexpr (RAGGED) {
    if (row.n <= k) return row.emit_all(k);
    sampling = sampling.of_shorter_row(row.n, task.n);
  }

  Item own[EACH];
  u32 count = sampling.count ? find_survivors(select, row, sampling, indices) : row.n;
  if (k <= count && count <= CAPACITY) {
    hold(own, row, count, [&](u32 place) { return sampling.count ? indices[place] : place; });
  } else {
    select_slowly(select, row, nullptr, row.n, k);
    hold(own, listed(), count = k);
  }
  finish(select, row, own, count, k, sorted, [=](u32 rank, Item item) { row.emit(rank, item); });
}
