// Short rows: LANES lanes hold a row's keys in registers, and bisect for the k-th.
#include "../common/device/task.cuh"

constexpr int THREADS = 128;
constexpr int ROWS = THREADS / LANES;
static_assert(LANES >= 8 && (LANES == 32 || LANES * EACH < 1 << LANES), "a row's count must fit its share of a word");

// Over the row's lanes. The rows of a warp share one reduction, each in its own LANES bits.
DEVICE u32 row_sum(u32 count) {
  if constexpr (LANES == 32) return warp_sum(count);
  const u32 shift = lane_id() & -LANES;
  return warp_sum(count << shift) >> shift & ((1u << LANES % 32) - 1);
}

KERNEL(THREADS) select_in_warp(Task task, u32 sorted) {
  const u32 lane = threadIdx.x % LANES, k = task.k;
  const i64 number = i64(blockIdx.x) * ROWS + threadIdx.x / LANES;
  const Row row = task.row(least(number, task.rows.count - 1));  // the whole warp must take part
  Item* winners = &shared_as<Item>() + threadIdx.x / LANES * k;
  const auto holds = [&](int e) { return e * LANES + lane < task.n; };

  Key keys[EACH];
  if (row.step == 1) {
#pragma unroll
    for (int e = 0; e < EACH; e++) keys[e] = holds(e) ? __ldg(row.x + lane + e * LANES) : 0;
  } else {
#pragma unroll
    for (int e = 0; e < EACH; e++) keys[e] = holds(e) ? row.bits(e * LANES + lane) : 0;
  }
  Key best = LAST_KEY, worst = 0;
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    keys[e] = holds(e) ? to_key(keys[e]) ^ row.flip : LAST_KEY;
    best = least(best, keys[e]);
    if (holds(e)) worst = most(worst, keys[e]);
  }

  // The k-th key is no worse than the worst of k lanes' best. Bisect until exactly k keys pass, or on a tie.
  Key low = warp_min<LANES>(best), high = warp_max<LANES>(k > LANES ? worst : lane < k ? best : 0);
  while (__any_sync(ALL_LANES, low < high)) {
    const Key middle = low + (high - low) / 2;
    u32 count = 0;
#pragma unroll
    for (int e = 0; e < EACH; e++)
      if (keys[e] <= middle) count++;
    count = row_sum(count);
    if (low == high) continue;
    if (count >= k) high = middle;
    if (count <= k) low = middle + (count < k);
  }

  // List the keys ahead of the bound, then as many as are needed of those equal to it.
  u32 counts = 0;
#pragma unroll
  for (int e = 0; e < EACH; e++) counts += keys[e] < high ? 1 : keys[e] == high && holds(e) ? 1 << 16 : 0;
  const u32 through = warp_inclusive_sum(counts), first_lane = lane_id() & -LANES;
  const u32 earlier_rows = shuffle(through - counts, first_lane), before = through - counts - earlier_rows;
  u32 ahead = before % 65536, tied = (shuffle(through, first_lane + LANES - 1) - earlier_rows) % 65536 + before / 65536;
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    if (keys[e] < high) winners[ahead++] = Item(keys[e], e * LANES + lane);
    else if (keys[e] == high && holds(e) && tied < k) winners[tied++] = Item(keys[e], e * LANES + lane);
  }
  __syncwarp();

  // A winner's rank is the number of winners ahead of it.
  if (number >= task.rows.count) return;
  for (u32 place = lane; place < k; place += LANES) {
    const Item item = winners[place];
    u32 rank = sorted ? 0 : place;
    if (sorted) {
#pragma unroll 4
      for (u32 other = 0; other < k; other++) rank += winners[other] < item;
    }
    row.emit(rank, item);
  }
}
