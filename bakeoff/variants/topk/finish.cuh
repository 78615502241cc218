// The last stage of a top-k: one block makes a row's winners out of survivors, which hold the k best and not many more.
#pragma once
#include "../common/device/block_sort.cuh"
#include "../common/device/task.cuh"
#include "ahead.cuh"
#include "buckets.cuh"

using Sort = BlockSort<THREADS, EACH>;
constexpr u32 CAPACITY = Sort::CAPACITY;
// Up to this many items are ranked by counting, for each, those ahead of it.
constexpr u32 FEW = THREADS < 128 ? THREADS : 128;

DEVICE u32 position(int e) { return e * THREADS + threadIdx.x; }

// The block's list of items, which shares its memory with the sort.
DEVICE Item* listed() { return shared_as<Sort>().items; }

// The sort's counters are free until it starts.
DEVICE u16* beside_list() { return shared_as<Sort>().buckets; }

// A block holds survivors in its registers: item e of a thread is the one at position(e). Time goes to issuing instructions,
// so it handles only as many of each thread's items as `count` needs, up to one of 1, 2, 3, 4, 6, 8, 12 and 16.
DEVICE constexpr int next_size(int n) { return n & (n - 1) ? n / 3 * 4 : (3 * n + 1) / 2; }

// Calls visit(e) for those.
template <int MOST, int FROM = 0, int TO = 2, class Visit> DEVICE void for_needed(u32 count, Visit visit) {
#pragma unroll
  for (int e = FROM; e < TO; e++) visit(e);
  if constexpr (TO < MOST)
    if (count > TO * THREADS) for_needed<MOST, TO, next_size(TO)>(count, visit);
}

template <int MOST> DEVICE void hold(Item (&own)[MOST], const Item* list, u32 count) {
  for_needed<MOST>(count, [&](int e) { own[e] = position(e) < count ? list[position(e)] : padding(); });
}

// The survivor at each position is the row's element index_at(position). All loads are in flight at once.
template <int MOST, class IndexAt> DEVICE void hold(Item (&own)[MOST], const Row& row, u32 count, IndexAt index_at) {
  Bits bits[MOST];
  u32 indices[MOST];
  for_needed<MOST>(count, [&](int e) { bits[e] = row.bits(indices[e] = index_at(least(position(e), count - 1))); });
  for_needed<MOST>(count, [&](int e) { own[e] = position(e) < count ? row.item(bits[e], indices[e]) : padding(); });
}

// Fills the list with padding, from this place up to the most that are ranked by counting.
DEVICE void pad_list(u32 from) {
  if (from <= threadIdx.x && threadIdx.x < FEW) listed()[threadIdx.x] = padding();
}

template <class Each> DEVICE void list_best(Select<THREADS>& select, Each each, u32 count, u32 k) {
  select.take(each, count, k, [](u32 place, Item item) { listed()[place] = item; });
  pad_list(k);
}

// The exact way, for any input: lists the k best of `count` items in global memory, or of the row if `list` is null.
__device__ __noinline__ void select_slowly(Select<THREADS>& select, Row row, const Item* list, u32 count, u32 k) {
  const auto each = [&](auto visit) {
    if (!list) return row.for_each(0, count, visit);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < count; i += THREADS) visit(list[i]);
  };
  list_best(select, each, count, k);
  __syncthreads();
}

// Up to FEW items, with padding behind them. Up to four neighbouring lanes share the counting for one.
template <class Emit> DEVICE void rank_by_counting(const Item* items, u32 count, u32 k, Emit emit) {
  const u32 lane_bits = THREADS >= 4 * FEW || 4 * count <= THREADS ? 2 : 2 * count <= THREADS, lanes = 1u << lane_bits;
  const u32 place = threadIdx.x >> lane_bits, part = threadIdx.x & (lanes - 1);
  if (warp_id() * 32 >= count * lanes) return;
  const Item item = items[place];
  const Pack<Item, 4>* packs = reinterpret_cast<const Pack<Item, 4>*>(items) + part;
  u32 ahead[2] = {}, done = 0;
#pragma unroll 1
  do {
#pragma unroll
    for (int half = 0; half < 2; half++, packs += lanes) {
      const Pack<Item, 4> others = *packs;
#pragma unroll
      for (int e = 0; e < 4; e++) ahead[half] = count_if_ahead(ahead[half], others.at[e], item);
    }
  } while ((done += 8 * lanes) < count);
  const u32 own = ahead[0] + ahead[1];
  u32 rank = own;
#pragma unroll
  for (u32 other = 1; other < 4; other++) {
    const u32 theirs = __shfl_xor_sync(ALL_LANES, own, other);
    if (other < lanes) rank += theirs;
  }
  if (part == 0 & place < count & rank < k) emit(rank, item);
}

