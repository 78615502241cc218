// A contiguous tensor is a matrix whose lines hold the axes after the dim. Its columns are scanned, and start afresh every
// n lines. A block takes a tile, in which each thread has a few lines of one column. A tile waits some ten microseconds
// for its loads and its carries. It waits in shared memory, which holds enough tiles to keep the device's memory busy.
#include "../common/device/copies.cuh"
#include "tree.cuh"

constexpr u32 SEATS = 4, RADIX_BITS = 3, RADIX = 1 << RADIX_BITS;

struct Tiling {
  i64 lines, n, width;
  u32 across, down;  // the threads of a tile
  u32 each, height;  // the lines of a thread and of a tile, whose last threads may have fewer
  u32 strips;        // the tiles beside each other
  u32 reciprocal;    // 2^16 / across, rounded up
};

KERNEL(THREADS) clear(u64* workspace, u64 words) { clear_words(workspace, words); }

// One thread's place. Each column has a tree of its own.
struct Place {
  Tiling tiling;
  u64* workspace;  // null if no run of n lines crosses from one tile into the next
  u32 tile, strip, row, column;
  i64 first_line, first_column;  // of the tile
  u32 tile_lines, own_lines;

  DEVICE Place(Tiling tiling, u64* workspace, u32 number) : tiling(tiling), workspace(workspace) {
    tile = number / tiling.strips, strip = number - tile * tiling.strips;
    row = threadIdx.x * tiling.reciprocal >> 16, column = threadIdx.x - row * tiling.across;
    first_line = i64(tile) * tiling.height, first_column = i64(strip) * tiling.across;
    tile_lines = least<i64>(tiling.height, tiling.lines - first_line);
    own_lines = first_column + column < tiling.width ? least(tile_lines - least(lines_above(), tile_lines), tiling.each) : 0;
  }

  DEVICE u32 lines_above() const { return row * tiling.each; }
  DEVICE i64 tile_offset() const { return first_line * tiling.width + first_column; }
  DEVICE u32 offset_in_tile() const { return lines_above() * tiling.across + column; }

  DEVICE volatile Node& node(u32 of_tile) const {
    return nodes_in(workspace)[(u64(of_tile) * tiling.strips + strip) * tiling.across + column];
  }

