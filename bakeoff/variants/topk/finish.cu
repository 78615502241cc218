// A block for each row makes its top k out of survivors: items that hold the k best, and not many more.
//
// The survivors come from a list that one_read.cu has left, or the block finds them itself: it takes a bound
// from a sample and reads the row once. If they turn out too few or too many, it selects from the whole row.
#include "../common/device/block_sort.cuh"
#include "filter.cuh"
#include "select.cuh"

using Sort = BlockSort<THREADS, EACH>;
constexpr u32 CAPACITY = Sort::CAPACITY;
constexpr int SAMPLES_EACH = 4;
// Up to this many winners are put in order by counting, for each, those ahead of it.
constexpr u32 FEW = 96;

struct Sampling {
  u32 count;  // 0 to keep the whole row
  u32 rank, slack;
};

DEVICE u32 position(int e) { return e * THREADS + threadIdx.x; }

// The exact way, for any input: the k best of `count` listed items, or of the row if there is no list.
__device__ __noinline__ void select_slowly(Select<THREADS>& select, Row row, const Item* list, u32 count, u32 k) {
  const auto each = [&](auto visit) {
    if (!list) return row.for_each(0, count, visit);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < count; i += THREADS) visit(list[i]);
  };
  select.take(each, count, k, [](u32 place, Item item) { shared_as<Sort>().items[place] = item; });
}

// Leaves the survivors' indices in `indices`, if they fit, and returns their number.
DEVICE u32 find_survivors(Select<THREADS>& select, const Row& row, u32 n, Sampling sampling, u32* indices) {
  __shared__ u32 found;
  if (threadIdx.x == 0) found = 0;
  u32 picked[SAMPLES_EACH];
  Item samples[SAMPLES_EACH];
#pragma unroll
  for (int e = 0; e < SAMPLES_EACH; e++)
    picked[e] = position(e) < sampling.count ? sample_position(position(e), sampling.count, n, blockIdx.x) : n;
  Lists{}.load(samples, row, 0, n, [&](int e) { return picked[e]; });
  const Item bound = select.bound(each_held<THREADS>(samples, sampling.count), sampling.count, sampling.rank, sampling.slack);

  Filter{row, bound}.scan(0, n, [&](u32 hits, auto index_of) {
    const Room room(hits, [&](u32 total) { return atomicAdd(&found, total); });
    if (room.start + room.total <= CAPACITY) room.fill(hits, [&](u32 place, u32 b) { indices[place] = index_of(b); });
  });
  __syncthreads();
  return found;
}

KERNEL(THREADS, 1024 / THREADS) finish_rows(Task task, Lists lists, Sampling sampling, u32 sorted) {
  __shared__ Select<THREADS> select;
  Sort& sort = shared_as<Sort>();
  const Row row = task.row(blockIdx.x);
  const auto emit = [&](u32 rank, Item item) { row.emit(rank, item); };
  const u32 k = task.k;
  u32* indices = reinterpret_cast<u32*>(sort.items);
  await_previous_kernel();

  // Take the survivors into registers.
  Item own[EACH];
  const auto reload_winners = [&] {
    __syncthreads();
#pragma unroll
    for (int e = 0; e < EACH; e++) own[e] = position(e) < k ? sort.items[position(e)] : padding();
  };
  u32 count = sampling.count ? find_survivors(select, row, task.n, sampling, indices) : lists.count(blockIdx.x);
  if (k <= count && count <= least(CAPACITY, lists.length)) {
    u32 picked[EACH];
#pragma unroll
    for (int e = 0; e < EACH; e++) picked[e] = position(e) >= count ? ~0u : sampling.count ? indices[position(e)] : position(e);
    lists.load(own, row, blockIdx.x, ~0u, [&](int e) { return picked[e]; });
  } else {
    const bool listed = lists.items && k <= count && count <= lists.length;
    select_slowly(select, row, listed ? lists.items + u64(blockIdx.x) * lists.length : nullptr, listed ? count : task.n, k);
    reload_winners();
    count = k;
  }

  // Select, unless sorting the few extra survivors too is quicker.
  if (!sorted || k == 1) return select.take(each_held<THREADS>(own, count), count, k, emit);
  if (k <= FEW || 2 * count > 3 * k) {
    select.take(each_held<THREADS>(own, count), count, k, [&](u32 place, Item item) { sort.items[place] = item; });
    reload_winners();
    count = k;
  }
  if (k > FEW) return sort.sort(own, count, task.n, k, emit);
  if (threadIdx.x >= k) return;
  u32 rank = 0;
#pragma unroll 8
  for (u32 other = 0; other < k; other++) rank += sort.items[other] < own[0];
  emit(rank, own[0]);
}
