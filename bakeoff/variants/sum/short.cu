// Sums that a thread, part of a warp or a block takes by itself, with no staging.
#include "accumulate.cuh"

constexpr u32 THREADS = 256;

// Rows that lie side by side, in aligned packs of N: a thread makes a pack of outputs.
template <int N> DEVICE void sum_column_packs(const Bits* x, Result* out, const Rows& rows, i64 n) {
  const i64 output = (i64(blockIdx.x) * THREADS + threadIdx.x) * N;
  if (output >= rows.count) return;
  Sum sums[N] = {};
  accumulate(sums, x + rows.offset(output), rows.step, n);
  Pack<Result, N> results;
#pragma unroll
  for (int e = 0; e < N; e++) results.at[e] = narrow(sums[e]);
  *reinterpret_cast<Pack<Result, N>*>(out + output) = results;
}

KERNEL(THREADS) sum_column_vectors(const Bits* x, Result* out, Rows rows, i64 n) { sum_column_packs<VECTOR>(x, out, rows, n); }
KERNEL(THREADS) sum_column_half_vectors(const Bits* x, Result* out, Rows rows, i64 n) { sum_column_packs<VECTOR / 2>(x, out, rows, n); }

// Any layout. A thread has 16 loads in flight, shared among its outputs.
template <int OUTPUTS> DEVICE void sum_columns(const Bits* x, Result* out, const Rows& rows, u32 n) {
  constexpr int DEPTH = 16 / OUTPUTS;
  const i64 first = i64(blockIdx.x) * THREADS * OUTPUTS + threadIdx.x;
  if (first >= rows.count) return;
  const Bits* at[OUTPUTS];
  Sum sums[OUTPUTS] = {};
#pragma unroll
  for (int o = 0; o < OUTPUTS; o++) at[o] = x + rows.offset(least(first + o * THREADS, rows.count - 1));
#pragma unroll 1
  for (int left = n; left > 0; left -= DEPTH) {
    Bits loaded[DEPTH][OUTPUTS];
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
#pragma unroll
      for (int o = 0; o < OUTPUTS; at[o++] += rows.step) loaded[d][o] = d < left ? __ldg(at[o]) : 0;
    }
#pragma unroll
    for (int i = 0; i < 16; i++) sums[i % OUTPUTS] += widen(loaded[i / OUTPUTS][i % OUTPUTS]);
  }
#pragma unroll
  for (int o = 0; o < OUTPUTS; o++)
    if (first + o * THREADS < rows.count) out[first + o * THREADS] = narrow(sums[o]);
}

KERNEL(THREADS) sum_one_column(const Bits* x, Result* out, Rows rows, u32 n) { sum_columns<1>(x, out, rows, n); }
KERNEL(THREADS) sum_four_columns(const Bits* x, Result* out, Rows rows, u32 n) { sum_columns<4>(x, out, rows, n); }

// Rows that lie side by side, enough of them to fill the device. A block takes a strip that is 2^across_bits packs of N
// outputs wide, and its threads share the lines.
template <int N, int MOST_THREADS> DEVICE void sum_strip(const Bits* x, Result* out, const Rows& rows, u32 n, u32 across_bits) {
  __shared__ Pack<Sum, N> partial[MOST_THREADS];
  const u32 columns = N << across_bits, line = threadIdx.x >> across_bits, down = blockDim.x >> across_bits;
  const i64 first = i64(blockIdx.x) * columns, output = first + (threadIdx.x * N & (columns - 1));
  Pack<Sum, N> sums{};
  if (output < rows.count)
    accumulate<N == 1 ? 16 : 8>(sums.at, x + rows.offset(output) + line * rows.step, down * rows.step, (n + down - 1 - line) >> (31 - __clz(down)));
  partial[threadIdx.x] = sums;
  __syncthreads();
  if (threadIdx.x >= columns || first + threadIdx.x >= rows.count) return;
  const Sum* cells = partial[0].at + threadIdx.x;
  Sum sum = 0;
#pragma unroll 8
  for (u32 i = 0; i < down; i++) sum += cells[i * columns];
  out[first + threadIdx.x] = narrow(sum);
}

KERNEL(512, 2) sum_vector_strips(const Bits* x, Result* out, Rows rows, u32 n, u32 across_bits) {
  sum_strip<VECTOR, 512>(x, out, rows, n, across_bits);
}

