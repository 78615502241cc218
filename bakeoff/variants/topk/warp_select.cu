// Short rows: LANES lanes hold a row's keys in registers, and bisect for a bound that k of them meet, or a few more.
#include "../common/device/bitonic.cuh"
#include "../common/device/task.cuh"

constexpr int THREADS = 128;
constexpr int ROWS = THREADS / LANES;

// Over the row's lanes. If a count fits in LANES bits, the rows of a warp share one reduction.
DEVICE u32 row_sum(u32 count) {
  if constexpr (LANES == 32) return warp_sum(count);
  if constexpr (LANES * EACH < 1ull << LANES) {
    const u32 shift = lane_id() & -LANES;
    return warp_sum(count << shift) >> shift & ((1u << LANES % 32) - 1);
  }
#pragma unroll
  for (int step = 1; step < LANES; step *= 2) count += shuffle_xor(count, step);
  return count;
}

DEVICE u32 index_of(u32 e) { return e * LANES + threadIdx.x % LANES; }

// Bit e says whether key e meets the bound.
DEVICE u32 meeting(const Key (&keys)[EACH], Key bound) {
  u32 hits = 0;
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (keys[e] <= bound) hits |= 1u << e;
  return hits;
}

// The k-th key lies in this range: it is no worse than the k-th of the lanes' best keys.
DEVICE Range<Key> first_range(const Key (&keys)[EACH], u32 n, u32 k) {
  Key best[1] = {keys[0]};
#pragma unroll
  for (int e = 1; e < EACH; e++) best[0] = least(best[0], keys[e]);
  if (k <= LANES) {
    bitonic_sort<LANES>(best);
    const u32 first_lane = lane_id() & -LANES;
    return {__shfl_sync(ALL_LANES, best[0], first_lane), __shfl_sync(ALL_LANES, best[0], first_lane + k - 1)};
  }
  Key worst = 0;
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (index_of(e) < n) worst = most(worst, keys[e]);
  return {warp_min<LANES>(best[0]), warp_max<LANES>(worst)};
}

// Up to `room` survivors are listed, and the winners are found among them by ranking. With no ranking, `room` is k.
KERNEL(THREADS) select_in_warp(Task task, u32 room, u32 ranking) {
  const u32 lane = threadIdx.x % LANES, n = task.n, k = task.k;
  const i64 number = i64(blockIdx.x) * ROWS + threadIdx.x / LANES;
  const Row row = task.row(least(number, task.rows.count - 1));  // the whole warp must take part
  Item* survivors = &shared_as<Item>() + threadIdx.x / LANES * room;

  const Bits worst_value = from_key(row.worst_key() ^ row.flip);
  const Bits* own = element(row.x, lane, row.step);
  Key keys[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) keys[e] = e * LANES < int(n - lane) ? __ldg(element(own, e * LANES, row.step)) : worst_value;
#pragma unroll
  for (int e = 0; e < EACH; e++) keys[e] = to_key(keys[e]) ^ row.flip;
  const u32 held = __funnelshift_lc(~0u, 0, (n + LANES - 1 - lane) / LANES);

  // Bisect until the survivors fit, or until all that are in doubt are equal. The keys below the range win for certain.
  Range<Key> range = first_range(keys, n, k);
  u32 certain = 0, surviving = meeting(keys, range.high) & held, count = row_sum(__popc(surviving));
  while (__any_sync(ALL_LANES, count > room && range.low < range.high)) {
    const Key middle = range.low + (range.high - range.low) / 2;
    const u32 passing = meeting(keys, middle) & held, passed = row_sum(__popc(passing));
    if (count <= room || range.low == range.high) continue;
    if (passed >= k) range.high = middle, surviving = passing, count = passed;
    else range.low = middle + 1, certain = passing;
  }

  // List the indices of the certain ones, and then as many of the others as fit.
  const u32 counts = __popc(certain) | __popc(surviving & ~certain) << 16;
  const u32 through = warp_inclusive_sum(counts), first_lane = lane_id() & -LANES;
  const u32 earlier_rows = shuffle(through - counts, first_lane), before = through - counts - earlier_rows;
  u32 next_certain = before % 65536;
  u32 next_other = (shuffle(through, first_lane + LANES - 1) - earlier_rows) % 65536 + before / 65536;
  for (; certain; surviving ^= certain & -certain, certain &= certain - 1) survivors[next_certain++] = Item(0, index_of(__ffs(certain) - 1));
  for (; surviving && next_other < room; surviving &= surviving - 1) survivors[next_other++] = Item(0, index_of(__ffs(surviving) - 1));
  __syncwarp();

  // The keys are read again, from the cache, since registers cannot be indexed.
  count = number < task.rows.count ? least(count, room) : 0;
#pragma unroll 1
  for (u32 place = lane; place < count; place += LANES) survivors[place] = row.item(survivors[place].index());
  __syncwarp();

  // A survivor's rank is the number of survivors ahead of it.
#pragma unroll 1
  for (u32 place = lane; place < count; place += LANES) {
    const Item item = survivors[place];
    u32 rank = ranking ? 0 : place;
    if (ranking) {
#pragma unroll 4
      for (u32 other = 0; other < count; other++) rank += survivors[other] < item;
    }
    if (rank < k) row.emit(rank, item);
  }
}
