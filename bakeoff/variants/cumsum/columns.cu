// A contiguous tensor is a matrix whose lines hold the axes after the dim. Its columns are scanned, and start afresh every
// n lines. A block takes a tile, in which each thread has EACH lines of one column.
#include "tree.cuh"

constexpr u32 EACH = 64 / sizeof(Result), RADIX_BITS = 3, RADIX = 1 << RADIX_BITS;

struct Tiling {
  i64 lines, n, width;
  u32 across, down;  // the threads of a tile
  u32 strips;        // the tiles beside each other
  u32 starts;        // bit i * n is set
  u32 reciprocal;    // 2^16 / across, rounded up

  DEVICE u32 row_of(u32 thread) const { return thread * reciprocal >> 16; }
};

KERNEL(THREADS) clear(u64* workspace, u64 words) { clear_words(workspace, words); }

// One thread's place. Each column has a tree of its own.
struct Place {
  Tiling tiling;
  u64* workspace;  // null if no run of n lines crosses from one tile into the next
  u32 tile, strip, row, column;
  i64 first_line;  // of the tile

  DEVICE Place(Tiling tiling, u64* workspace, u32 number) : tiling(tiling), workspace(workspace) {
    tile = number / tiling.strips, strip = number - tile * tiling.strips;
    row = tiling.row_of(threadIdx.x), column = threadIdx.x - row * tiling.across;
    first_line = i64(tile) * tiling.down * EACH;
  }

  DEVICE volatile Node& node(u32 of_tile) const {
    return nodes_in(workspace)[(u64(of_tile) * tiling.strips + strip) * tiling.across + column];
  }

  // The sum of the leaf's earlier nodes at these levels. It has one barrier.
  DEVICE Sum gather(Leaf<RADIX_BITS> leaf, u32 level, u32 end, Sum* scratch) const {
    constexpr int IN_FLIGHT = 4;
    Sum sum = 0;
    for (; row < RADIX && level < end && tile >> RADIX_BITS * level; level += IN_FLIGHT) {
      Sum parts[IN_FLIGHT] = {};
      for (bool is_complete = false; !is_complete;) {
        is_complete = true;
#pragma unroll
        for (int u = 0; u < IN_FLIGHT; u++)
          if (const int other = leaf.publisher(level + u, row); other >= 0 && level + u < end) is_complete &= node(other).read(parts[u]);
      }
#pragma unroll
      for (int u = 0; u < IN_FLIGHT; u++) sum += parts[u];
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
  const u64 since = remainder_of(tile_since + own_line, tiling.n);
  const u32 until = since ? least<u64>(tiling.n - since, EACH) : 0, starts = until < EACH ? tiling.starts << until & ~0u >> (32 - EACH) : 0;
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

  if (place.workspace) {
    const Leaf<RADIX_BITS> leaf{place.tile, u32(divide(place.first_line - tile_since, height))};
    const u32 level = tile_since && tile_since + height <= tiling.n ? leaf.level() : 0;
    Sum before = level ? place.gather(leaf, 0, level, gathered[0]) : 0;
    if (place.row == tiling.down - 1) place.node(place.tile).publish(before + tail);
    if (tile_since) before += place.gather(leaf, level, 32 / RADIX_BITS + 1, gathered[1]);
    if (since > own_line) carry += before;
  }
#pragma unroll
  for (u32 e = 0; e < EACH; e++)
    if (e < until) sums[e] += carry;
}

// A warp reads neighbouring columns.
KERNEL(THREADS, 4) scan_wide(const Bits* x, Result* out, Tiling tiling, u64* workspace) {
  if (workspace) {  // the tile that this block would have without tickets, which some block will soon want
    const Place likely(tiling, workspace, blockIdx.x);
    const i64 column = i64(likely.strip) * tiling.across, line = likely.first_line + threadIdx.x;
    if (threadIdx.x < tiling.down * EACH && line < tiling.lines)
      for (u32 at = 0; at < tiling.across && column + at < tiling.width; at += 64 / sizeof(Bits)) warm(x + line * tiling.width + column + at);
  }
  const Place place(tiling, workspace, take_ticket(workspace));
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

// The tile has whole lines, and so is one run of memory. It goes through shared memory in both directions.
KERNEL(THREADS, sizeof(Bits) == 2 ? 3 : 4) scan_narrow(const Bits* x, Result* out, Tiling tiling, u64* workspace) {
  constexpr u32 VECTORS = EACH / VECTOR;
  // A line is left out after each thread's lines, so that the threads use different banks.
  __shared__ Result staged[THREADS * (EACH + 1)];
  const auto padded = [&](u32 at) { return at + tiling.row_of(at / EACH) * tiling.across; };
  const u32 most_count = tiling.down * EACH * tiling.across;
  if (workspace) warm_run(x, i64(blockIdx.x) * most_count, most_count, tiling.lines * tiling.width);
  const Place place(tiling, workspace, take_ticket(workspace));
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
  const u32 first = place.row * (EACH + 1) * tiling.across + place.column;
  Sum sums[EACH];
#pragma unroll
  for (u32 e = 0; e < EACH; e++) sums[e] = has_a_column ? widen(Bits(staged[first + e * tiling.across])) : 0;
  scan(place, sums);
#pragma unroll
  for (u32 e = 0; e < EACH; e++)
    if (has_a_column) staged[first + e * tiling.across] = narrow(sums[e]);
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