  // The sum of the leaf's earlier nodes at these levels, which the first rows of threads read in turns. It has one barrier.
  DEVICE Sum gather(Leaf<RADIX_BITS> leaf, u32 level, u32 end, Sum* scratch) const {
    constexpr int IN_FLIGHT = 4;
    const u32 rows = least(tiling.down, RADIX);
    Sum sum = 0;
    for (u32 first = level * RADIX + row; row < rows && first < end * RADIX && tile >> first / RADIX * RADIX_BITS; first += IN_FLIGHT * rows) {
      Sum parts[IN_FLIGHT] = {};
      for (bool is_complete = false; !is_complete;) {
        is_complete = true;
#pragma unroll
        for (int u = 0; u < IN_FLIGHT; u++) {
          const u32 at = first + u * rows;
          if (const int other = leaf.publisher(at / RADIX, at % RADIX); other >= 0 && at < end * RADIX) is_complete &= node(other).read(parts[u]);
        }
      }
#pragma unroll
      for (int u = 0; u < IN_FLIGHT; u++) sum += parts[u];
    }
    scratch[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
#pragma unroll
    for (u32 other = 0; other < RADIX; other++)
      if (other < rows) sum += scratch[other * tiling.across + column];
    return sum;
  }
};

// What a thread adds to its first run. Its `tail` is the sum of its last run, as far as that lies in its own lines.
// `tile_since` and `since` count the lines from the last fresh start to the tile and to the thread.
DEVICE Sum carry_for(const Place& place, Sum tail, bool has_a_start, u64 tile_since, u64 since) {
  __shared__ Sum tails[2][THREADS], gathered[2][THREADS];
  const Tiling& tiling = place.tiling;
  const u32 lines_in_reach = has_a_start ? 0 : least<u64>(since, place.lines_above());
  u32 side = 0;
  for (u32 step = 1; step < tiling.down && i64(step - 1) * tiling.each < tiling.n; step *= 2, side ^= 1) {
    tails[side][threadIdx.x] = tail;
    __syncthreads();
    if ((step - 1) * tiling.each < lines_in_reach) tail += tails[side][threadIdx.x - step * tiling.across];
  }
  tails[side][threadIdx.x] = tail;
  __syncthreads();
  const Sum carry = place.row && since ? tails[side][threadIdx.x - tiling.across] : Sum(-0.0);
  if (!place.workspace) return carry;

  const Leaf<RADIX_BITS> leaf{place.tile, u32(divide(place.first_line - tile_since, tiling.height))};
  const u32 level = tile_since && tile_since + tiling.height <= tiling.n ? leaf.level() : 0;
  Sum before = level ? place.gather(leaf, 0, level, gathered[0]) : 0;
  if (place.row == tiling.down - 1) place.node(place.tile).publish(before + tail);
  if (tile_since) before += place.gather(leaf, level, 32 / RADIX_BITS + 1, gathered[1]);
  return since > place.lines_above() ? carry + before : carry;
}

// Elements that lie equally far apart, one after the other.
template <class T, class Step> struct Cursor {
  T* at;
  Step step_bytes;

  DEVICE Cursor(T* first, Step step) : at(first), step_bytes(opaque(step * Step(sizeof(T)))) {}

  DEVICE T& next() {
    T* current = at;
    at = (T*)((const char*)at + step_bytes);
    return *current;
  }
};

// Calls use(term) for each of `count` terms in the tile. A batch is read before any is used, which may overwrite it.
template <class Use> DEVICE void for_each_term(Cursor<const Result, int> terms, u32 count, Use use) {
  constexpr u32 BATCH = 8;
#pragma unroll 1
  for (; count >= BATCH; count -= BATCH) {
    Bits batch[BATCH];
#pragma unroll
    for (Bits& term : batch) term = terms.next();
#pragma unroll
    for (Bits term : batch) use(widen(term));
  }
#pragma unroll 1
  for (; count; count--) use(widen(Bits(terms.next())));
}

// The thread's terms lie in the tile from `terms` on. Its totals may go to the same places.
template <class Step> DEVICE void scan(const Place& place, const Result* terms, Cursor<Result, Step> totals) {
  const Tiling& tiling = place.tiling;
  const u64 tile_since = place.workspace ? remainder_of(place.first_line, tiling.n) : 0;
  const u64 since = remainder_of(tile_since + place.lines_above(), tiling.n);
  const u32 each = tiling.each, period = least<u64>(tiling.n, each);
  u32 until = least<u64>(tiling.n - since, each);  // the lines up to the next fresh start
  const u32 last_start = until < each ? least(each - 1 - (each - 1 - until) % period, place.own_lines) : 0;

  Sum sum = 0;
  for_each_term({terms + last_start * tiling.across, int(tiling.across)}, place.own_lines - last_start, [&](Sum term) { sum += term; });
  Sum carry = carry_for(place, sum, until < each, tile_since, since);

  sum = Sum(-0.0);
  const auto add = [&](Sum term) { totals.next() = narrow(carry + (sum += term)); };
  if (!__any_sync(ALL_LANES, until < place.own_lines)) return for_each_term({terms, int(tiling.across)}, place.own_lines, add);
  for_each_term({terms, int(tiling.across)}, place.own_lines, [&](Sum term) {
    if (!until--) carry = sum = Sum(-0.0), until = period - 1;
    add(term);
  });
}

// Starts to copy `count` terms into the tile, each into the place that its total will fill.
DEVICE void fetch(Cursor<Result, int> to, Cursor<const Bits, i64> from, u32 count) {
  if constexpr (sizeof(Bits) >= 4) {
#pragma unroll 4
    for (; count; count--) start_copy<sizeof(Bits)>(&to.next(), &from.next());
  } else {
    constexpr int BATCH = 17;
#pragma unroll 1
    for (int left = count; left > 0; left -= BATCH) {
      Bits loaded[BATCH];
#pragma unroll
      for (int u = 0; u < BATCH; u++)
        if (u < left) loaded[u] = __ldg(&from.next());
#pragma unroll
      for (int u = 0; u < BATCH; u++)
        if (u < left) to.next() = loaded[u];
    }
  }
}

// A warp reads and writes neighbouring columns, and a thread touches only its own part of the tile.
KERNEL(THREADS, SEATS) scan_wide(const Bits* x, Result* out, Tiling tiling, u64* workspace) {
  if (workspace || sizeof(Bits) == 2) {  // the tile that this block would have without tickets, which some block will soon want
    const Place likely(tiling, workspace, blockIdx.x);
    const u32 columns = least<i64>(tiling.across, tiling.width - likely.first_column);
    for (u32 line = threadIdx.x; line < likely.tile_lines; line += THREADS)
      for (u32 at = 0; at < columns; at += 64 / sizeof(Bits)) warm(x + likely.tile_offset() + line * tiling.width + at);
  }
  const Place place(tiling, workspace, take_ticket(workspace));
  const i64 first = place.tile_offset() + place.lines_above() * tiling.width + place.column;
  Result* terms = &shared_as<Result>() + place.offset_in_tile();
  fetch({terms, int(tiling.across)}, {x + first, tiling.width}, place.own_lines);
  finish_copies();
  scan<i64>(place, terms, {out + first, tiling.width});
}

// The tile has whole lines, and so is one run of memory, which the block moves in vectors.
KERNEL(THREADS, SEATS) scan_narrow(const Bits* x, Result* out, Tiling tiling, u64* workspace) {
  constexpr u32 SPAN = 16 / sizeof(Result);
  const u32 most_count = tiling.height * tiling.across;
  if (workspace) warm_run(x, i64(blockIdx.x) * most_count, most_count, tiling.lines * tiling.width);
  const Place place(tiling, workspace, take_ticket(workspace));
  const bool has_vectors = sizeof(Bits) == sizeof(Result) && reinterpret_cast<u64>(x) % 16 == 0;
  x += place.tile_offset(), out += place.tile_offset();
  // The tile starts as far past a 16-byte boundary as its totals do. A thread may get one of the elements at its ends.
  const u32 skew = place.tile_offset() % SPAN, count = place.tile_lines * tiling.across;
  const u32 head = least(-skew % SPAN, count), body = (count - head) / SPAN * SPAN, end = threadIdx.x < head ? threadIdx.x : threadIdx.x + body;
  Result* tile = &shared_as<Result>() + skew;

  if (has_vectors) {
    for (u32 at = threadIdx.x * SPAN; at < body; at += THREADS * SPAN) start_copy<16>(tile + head + at, x + head + at);
    if (end < count) tile[end] = __ldg(x + end);
  } else if (threadIdx.x < count) {
    fetch({tile + threadIdx.x, THREADS}, {x + threadIdx.x, THREADS}, divide_up(count - threadIdx.x, THREADS));
  }
  finish_copies();
  __syncthreads();
  scan<int>(place, tile + place.offset_in_tile(), {tile + place.offset_in_tile(), int(tiling.across)});
  __syncthreads();
#pragma unroll 4
  for (u32 at = threadIdx.x * SPAN; at < body; at += THREADS * SPAN)
    *reinterpret_cast<Pack<Result, SPAN>*>(out + head + at) = *reinterpret_cast<Pack<Result, SPAN>*>(tile + head + at);
  if (end < count) out[end] = tile[end];
}