KERNEL(1024) sum_scalar_strips(const Bits* x, Result* out, Rows rows, u32 n, u32 across_bits) {
  sum_strip<1, 1024>(x, out, rows, n, across_bits);
}

// 2^lane_bits lanes run along each row, N elements at a time.
template <int N, int IN_FLIGHT = 8>
DEVICE void sum_rows(const Bits* x, Result* out, const Rows& rows, u32 n, u32 lane_bits) {
  const u32 lanes = 1u << lane_bits, lane = threadIdx.x & (lanes - 1);
  const i64 row = (i64(blockIdx.x) * THREADS + threadIdx.x) >> lane_bits, step = N > 1 ? 1 : rows.step;
  x += rows.offset(least(row, rows.count - 1));  // the whole warp must take part
  const u32 head = least<u32>(-reinterpret_cast<u64>(x) / sizeof(Bits) % N, n), packs = (n - head) / N, ends = n - packs * N;
  const auto at_end = [&](u32 i) { return __ldg(x + (i < head ? i : i + packs * N)); };

  const Bits first_at_end = lane < ends ? at_end(lane) : 0;
  Sum sums[N] = {};
  accumulate<IN_FLIGHT>(sums, x + (head + lane * N) * step, lanes * N * step, (packs + lanes - 1 - lane) >> lane_bits);
  Sum sum = widen(first_at_end);
  for (u32 i = lane + lanes; i < ends; i += lanes) sum += widen(at_end(i));
#pragma unroll
  for (int e = 0; e < N; e++) sum += sums[e];
  sum = across_lanes(sum, lane_bits);
  if (lane == 0 && row < rows.count) out[row] = narrow(sum);
}

KERNEL(THREADS) sum_rows_in_vectors(const Bits* x, Result* out, Rows rows, u32 n, u32 lane_bits) {
  sum_rows<VECTOR>(x, out, rows, n, lane_bits);
}

KERNEL(THREADS) sum_strided_rows(const Bits* x, Result* out, Rows rows, u32 n, u32 lane_bits) {
  sum_rows<1>(x, out, rows, n, lane_bits);
}

// With few rows the time is that of the trips to memory, so a lane has all its loads in flight at once.
KERNEL(THREADS) sum_few_strided_rows(const Bits* x, Result* out, Rows rows, u32 n, u32 lane_bits) {
  sum_rows<1, 32>(x, out, rows, n, lane_bits);
}

// A contiguous input of small groups, each n lines of `width`. They pass through shared memory, so that the loads are
// whole vectors whatever those sizes are. 2^lane_bits lanes then share each output.
KERNEL(THREADS) sum_small_groups(const Bits* x, Result* out, i64 groups, u32 n, u32 width, u32 groups_each, u32 lane_bits) {
  constexpr u32 EACH = 4;
  __shared__ Vector tile[1 + THREADS * EACH];
  const i64 first = i64(blockIdx.x) * groups_each;
  const u32 outputs = least<i64>(groups_each, groups - first) * width, count = outputs * n;
  x += first * n * width, out += first * width;
  const u32 head = least(unaligned(x), count), vectors = (count - head) / VECTOR;
  const u32 end = threadIdx.x < head ? threadIdx.x : threadIdx.x + vectors * VECTOR;
  Bits* elements = tile[1].at - head;

  Vector loaded[EACH];
#pragma unroll
  for (u32 u = 0; u < EACH; u++)
    if (u * THREADS + threadIdx.x < vectors) loaded[u] = load_vector(x + head + (u * THREADS + threadIdx.x) * VECTOR);
  if (end < count) elements[end] = __ldg(x + end);
#pragma unroll
  for (u32 u = 0; u < EACH; u++)
    if (u * THREADS + threadIdx.x < vectors) tile[1 + u * THREADS + threadIdx.x] = loaded[u];
  __syncthreads();

  const u32 lanes = 1u << lane_bits, lane = threadIdx.x & (lanes - 1);
  for (u32 done = 0; done < outputs; done += THREADS >> lane_bits) {
    const u32 output = done + (threadIdx.x >> lane_bits), group = output / width;
    const Bits* column = elements + group * (n - 1) * width + output;
    Sum sum = 0;
#pragma unroll 4
    for (u32 i = output < outputs ? lane : n; i < n; i += lanes) sum += widen(column[i * width]);
    sum = across_lanes(sum, lane_bits);
    if (lane == 0 && output < outputs) out[output] = narrow(sum);
  }
}
