// Long rows of 16-bit keys: a stable counting sort by the low byte, and then one by the high byte.
// A segment is one tile. The blocks that run together then write next to each other, and fill each other's cache lines.
#include "counting.cuh"

constexpr u32 DIGITS = 256;
static_assert(KEY_BITS == 16 && THREADS >= DIGITS);

struct Plan {
  Segments segments;
  // [row][n], in the order of the low bytes
  Bits* values;
  u32* indices;
};

template <bool HIGH> struct Pass {
  Segment segment;
  Row row;
  Bits* values;
  u32* indices;

  DEVICE Pass(const Task& task, const Plan& plan)
      : segment(plan.segments, task.n), row(task.row(segment.number)), values(plan.values + u64(segment.number) * task.n),
        indices(plan.indices + u64(segment.number) * task.n) {}

  DEVICE Bits bits(u32 i) const { return HIGH ? *element(values, i, 1) : row.bits(i); }
  DEVICE u32 digit(Bits bits) const { return row.item(bits, 0).key() >> 8 * HIGH & 255; }

  DEVICE void count(const Segments& segments) const {
    __shared__ u32 counts[DIGITS];
    if (threadIdx.x < DIGITS) counts[threadIdx.x] = 0;
    join_chain();
    __syncthreads();
    Bits own[EACH];
#pragma unroll
    for (int e = 0; e < EACH; e++) own[e] = bits(least(segment.begin + position(e), segment.end - 1));
#pragma unroll
    for (int e = 0; e < EACH; e++)
      if (segment.begin + position(e) < segment.end) atomicAdd(&counts[digit(own[e])], 1);
    __syncthreads();
    segments.store(counts);
  }

  DEVICE void scatter(const Segments& segments) const {
    __shared__ u32 in_tile[HIGH ? TILE : 1];  // indices
    join_chain();
    const auto label_at = [&](u32 i, u32 position) {
      if constexpr (HIGH) in_tile[position] = *element(indices, i, 1);
      return bits(i);
    };
    scatter_stably<DIGITS>(segment, Cursors(segments, segment.number), label_at, [&](Bits bits) { return digit(bits); },
                        [&](u32 rank, Bits bits, u32 i, u32 position) {
      if constexpr (HIGH) *element(row.values, rank, row.output_step) = bits, *element(row.indices, rank, row.output_step) = in_tile[position];
      else *element(values, rank, 1) = bits, *element(indices, rank, 1) = i;
    });
  }
};

KERNEL(THREADS, 1024 / THREADS) count_low(Task task, Plan plan) { Pass<false>(task, plan).count(plan.segments); }
KERNEL(THREADS, 1024 / THREADS) count_high(Task task, Plan plan) { Pass<true>(task, plan).count(plan.segments); }
KERNEL(THREADS) sum_segments(Segments segments) { segments.sum(); }
KERNEL(THREADS, 1024 / THREADS) scatter_low(Task task, Plan plan) { Pass<false>(task, plan).scatter(plan.segments); }
KERNEL(THREADS, 1024 / THREADS) scatter_high(Task task, Plan plan) { Pass<true>(task, plan).scatter(plan.segments); }
