// A contiguous tensor is a matrix whose lines hold the axes after the dim. Its columns are scanned, and start afresh every
// n lines. A block takes a tile, in which each thread has EACH lines of one column.
//
// Decoupled look-back adds whichever sums happen to be ready, so its bits vary. Here the tiles of a strip are the leaves of
// a Fenwick tree of radix 8. Each publishes one node, and adds the same nodes in the same order on every call.
#include "../common/device/numbers.cuh"
#include "../common/device/vectors.cuh"

constexpr u32 THREADS = 256, EACH = 64 / sizeof(Result), RADIX_BITS = 3, RADIX = 1 << RADIX_BITS;
constexpr int HALVES = sizeof(Sum) / 4;

struct Tiling {
  i64 lines, n, width;
  u32 across, down;  // the threads of a tile
  u32 strips;        // the tiles beside each other
};

// Each word has a flag beside its half of the sum, so no fence is needed.
DEVICE void publish(volatile u64* node, Sum sum) {
  u32 halves[HALVES];
  memcpy(halves, &sum, sizeof sum);
#pragma unroll
  for (int h = 0; h < HALVES; h++) node[h] = u64(1) << 32 | halves[h];
}

DEVICE Sum await(const volatile u64* node) {
  u32 halves[HALVES];
#pragma unroll
  for (int h = 0; h < HALVES; h++) {
    u64 word;
    while (!(word = node[h])) {}
    halves[h] = word;
  }
  Sum sum;
  memcpy(&sum, halves, sizeof sum);
  return sum;
}

DEVICE u64 remainder_of(u64 a, u64 b) { return a - divide(a, b) * b; }

// One thread's place. Tiles are numbered as their blocks start, so a block waits only for blocks that are running.
struct Place {
  Tiling tiling;
  volatile u64* nodes;  // null if no run of n lines crosses from one tile into the next
  u32 tile, strip, row, column;
  i64 first_line;  // of the tile

  DEVICE Place(Tiling tiling, u64* workspace) : tiling(tiling), nodes(workspace ? workspace + 1 : nullptr) {
    __shared__ u32 ticket;
    if (workspace) {
      if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<u32*>(workspace), 1);
      __syncthreads();
    }
    const u32 number = workspace ? ticket : blockIdx.x;
    tile = number / tiling.strips, strip = number - tile * tiling.strips;
    row = threadIdx.x / tiling.across, column = threadIdx.x - row * tiling.across;
    first_line = i64(tile) * tiling.down * EACH;
  }

  DEVICE volatile u64* node(u32 of_tile) const {
    return nodes + ((u64(of_tile) * tiling.strips + strip) * tiling.across + column) * HALVES;
  }

  // The sum of the nodes at these levels that lie before this tile, from the tile `start` on. A node holds the sum since
  // the last fresh start under it. It has one barrier.
  DEVICE Sum gather(u32 level, u32 end, u32 start, Sum* scratch) const {
    Sum sum = 0;
    for (; row < RADIX && level < end && tile >> RADIX_BITS * level; level++) {
      const u32 shift = RADIX_BITS * level, own = tile >> shift, other = own / RADIX * RADIX + row;
      const u32 last_tile = (u64(other + 1) << shift) - 1;
      if (other < own && last_tile >= start) sum += await(node(last_tile));
    }
    if (row < RADIX) scratch[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
#pragma unroll
    for (u32 other = 0; other < RADIX; other++) sum += scratch[other * tiling.across + column];
    return sum;
  }
};

// Turns each thread's terms into totals.
DEVICE void scan(const Place& place, Sum (&sums)[EACH]) {
  __shared__ Sum tails[2][THREADS], gathered[2][THREADS];
  const Tiling& tiling = place.tiling;
  const u32 height = tiling.down * EACH, own_line = place.row * EACH;
  const u64 tile_since = remainder_of(place.first_line, tiling.n);  // the lines since the last fresh start
  const u64 since = remainder_of(tile_since + own_line, tiling.n), until = since ? tiling.n - since : 0;
  u32 starts = 0;
  for (u64 e = until; e < EACH; e += tiling.n) starts |= 1u << e;
#pragma unroll
  for (u32 e = 1; e < EACH; e++)
    if (!(starts >> e & 1)) sums[e] += sums[e - 1];

  // A thread's tail is the sum of its last run, as far as that lies in the tile.
  const u32 rows_above = starts ? 0 : least<u64>((since + EACH - 1) / EACH, place.row);
  Sum tail = sums[EACH - 1];
  u32 side = 0;
  for (u32 step = 1; step < tiling.down && i64(step - 1) * EACH < tiling.n; step *= 2, side ^= 1) {
    tails[side][threadIdx.x] = tail;
    __syncthreads();
    if (step <= rows_above) tail += tails[side][threadIdx.x - step * tiling.across];
  }
  tails[side][threadIdx.x] = tail;
  __syncthreads();
  Sum carry = place.row ? tails[side][threadIdx.x - tiling.across] : 0;

  if (place.nodes) {
    // The node's level is the number of 7s that the tile's number ends in. It must not wait for higher levels.
    const u32 level = (__ffs(~place.tile) - 1) / RADIX_BITS, start = divide(place.first_line - tile_since, height);
    const bool goes_through = tile_since && tile_since + height <= tiling.n;
    Sum before = level && tile_since ? place.gather(0, level, start, gathered[0]) : 0;
    if (place.row == tiling.down - 1) publish(place.node(place.tile), goes_through ? before + tail : tail);
    if (tile_since) before += place.gather(level, 32 / RADIX_BITS + 1, start, gathered[1]);
    if (since > own_line) carry += before;
  }
#pragma unroll
  for (u32 e = 0; e < EACH; e++)
    if (e < until) sums[e] += carry;
}

