// Short lists: part of a warp sorts each one in registers.
//
// Sorting 32-bit words costs a third of sorting items. So the network sorts the leading bits of each key, with the
// element's slot behind them. The keys themselves are compared only if two neighbours share their leading bits.
#include "../device/bitonic.cuh"
#include "../device/task.cuh"

constexpr int THREADS = 128;
constexpr int LANES = WIDTH / EACH;
constexpr int ROWS = THREADS / LANES;
// Python gives the reciprocal of k with this many bits after the point, which divides every number of a block's outputs exactly.
constexpr int RECIPROCAL_BITS = 20;
static_assert(THREADS * EACH * WIDTH <= 1 << RECIPROCAL_BITS);

DEVICE u32 lane_of_row() { return threadIdx.x % LANES; }
DEVICE u32 slot_of(int e) { return e * LANES + lane_of_row(); }

DEVICE bool keys_ascend(const Item (&own)[EACH]) {
  const Key previous = __shfl_up_sync(ALL_LANES, own[EACH - 1].key(), 1);
  bool ascend = lane_of_row() == 0 || previous <= own[0].key();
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
  if (lane_of_row() > 0) own[0] = most(own[0], previous);
  if (lane_of_row() < LANES - 1) own[EACH - 1] = least(own[EACH - 1], next);
}

// Makes the words, and returns whether they hold their keys whole. A slot from `count` on gets the last word.
// The keys' range is stretched over the word, so that close keys still differ in their leading bits.
DEVICE bool make_words(u32 (&words)[EACH], const Key (&keys)[EACH], u32 count) {
  Range<Key> range{0, LAST_KEY};
  if constexpr (KEY_BITS > 16) {
    range = {keys[0], keys[0]};
#pragma unroll
    for (int e = 1; e < EACH; e++) range = {least(range.low, keys[e]), most(range.high, keys[e])};
    range = {warp_min<LANES>(range.low), warp_max<LANES>(range.high)};
  }
  const int shift = leading_zeros((range.high - range.low) | 1);
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    const u32 leading = (keys[e] - range.low) << shift >> (WIDE ? 32 : 0);
    words[e] = slot_of(e) < count ? (leading & -WIDTH) | slot_of(e) : ~0u;
  }
  return shift >= log2_of(WIDTH) + (WIDE ? 32 : 0);
}

// Whether one of this lane's sorted words differs from the next only in its slot.
DEVICE bool shares_leading_bits(const u32 (&words)[EACH]) {
  const u32 next = __shfl_down_sync(ALL_LANES, words[0], 1);
  u32 closest = lane_of_row() < LANES - 1 ? (words[EACH - 1] ^ next) - 1 : ~0u;
#pragma unroll
  for (int e = 1; e < EACH; e++) closest = least(closest, (words[e - 1] ^ words[e]) - 1);
  return closest < WIDTH - 1;
}

// Puts the slots, which the words end in, in the order of their whole keys.
template <class KeyAt> DEVICE void order_by_keys(u32 (&words)[EACH], u32 count, KeyAt key_at) {
  Item own[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    const u32 slot = words[e] % WIDTH;
    own[e] = Item(key_at(slot) | (slot < count ? 0 : LAST_KEY), slot);
  }
  if (keys_ascend(own)) return;
  swap_neighbours(own);
  if (!keys_ascend(own)) bitonic_sort<WIDTH>(own);
#pragma unroll
  for (int e = 0; e < EACH; e++) words[e] = own[e].index();
}

// With DENSE_ROWS, it sorts the rows of x, and no lists.
KERNEL(THREADS) sort_in_registers(Task task, Lists lists, u32 reciprocal_of_k) {
  __shared__ Bits by_slot[ROWS][WIDTH + LANES];  // a row's elements, or a list's keys. The gap keeps rows in different banks.
  __shared__ Pack<u16, EACH> by_rank[THREADS];   // the ends of the sorted words
  __shared__ i64 outputs[ROWS];
  const u32 local = threadIdx.x / LANES, k = task.k;
  const i64 first_row = i64(blockIdx.x) * ROWS;
  const u32 rows = least<i64>(ROWS, task.rows.count - first_row);
  const i64 number = first_row + least(local, rows - 1);  // the whole warp must take part
  const Row row = task.row(number);
  const Item* items = DENSE_ROWS ? nullptr : lists.items;
  await_previous_kernel();

  // Load. Slots past the end repeat the last element, which leaves the keys' range as it is.
  const u32 count = DENSE_ROWS ? task.n : lists.count(number);
  const auto key_of = [&](Bits held) { return items ? Key(held) : to_key(held) ^ row.flip; };
  Bits held[EACH];
  if (items) {
#pragma unroll
    for (int e = 0; e < EACH; e++) held[e] = items[number * lists.length + least(slot_of(e), count - 1)].key();
  } else {
#pragma unroll
    for (int e = 0; e < EACH; e++) held[e] = row.bits(least(slot_of(e), count - 1));
  }
  if (!DENSE_ROWS && lane_of_row() == 0) outputs[local] = row.values - task.values;
  Key keys[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) by_slot[local][slot_of(e)] = held[e], keys[e] = key_of(held[e]);

  u32 words[EACH];
  const bool is_exact = make_words(words, keys, count);
  bitonic_sort<WIDTH>(words);
  if (KEY_BITS > 16 && __any_sync(ALL_LANES, shares_leading_bits(words) && !is_exact && lane_of_row() * EACH < k)) {
    __syncwarp();
    order_by_keys(words, count, [&](u32 slot) { return key_of(by_slot[local][slot]); });
  }
  Pack<u16, EACH> ends;
#pragma unroll
  for (int e = 0; e < EACH; e++) ends.at[e] = words[e];
  by_rank[threadIdx.x] = ends;
  __syncthreads();

  // Write, with neighbouring threads on neighbouring addresses: along the rows or across them.
  const bool across = !DENSE_ROWS && task.rows.inner > 1;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < (across ? ROWS : rows) * k; i += THREADS) {
    const u32 r = across ? i % ROWS : i * reciprocal_of_k >> RECIPROCAL_BITS, rank = across ? i / ROWS : i - r * k;
    if (across && r >= rows) continue;
    const u32 slot = reinterpret_cast<const u16*>(by_rank)[r * WIDTH + rank] % WIDTH;
    if (items) {
      task.row(first_row + r).emit(rank, items[(first_row + r) * lists.length + slot]);
    } else if (DENSE_ROWS) {
      *element(task.values + first_row * k, i, 1) = by_slot[r][slot];
      *element(task.indices + first_row * k, i, 1) = slot;
    } else {
      const i64 output = outputs[r] + rank * task.rows.inner;
      task.values[output] = by_slot[r][slot], task.indices[output] = slot;
    }
  }
}