// Lists the buckets that hold winners, in their order, with each item's bucket beside it. If any is crowded, it lists all
// the survivors and returns false.
template <int N, int MOST>
DEVICE bool list_in_buckets(Buckets<THREADS> buckets, const Row& row, const Item (&held)[MOST], u32 count, u32 k) {
  if constexpr (N < MOST)
    if (count > N * THREADS) return list_in_buckets<next_size(N)>(buckets, row, held, count, k);
  Item own[N];
  u32 places[N];
  memcpy(own, held, sizeof own);
  if (!buckets.count(own, row.n, row.worst_key(), k, places)) {
#pragma unroll
    for (int e = 0; e < N; e++) listed()[position(e)] = own[e];
    return false;
  }
#pragma unroll
  for (int e = 0; e < N; e++) {
    const u32 begin = buckets[places[e] % 65536].begin();
    places[e] = begin < k & !is_padding(own[e]) ? places[e] + begin * 65536 : ~0u;
  }
#pragma unroll
  for (int e = 0; e < N; e++)
    if (places[e] != ~0u) listed()[places[e] / 65536] = own[e], beside_list()[places[e] / 65536] = places[e];
  __syncthreads();
  return true;
}

// An unsorted result needs ranks only within its last bucket.
template <class Emit> DEVICE void rank_in_buckets(Buckets<THREADS> buckets, u32 k, bool sorted, Emit emit) {
  const Bucket last = buckets[beside_list()[k - 1]];
#pragma unroll 1
  for (u32 slot = threadIdx.x; slot < last.begin() + last.size(); slot += THREADS) {
    const Item item = listed()[slot];
    u32 rank = slot;
    if (sorted || slot >= last.begin()) {
      const Bucket bucket = buckets[beside_list()[slot]];
      u32 other = rank = bucket.begin();
#pragma unroll 1
      for (const u32 end = other + bucket.size(); other < end; other += 2) {
        const Item first = listed()[other], second = listed()[least(other + 1, end - 1)];
        rank += is_ahead(first, item) + (other + 1 < end & is_ahead(second, item));
      }
    }
    if (rank < k) emit(rank, item);
  }
}

// The way for listed survivors that crowd a bucket. Like all that is seldom run, it is a function of its own, which keeps
// the rest together. On an H100 with a cold cache, a step takes 0.6 us longer if it lies past the first 64 KB of a kernel.
template <class Emit>
__device__ __noinline__ void select_and_sort(Select<THREADS>& select, u32 count, u32 n, u32 k, bool sorted, Emit emit) {
  Item own[EACH] = {};
  __syncthreads();
  hold(own, listed(), count);
  // Select, unless ordering the few extra survivors too is quicker.
  if (!sorted || 2 * count > 3 * k) {
    select.take_held(each_held<THREADS>(own, count), count, k, listed());
    __syncthreads();
    if (!sorted || k == 1) {
#pragma unroll 1
      for (u32 place = threadIdx.x; place < k; place += THREADS) emit(place, listed()[place]);
      return;
    }
    hold(own, listed(), count = k);
  }
  shared_as<Sort>().sort(own, count, n, k, emit);
}

// Calls emit(rank, item) for the k best of `count` survivors. The block holds them, or has them listed if they are too many.
template <int MOST, class Emit>
DEVICE void finish(Select<THREADS>& select, const Row& row, const Item (&own)[MOST], u32 count, u32 k, bool sorted, Emit emit) {
  if (count <= FEW) {
    __shared__ __align__(16) Item few[FEW];
    if (threadIdx.x < FEW) few[threadIdx.x] = own[0];
    __syncthreads();
    return rank_by_counting(few, count, k, emit);
  }
  if ((MOST < EACH && count > MOST * THREADS) || !list_in_buckets<1>({select}, row, own, count, k))
    return select_and_sort(select, count, row.n, k, sorted, emit);
  rank_in_buckets({select}, k, sorted, emit);
}
