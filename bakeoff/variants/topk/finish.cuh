// The last stage of a top-k: one block makes a row's winners out of survivors, which hold the k best and not many more.
#pragma once
#include "../common/device/block_sort.cuh"
#include "../common/device/task.cuh"
#include "../common/device/select.cuh"

using Sort = BlockSort<THREADS, EACH>;
constexpr u32 CAPACITY = Sort::CAPACITY;
// Up to this many items are ranked by counting, for each, those ahead of it.
constexpr u32 FEW = THREADS < 160 ? THREADS : 160;

DEVICE u32 position(int e) { return e * THREADS + threadIdx.x; }

// The block's list of items, which shares its memory with the sort.
DEVICE Item* listed() { return shared_as<Sort>().items; }

// Takes the first `count` listed items into registers, once the whole block has listed its own.
DEVICE void hold_listed(Item (&own)[EACH], u32 count) {
  __syncthreads();
#pragma unroll
  for (int e = 0; e < EACH; e++) own[e] = position(e) < count ? listed()[position(e)] : padding();
}

template <class Each> DEVICE void list_best(Select<THREADS>& select, Each each, u32 count, u32 k) {
  select.take(each, count, k, [](u32 place, Item item) { listed()[place] = item; });
}

// The exact way, for any input: lists the k best of `count` items in global memory, or of the row if `list` is null.
__device__ __noinline__ void select_slowly(Select<THREADS>& select, Row row, const Item* list, u32 count, u32 k) {
  const auto each = [&](auto visit) {
    if (!list) return row.for_each(0, count, visit);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < count; i += THREADS) visit(list[i]);
  };
  list_best(select, each, count, k);
}

// Eight lanes share the counting for one item.
DEVICE void rank_by_counting(const Row& row, const Item* items, u32 count, u32 k) {
#pragma unroll 1
  for (u32 first = warp_id() * 4; first < count; first += THREADS / 8) {
    const u32 place = first + lane_id() / 8;
    const Item item = items[least(place, count - 1)];
    u32 rank = 0;
#pragma unroll 4
    for (u32 other = lane_id() % 8; other < count; other += 8) rank += items[other] < item;
#pragma unroll
    for (int step = 1; step < 8; step *= 2) rank += __shfl_xor_sync(ALL_LANES, rank, step);
    if (lane_id() % 8 == 0 && place < count && rank < k) row.emit(rank, item);
  }
}

// Writes the k best of the survivors. Item e of a thread is one if position(e) < count.
DEVICE void finish(Select<THREADS>& select, const Row& row, Item (&own)[EACH], u32 count, u32 k, bool sorted) {
  __shared__ Item few[FEW];
  const auto emit = [&](u32 rank, Item item) { row.emit(rank, item); };
  // Select, unless ordering the few extra survivors too is quicker.
  if (count > FEW && (!sorted || k <= FEW || 2 * count > 3 * k)) {
    select.take_held(each_held<THREADS>(own, count), count, k, listed());
    if (!sorted || k == 1) {
      __syncthreads();
#pragma unroll 1
      for (u32 place = threadIdx.x; place < k; place += THREADS) emit(place, listed()[place]);
      return;
    }
    hold_listed(own, count = k);
  }
  if (count > FEW) return shared_as<Sort>().sort(own, count, row.n, k, emit);
  if (threadIdx.x < count) few[threadIdx.x] = own[0];
  __syncthreads();
  rank_by_counting(row, few, count, k);
}
