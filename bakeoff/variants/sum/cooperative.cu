// Several blocks share a tile of outputs. Each writes its partial sums to a staging buffer, and the last to
// finish adds them in a fixed order, so the result has the same bits on every call.
//
// The input is groups of n lines, each line `width` neighbouring outputs wide. A thread always loads aligned
// vectors, a whole number of vectors apart. Each of its accumulators therefore keeps to one column, whatever
// the width or the alignment, and which column that is gets worked out once, at the end.
#include "accumulate.cuh"

constexpr int MOST_THREADS = 512;

struct Plan {
  Sum* staging;  // [group][tile][split][tile_width]
  u32* tickets;  // [group][tile], zero before and after
  i64 n, width;
  i64 passes;  // that one block makes
  u32 tile_width, tiles, splits;
  u32 across, down;  // a pass covers `down` lines, with `across` threads on each
  u32 flat;          // the lines follow each other with no gap, and a pass runs straight through them
};

// Adds term(i) for i = first, first + step, ... below `end`, with eight terms in flight.
template <class Term> DEVICE Sum add_terms(u32 first, u32 step, u32 end, Term term) {
  Sum sum = 0;
#pragma unroll 1
  for (; first < end; first += 8 * step) {
    Sum terms[8];
#pragma unroll
    for (int u = 0; u < 8; u++) terms[u] = first + u * step < end ? term(first + u * step) : 0;
    sum += ((terms[0] + terms[1]) + (terms[2] + terms[3])) + ((terms[4] + terms[5]) + (terms[6] + terms[7]));
  }
  return sum;
}

// The block's threads, dealt out to the columns of a tile. There are no more columns than threads.
struct Team {
  u32 columns, column, part, parts;

  DEVICE Team(u32 columns)
      : columns(columns), column(threadIdx.x % columns), part(threadIdx.x / columns), parts(blockDim.x / columns) {}

  // The sum of term(i) over i < count, taken in a fixed order, in part 0. `scratch` holds three sums a thread.
  template <class Term> DEVICE Sum add(u32 count, Sum* scratch, Term term) const {
    u32 busy = least(parts, divide_up(count, 8));
    Sum sum = part < busy ? add_terms(part, busy, count, term) : 0;
    for (; busy > 1; busy = divide_up(busy, 16), scratch += blockDim.x) {
      const u32 fewer = divide_up(busy, 16);
      if (part < busy) scratch[threadIdx.x] = sum;
      __syncthreads();
      if (part < fewer) sum = add_terms(part, fewer, busy, [&](u32 i) { return scratch[i * columns + column]; });
    }
    return sum;
  }
};

template <int N> DEVICE void sum_tile(const Bits* x, Result* out, const Rows& rows, const Plan& plan) {
  __shared__ Pack<Sum, N> partial[MOST_THREADS];
  __shared__ Sum scratch[3 * MOST_THREADS];
  const u32 tile = blockIdx.x % plan.tiles, split = blockIdx.x / plan.tiles % plan.splits;
  const u32 group = blockIdx.x / plan.tiles / plan.splits;
  const i64 first_column = i64(tile) * plan.tile_width, output = group * plan.width + first_column;
  const u32 columns = least<i64>(plan.tile_width, plan.width - first_column);
  const Bits* corner = x + rows.offset(group * plan.width) + first_column;
  Sum* staged = plan.staging + (u64(group) * plan.tiles + tile) * plan.splits * plan.tile_width;
  u32* ticket = plan.tickets + group * plan.tiles + tile;
  if (threadIdx.x == 0 && plan.splits > 1) warm(ticket), warm(staged + split * plan.tile_width), warm(out + output);
  // How far a line starts past a vector boundary.
  const auto lead = [&](u32 line) { return (u32(reinterpret_cast<u64>(corner) / sizeof(Bits)) + line * u32(rows.step)) % N; };

  // Read. Positions count from the corner; a pack that sticks out of [0, end) is read element by element.
  const u32 line = threadIdx.x / plan.across, slot = threadIdx.x % plan.across * N;
  const i64 stride = plan.flat ? plan.across * N : plan.down * rows.step;
  const i64 end = (plan.n - 1) * rows.step + columns;
  Pack<Sum, N> sums{};
  if (line < plan.down && (plan.flat || slot < columns + lead(line))) {
    i64 at = line * rows.step + slot - lead(line) + split * plan.passes * stride;
    i64 passes = plan.passes;
    if (!plan.flat) passes = least(passes, i64(divide(plan.n + plan.down - 1 - line, plan.down)) - split * passes);
    if constexpr (N == 1) {
      at += rows.offset(output + slot) - slot - (corner - x);  // single elements may lie anywhere
    } else {
      const auto add_ragged = [&](i64 from) {
#pragma unroll
        for (int e = 0; e < N; e++)
          if (from + e >= 0 && from + e < end) sums.at[e] += widen(__ldg(corner + from + e));
      };
      for (; passes > 0 && at < 0; passes--, at += stride) add_ragged(at);
      if (passes > 0 && at + (passes - 1) * stride + N > end) {
        passes = at + N > end ? 0 : divide(end - N - at, stride) + 1;
        add_ragged(at + passes * stride);
      }
    }
    accumulate(sums.at, corner + at, stride, passes);
  }
  const Team team(columns);
  const u32 line_cells = plan.across * N, terms = plan.flat ? line_cells / columns : plan.down;
  partial[threadIdx.x] = sums;
  __syncthreads();

  // Add up the block's accumulators, column by column.
  const Sum* cells = partial[0].at;
  Sum sum = team.add(terms, scratch, [&](u32 i) {
    if (!plan.flat) return cells[i * line_cells + lead(i) + team.column];
    const u32 at = i * columns + lead(0) + team.column;
    return cells[at < line_cells ? at : at - line_cells];
  });

  // The last block adds up the staged sums.
  if (plan.splits > 1) {
    if (team.part == 0) staged[split * plan.tile_width + team.column] = sum;
    if (!arrives_last(ticket, plan.splits)) return;
    sum = team.add(plan.splits, scratch, [&](u32 i) { return __ldcg(staged + i * plan.tile_width + team.column); });
  }
  if (team.part == 0) out[output + team.column] = narrow(sum);
}

KERNEL(MOST_THREADS, 2) sum_vector_tiles(const Bits* x, Result* out, Rows rows, Plan plan) {
  sum_tile<VECTOR>(x, out, rows, plan);
}

KERNEL(MOST_THREADS, 2) sum_scalar_tiles(const Bits* x, Result* out, Rows rows, Plan plan) {
  sum_tile<1>(x, out, rows, plan);
}
