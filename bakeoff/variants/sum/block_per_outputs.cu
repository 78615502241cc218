// One block for every 32 outputs. With few outputs, most of the GPU stands idle.
#include "../common/device/rows.cuh"
#include "../common/device/numbers.cuh"

constexpr u32 DOWN = 16;
// A thread adds this many terms at a time, since one long running total would lose their low bits.
constexpr i64 CHAIN = 4096;

KERNEL(32 * DOWN) sum_32_outputs(const Bits* x, Result* out, Rows rows, i64 n) {
  __shared__ Sum partial[DOWN][32];
  const u32 column = threadIdx.x % 32, start = threadIdx.x / 32;
  const i64 output = blockIdx.x * 32ll + column;
  Sum sum = 0;
  if (output < rows.count) {
    const Bits* row = x + rows.offset(output);
    for (i64 first = start; first < n; first += CHAIN * DOWN) {
      const i64 end = least(n, first + CHAIN * DOWN);
      Sum part = 0;
#pragma unroll 8
      for (i64 i = first; i < end; i += DOWN) part += widen(__ldg(row + i * rows.step));
      sum += part;
    }
  }
  partial[start][column] = sum;
  __syncthreads();
  if (start > 0 || output >= rows.count) return;
  for (u32 other = 1; other < DOWN; other++) sum += partial[other][column];
  out[output] = narrow(sum);
}
