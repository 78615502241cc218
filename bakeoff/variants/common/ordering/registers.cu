// Short lists: part of a warp sorts each one in registers.
//
// Sorting 32-bit words costs a third of sorting items. So the network sorts the leading bits of each key,
// with the item's slot behind them, and sorts the items themselves only if that left some out of order.
#include "../device/bitonic.cuh"
#include "../device/task.cuh"

constexpr int THREADS = 128;
constexpr int EACH = WIDTH < 8 ? WIDTH : WIDTH <= 256 ? 8 : WIDTH / 32;
constexpr int LANES = WIDTH / EACH;
constexpr int ROWS = THREADS / LANES;

DEVICE u32 place(u32 row, u32 slot) { return swizzled(row * WIDTH + slot); }

DEVICE bool keys_ascend(const Item (&own)[EACH]) {
  const Key previous = __shfl_up_sync(ALL_LANES, own[EACH - 1].key(), 1);
  bool ascend = threadIdx.x % LANES == 0 || previous <= own[0].key();
#pragma unroll
  for (int e = 1; e < EACH; e++) ascend &= own[e - 1].key() <= own[e].key();
  return __all_sync(ALL_LANES, ascend);
}

// Odd-even transposition, once over. Keys that share their leading bits nearly always come in pairs.
DEVICE void swap_neighbours(Item (&own)[EACH]) {
#pragma unroll
  for (int e = 0; e + 1 < EACH; e += 2) put_in_order(own[e], own[e + 1]);
#pragma unroll
  for (int e = 1; e + 1 < EACH; e += 2) put_in_order(own[e], own[e + 1]);
  const Item previous = shuffle(own[EACH - 1], lane_id() - 1), next = shuffle(own[0], lane_id() + 1);
  if (threadIdx.x % LANES > 0) own[0] = most(own[0], previous);
  if (threadIdx.x % LANES < LANES - 1) own[EACH - 1] = least(own[EACH - 1], next);
}

KERNEL(THREADS) sort_in_registers(Task task, Lists lists) {
  __shared__ Item items[THREADS * EACH];
  __shared__ i64 outputs[ROWS];
  const u32 lane = threadIdx.x % LANES, local = threadIdx.x / LANES;
  const i64 first_row = i64(blockIdx.x) * ROWS, number = least(first_row + local, task.rows.count - 1);
  const Row row = task.row(number);
  await_previous_kernel();

  // Load. Lanes past the last row repeat it, since the whole warp must take part.
  Item own[EACH];
  const u32 count = lists.count(number);
  const auto slot = [&](int e) { return e * LANES + lane; };
  lists.load(own, row, number, count, slot);
  if (lane == 0) outputs[local] = row.values - task.values;

  // Stretch the keys' range over the word, so that close keys still differ in their leading bits.
  Range<Key> keys{0, LAST_KEY};
  if constexpr (KEY_BITS > 16) {
    keys = {LAST_KEY, 0};
#pragma unroll
    for (int e = 0; e < EACH; e++)
      if (slot(e) < count) keys = {least(keys.low, own[e].key()), most(keys.high, own[e].key())};
    keys = {warp_min<LANES>(keys.low), warp_max<LANES>(keys.high)};
  }
  const int shift = leading_zeros((keys.high - keys.low) | 1);
  u32 words[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    const u32 leading = slot(e) < count ? (own[e].key() - keys.low) << shift >> (WIDE ? 32 : 0) : ~0u;
    words[e] = (leading & -WIDTH) | slot(e);
    items[place(local, slot(e))] = own[e];
  }

  // Sort the words, fetch their items, and sort those if need be.
  bitonic_sort<WIDTH>(words);
  __syncwarp();
#pragma unroll
  for (int e = 0; e < EACH; e++) own[e] = items[place(local, words[e] % WIDTH)];
  if (KEY_BITS > 16 && !keys_ascend(own)) {
    swap_neighbours(own);
    if (!keys_ascend(own)) bitonic_sort<WIDTH>(own);
  }
  __syncwarp();
#pragma unroll
  for (int e = 0; e < EACH; e++) items[place(local, lane * EACH + e)] = own[e];
  __syncthreads();

  // Write, with neighbouring threads on neighbouring addresses: along the rows or across them.
  const bool across = task.rows.inner > 1;
  const u32 rank_bits = 32 - __clz(task.k - 1), rows = least<i64>(ROWS, task.rows.count - first_row);
  for (u32 i = threadIdx.x; i < ROWS << rank_bits; i += THREADS) {
    const u32 r = across ? i % ROWS : i >> rank_bits, rank = across ? i / ROWS : i - (r << rank_bits);
    if (r >= rows || rank >= task.k) continue;
    const Item item = items[place(r, rank)];
    const Key key = item.key() ^ row.flip;
    const i64 output = outputs[r] + rank * task.rows.inner;
    task.values[output] = is_ambiguous(key) ? task.row(first_row + r).bits(item.index()) : from_key(key);
    task.indices[output] = item.index();
  }
}
