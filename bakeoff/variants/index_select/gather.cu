// Gathers slices, moving BYTES at a time. `rows` counts in those units too.
#include "../common/device/rows.cuh"

using Unit = Either<BYTES == 2, u16, Either<BYTES == 4, u32, Either<BYTES == 8, u64, uint4>::Type>::Type>::Type;
constexpr u32 THREADS = 256;

// As in torch, an index out of range is a device-side assert. It is never followed.
DEVICE u64 checked(u64 index, u64 n) {
  assert(index < n && "index_select: an index is out of range");
  return index < n ? index : 0;
}

// Where a slice is dense: `across` neighbouring threads copy one, and each thread serves EACH indices.
KERNEL(THREADS) gather_slices(const Unit* x, Unit* out, const i64* index, Rows rows, i64 n, i64 count, u32 across) {
  constexpr int EACH = BYTES == 16 ? 4 : 8;
  const u32 down = THREADS / across, line = threadIdx.x / across;
  const u32 tiles = divide(rows.inner + across - 1, across), batches = divide(count + down * EACH - 1, down * EACH);
  const i64 column = i64(blockIdx.x % tiles) * across + threadIdx.x % across;
  const i64 first = i64(blockIdx.x / tiles % batches) * down * EACH + line, outer = blockIdx.x / tiles / batches;
  if (line >= down || column >= rows.inner) return;
  x += rows.offset(outer * rows.inner + column);
  out += (outer * count + first) * rows.inner + column;

  u64 chosen[EACH];
  Unit units[EACH];
#pragma unroll
  for (int e = 0; e < EACH; e++) chosen[e] = first + e * down < count ? __ldg(index + first + e * down) : 0;
  u64 highest = 0;
#pragma unroll
  for (int e = 0; e < EACH; e++) highest = most(highest, chosen[e]);
  if (checked(highest, n) != highest) return;
#pragma unroll
  for (int e = 0; e < EACH; e++) units[e] = __ldg(x + chosen[e] * rows.step);
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (first + e * down < count) out[e * down * rows.inner] = units[e];
}

// Where the dim itself is the dense one: a thread serves one index for a few rows. All the indices pass over
// those rows before the next, so a cache line that several of them hit is fetched once.
KERNEL(THREADS) gather_along_rows(const Unit* x, Unit* out, const i64* index, Rows rows, i64 n, i64 count) {
  constexpr int ROWS = 32 / BYTES;  // a whole sector of the output
  __shared__ i64 sources[ROWS], targets[ROWS];
  const u32 batches = divide(count + THREADS - 1, THREADS);
  const i64 place = i64(blockIdx.x % batches) * THREADS + threadIdx.x, first_row = i64(blockIdx.x / batches) * ROWS;
  const i64 chosen = place < count ? __ldg(index + place) : 0;
  if (threadIdx.x < ROWS) {
    const i64 row = least(first_row + threadIdx.x, rows.count - 1);
    sources[threadIdx.x] = rows.offset(row), targets[threadIdx.x] = rows.output_offset(row, count);
  }
  __syncthreads();
  if (place >= count) return;
  x += checked(chosen, n) * rows.step;
  out += place * rows.inner;

  Pack<Unit, ROWS> units;
#pragma unroll
  for (int r = 0; r < ROWS; r++) units.at[r] = __ldg(x + sources[r]);
  if (rows.inner % ROWS == 0) {
    *reinterpret_cast<Pack<Unit, ROWS>*>(out + targets[0]) = units;
    return;
  }
#pragma unroll
  for (int r = 0; r < ROWS; r++)
    if (first_row + r < rows.count) out[targets[r]] = units.at[r];
}