// A warp reads neighbouring columns.
KERNEL(THREADS) scan_wide(const Bits* x, Result* out, Tiling tiling, u64* workspace) {
  const Place place(tiling, workspace);
  const i64 column = i64(place.strip) * tiling.across + place.column, line = place.first_line + place.row * EACH;
  const bool has_a_column = place.row < tiling.down && column < tiling.width;
  const i64 lines = has_a_column ? tiling.lines - line : 0, first = line * tiling.width + column;
  Bits loaded[EACH];
  Sum sums[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) loaded[e] = e < lines ? __ldg(x + first + e * tiling.width) : 0;
#pragma unroll
  for (int e = 0; e < EACH; e++) sums[e] = widen(loaded[e]);
  scan(place, sums);
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (e < lines) out[first + e * tiling.width] = narrow(sums[e]);
}

// A word is left out after every 128 bytes, so that threads EACH apart use different banks.
DEVICE constexpr u32 padded(u32 at) { return at + at / (128 / sizeof(Result)) * most<u32>(4 / sizeof(Result), 1); }

// The tile has whole lines, and so is one run of memory. It goes through shared memory in both directions.
KERNEL(THREADS) scan_narrow(const Bits* x, Result* out, Tiling tiling, u64* workspace) {
  constexpr u32 VECTORS = EACH / VECTOR;
  __shared__ Result staged[padded(THREADS * EACH)];
  const Place place(tiling, workspace);
  const u32 count = least<i64>(tiling.down * EACH, tiling.lines - place.first_line) * tiling.across;
  x += place.first_line * tiling.width, out += place.first_line * tiling.width;

  Vector loaded[VECTORS];
#pragma unroll
  for (u32 v = 0; v < VECTORS; v++) {
    const u32 at = (v * THREADS + threadIdx.x) * VECTOR;
    if (at + VECTOR <= count && reinterpret_cast<u64>(x) % sizeof(Vector) == 0) {
      loaded[v] = load_vector(x + at);
    } else {
#pragma unroll
      for (u32 e = 0; e < VECTOR; e++) loaded[v].at[e] = at + e < count ? __ldg(x + at + e) : 0;
    }
  }
#pragma unroll
  for (u32 e = 0; e < EACH; e++) staged[padded((e / VECTOR * THREADS + threadIdx.x) * VECTOR) + e % VECTOR] = loaded[e / VECTOR].at[e % VECTOR];
  __syncthreads();

  const bool has_a_column = place.row < tiling.down;
  const u32 first = place.row * EACH * tiling.across + place.column;
  Sum sums[EACH];
#pragma unroll
  for (u32 e = 0; e < EACH; e++) sums[e] = has_a_column ? widen(Bits(staged[padded(first + e * tiling.across)])) : 0;
  scan(place, sums);
#pragma unroll
  for (u32 e = 0; e < EACH; e++)
    if (has_a_column) staged[padded(first + e * tiling.across)] = narrow(sums[e]);
  __syncthreads();

  constexpr u32 STORED = 16 / sizeof(Result);
#pragma unroll
  for (u32 v = 0; v < EACH / STORED; v++) {
    const u32 at = (v * THREADS + threadIdx.x) * STORED;
    Pack<Result, STORED> results;
#pragma unroll
    for (u32 e = 0; e < STORED; e++) results.at[e] = staged[padded(at) + e];
    if (at + STORED <= count) {
      *reinterpret_cast<Pack<Result, STORED>*>(out + at) = results;
    } else {
#pragma unroll
      for (u32 e = 0; e < STORED; e++)
        if (at + e < count) out[at + e] = results.at[e];
    }
  }
}
