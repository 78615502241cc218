// A few medium lists, in one launch: several blocks each read the whole of a list, and sort one range of its items.
// They all draw the same sample, so they agree on the ranges without a word between them.
#include "../device/select.cuh"
#include "sample_sort.cuh"

// `ranges` is at most a list's count.
KERNEL(THREADS, 1024 / THREADS) sort_ranges(Task task, Lists lists, u32 ranges) {
  __shared__ Select<THREADS> select;
  __shared__ u32 found, sums[32];
  const u32 number = blockIdx.x / ranges, range = blockIdx.x % ranges;
  const Row row = task.row(number);
  Sort& sort = shared_as<Sort>();
  if (threadIdx.x == 0) found = 0;
  await_previous_kernel();

  const u32 count = lists.count(number), samples = least<u32>(count, THREADS);
  Item sample[1];
  lists.load(sample, row, number, count, [&](int) { return threadIdx.x < samples ? sample_position(threadIdx.x, samples, count, number) : count; });
  if (!lists.items && row.step == 1)
    for (u32 i = threadIdx.x * (128 / sizeof(Bits)); i < count; i += THREADS * (128 / sizeof(Bits))) warm(row.x + i);
  Item low(0, 0), high(0, 0);
#pragma unroll 1
  for (u32 end = range; end < range + 2; end++) {
    low = high;
    if (end == ranges) high = padding();
    else if (end) high = select.bound(each_held<THREADS>(sample, samples), samples, end * samples / ranges, samples / ranges / 8);
    __syncthreads();
  }

  Item own[EACH];
  u32 ahead = 0;
#pragma unroll 1
  for (u32 first = 0; first < count; first += TILE) {
    lists.load(own, row, number, count, [&](int e) { return first + position(e); });
    u32 hits = 0;
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      if (own[e] < low) ahead++;
      else if (own[e] < high) hits |= 1u << e;
    }
    const Room room(hits, [&](u32 total) { return atomicAdd(&found, total); });
    u32 place = room.start + room.before;
#pragma unroll
    for (int e = 0; e < EACH; e++)
      if (hits >> e & 1 && place < TILE) sort.items[place++] = own[e];
  }
  const u32 first_rank = block_sums(ahead, sums).total, size = found;
  if (size == 0 || first_rank >= task.k) return;

  if (size > TILE) {
    const auto item_at = [=](u32 place) { return lists.items ? lists.items[u64(number) * lists.length + place] : row.item(place); };
    return sort_in_pieces(row, item_at, count, {low, high}, first_rank, least(first_rank + size, task.k));
  }
#pragma unroll
  for (int e = 0; e < EACH; e++) own[e] = position(e) < size ? sort.items[position(e)] : padding();
  sort.sort(own, size, row.n, task.k - first_rank, [&](u32 rank, Item item) { row.emit(first_rank + rank, item); });
}
