// Sums along rows whose elements are neighbours in memory. Each kernel is short, since a cold one waits for its own code.
#include "accumulate.cuh"

constexpr u32 THREADS = 256, TILE_VECTORS = 4 * THREADS;

// An aligned, contiguous matrix with N columns. A thread makes a vector of outputs from N vectors.
template <int N> DEVICE void sum_few_columns(const Bits* x, Result* out, i64 rows) {
  const i64 first = (i64(blockIdx.x) * THREADS + threadIdx.x) * VECTOR;
  x += first * N, out += first;
  if (first + VECTOR <= rows) {
    Vector loaded[N];
#pragma unroll
    for (int v = 0; v < N; v++) loaded[v] = load_vector(x + v * VECTOR);
    Pack<Result, VECTOR> results;
#pragma unroll
    for (int row = 0; row < VECTOR; row++) {
      Sum sum = 0;
#pragma unroll
      for (int i = row * N; i < (row + 1) * N; i++) sum += widen(loaded[i / VECTOR].at[i % VECTOR]);
      results.at[row] = narrow(sum);
    }
    *reinterpret_cast<Pack<Result, VECTOR>*>(out) = results;
    return;
  }
#pragma unroll 1
  for (int row = 0; row < rows - first; row++) {
    Sum sum = 0;
#pragma unroll
    for (int i = 0; i < N; i++) sum += widen(__ldg(x + row * N + i));
    out[row] = narrow(sum);
  }
}

KERNEL(THREADS) sum_pairs(const Bits* x, Result* out, i64 rows) { sum_few_columns<2>(x, out, rows); }
KERNEL(THREADS) sum_triples(const Bits* x, Result* out, i64 rows) { sum_few_columns<3>(x, out, rows); }

// A contiguous matrix whose rows are at least a vector long, so that at most one row starts in each vector. A block reads
// `rows_each` rows as one run of vectors, and adds up each vector in two parts: before that start, and from it on.
// 2^lane_bits lanes then add the parts of each row.
KERNEL(THREADS) sum_rows_end_to_end(const Bits* x, Result* out, i64 rows, u32 n, u32 rows_each, u32 lane_bits) {
  constexpr u32 EACH = TILE_VECTORS / THREADS;
  // The elements ahead of the first whole vector count as vector 0, and those behind the last as one more.
  __shared__ Sum before_start[TILE_VECTORS + 2], from_start[TILE_VECTORS + 2];
  const i64 first = i64(blockIdx.x) * rows_each;
  const u32 outputs = least<i64>(rows_each, rows - first), count = outputs * n;
  x += first * n, out += first;
  const u32 head = unaligned(x), vectors = (count - head) / VECTOR;

  Vector loaded[EACH];
#pragma unroll
  for (u32 u = 0; u < EACH; u++)
    loaded[u] = u * THREADS + threadIdx.x < vectors ? load_vector(x + head + (u * THREADS + threadIdx.x) * VECTOR) : Vector{};
  const u32 end = head - VECTOR + threadIdx.x + (threadIdx.x < VECTOR ? 0 : vectors * VECTOR);
  const Bits at_end = end < count ? __ldg(x + end) : 0;

  int until_start = n - 1 - (head + threadIdx.x * VECTOR + n - 1) % n;
#pragma unroll
  for (u32 u = 0; u < EACH; u++) {
    Sum before = 0, from = 0;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) {
      if (e < until_start) before += widen(loaded[u].at[e]);
      else from += widen(loaded[u].at[e]);
    }
    if (const u32 v = u * THREADS + threadIdx.x; v < vectors) before_start[v + 1] = before, from_start[v + 1] = from;
    until_start -= THREADS * VECTOR % n;
    if (until_start < 0) until_start += n;
  }
  if (warp_id() == 0) {
    const Sum sum = across_lanes(widen(at_end), log2_of(VECTOR));
    if (threadIdx.x == 0) from_start[0] = sum;
    if (threadIdx.x == VECTOR) before_start[vectors + 1] = sum;
  }
  __syncthreads();

  const u32 lanes = 1u << lane_bits, lane = threadIdx.x & (lanes - 1);
#pragma unroll 1
  for (u32 done = 0; done < outputs; done += THREADS >> lane_bits) {
    const u32 row = done + (threadIdx.x >> lane_bits), start = VECTOR - head + row * n;
    const u32 last = row < outputs ? (start + n - 1) / VECTOR : 0;
    Sum sum = lane == 0 && row < outputs ? from_start[start / VECTOR] : 0;
#pragma unroll 4
    for (u32 v = start / VECTOR + 1 + lane; v <= last; v += lanes) sum += before_start[v];
    sum = across_lanes(sum, lane_bits);
    if (lane == 0 && row < outputs) out[row] = narrow(sum);
  }
}

// One barrier. `of_warp` may be reused after the next.
DEVICE Sum across_block(Sum sum, Sum* of_warp) {
  sum = across_lanes(sum, 5);
  if (lane_id() == 0) of_warp[warp_id()] = sum;
  __syncthreads();
  return warp_id() ? 0 : across_lanes(threadIdx.x < blockDim.x / 32 ? of_warp[threadIdx.x] : 0, 5);
}

// A row has `splits` blocks, which read `vectors_each` vectors each. They stage their sums, and the last to finish adds
// those in a fixed order. The number of threads is a power of two, and at least `splits`.
KERNEL(1024) sum_long_rows(const Bits* x, Result* out, Rows rows, i64 n, u32 splits, i64 vectors_each, Sum* staging, u32* tickets) {
  __shared__ Sum of_warp[32];
  const u32 row = blockIdx.x / splits, split = blockIdx.x - row * splits;
  x += rows.offset(row);
  const u32 head = unaligned(x);
  const i64 vectors = u64(n - head) / VECTOR, first = split * vectors_each + threadIdx.x;
  const i64 end = threadIdx.x < head ? threadIdx.x : threadIdx.x + vectors * VECTOR;
  const Bits at_end = split == 0 && end < n ? __ldg(x + end) : 0;
  if (threadIdx.x == 0 && splits > 1) warm(tickets + row), warm(staging + blockIdx.x), warm(out + row);

  Sum sums[VECTOR] = {};
  const i64 passes = (least(vectors, (split + 1) * vectors_each) - first + blockDim.x - 1) >> (31 - __clz(blockDim.x));
  accumulate(sums, x + head + first * VECTOR, blockDim.x * VECTOR, passes);
  Sum sum = widen(at_end);
#pragma unroll
  for (int e = 0; e < VECTOR; e++) sum += sums[e];
  sum = across_block(sum, of_warp);

  if (splits > 1) {
    if (threadIdx.x == 0) staging[blockIdx.x] = sum;
    if (!arrives_last(tickets + row, splits)) return;
    sum = across_block(threadIdx.x < splits ? __ldcg(staging + row * splits + threadIdx.x) : 0, of_warp);
  }
  if (threadIdx.x == 0) out[row] = narrow(sum);
}
