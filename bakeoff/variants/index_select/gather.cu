// Gathers slices, moving BYTES at a time. `rows` counts in those units too.
#include "../common/device/copies.cuh"
#include "../common/device/rows.cuh"

using Unit = Word<BYTES>;
constexpr u32 THREADS = 256;
// The first blocks start on the addresses of x and the output while they wait for their indices.
constexpr u32 FIRST_WAVE = 1024;

// The index as the caller has it, with elements of the type INDEX. A negative one reads as a very large one.
struct Index {
  const INDEX* data;
  i64 step;

  DEVICE u64 operator[](i64 place) const { return i64(__ldg(data + place * step)); }
};

// As in torch, an index out of range is a device-side assert. It is never followed.
DEVICE bool in_range(u64 index, u64 n) {
  assert(index < n && "index_select: an index is out of range");
  return index < n;
}

// Divides numbers below 2^31 by `value`, in one multiplication.
struct Divisor {
  u32 value, reciprocal, shift;

  DEVICE u32 quotient(u32 dividend) const { return u64(dividend) * reciprocal >> shift; }
};

// Where a slice is one run: threads follow the output, so every store is aligned and whole. A block moves a tile of it.
// It looks up the tile's slices once, so that a unit costs a few instructions.
KERNEL(THREADS) gather_slices(const Unit* x, Unit* out, Index index, Rows rows, i64 n, i64 count, Divisor inner, u32 tiles) {
  constexpr u32 EACH = least(64 / BYTES, 16), TILE = THREADS * EACH;
  const u64 outer = blockIdx.x / tiles, first = u64(blockIdx.x % tiles) * TILE, first_slice = divide(first, inner.value);
  const u32 lead = first - first_slice * inner.value, units = least<u64>(count * inner.value - first, TILE);
  const u32 last_slice = inner.quotient(lead + units - 1);
  x += rows.offset(outer * inner.value), out += outer * count * inner.value + first;
  if (threadIdx.x == 0 && blockIdx.x < FIRST_WAVE) warm(x), warm(out);

  // For each slice, where the tile's first slice would start if the source ran on from that one to this.
  i64* origins = &shared_as<i64>();
  u64 highest = 0;
#pragma unroll 2
  for (u32 slice = threadIdx.x; slice <= last_slice; slice += THREADS) {
    const u64 chosen = index[first_slice + slice];
    origins[slice] = (chosen < n ? chosen : 0) * rows.step - slice * inner.value * rows.strides[0];
    highest = most(highest, chosen);
  }
  __syncthreads();
  Unit loaded[EACH];
#pragma unroll
  for (u32 e = 0; e < EACH; e++) {
    const u32 at = lead + least(e * THREADS + threadIdx.x, units - 1);
    loaded[e] = __ldg(x + (origins[inner.quotient(at)] + at * rows.strides[0]));
  }
#pragma unroll
  for (u32 e = 0; e < EACH; e++)
    if (e * THREADS + threadIdx.x < units) out[e * THREADS + threadIdx.x] = loaded[e];
  in_range(highest, n);
}

// A matrix with a small output, whose time is that of two trips to memory: a thread moves one unit. The index runs
// along the output's rows or across them. Further threads fetch `lines` of 64 bytes from x meanwhile, which saves a trip.
KERNEL(THREADS) gather_units(const Unit* x, Unit* out, Index index, i64 n, i64 step, i64 stride, Divisor width, u32 units, u32 along, u32 lines) {
  const u32 at = blockIdx.x * THREADS + threadIdx.x;
  if (at >= units) {
    if (const u32 line = at - units; line < lines) warm(x + line * (64 / BYTES));
    return;
  }
  const u32 row = width.quotient(at), column = at - row * width.value;
  const u64 chosen = index[along ? column : row];
  // The assert comes last, so that no jump over it lies between the two trips.
  out[at] = __ldg(x + (along ? row : column) * stride + (chosen < n ? chosen : 0) * step);
  in_range(chosen, n);
}

// Where the dim itself is the dense one: a thread serves one index for ROWS rows. All the indices pass over those
// rows before the next, so a cache line that several hit is fetched once, if few enough rows are under way.
template <int ROWS> DEVICE void gather_rows(const Unit* x, Unit* out, Index index, const Rows& rows, i64 n, i64 count) {
  const u32 batches = (count + THREADS - 1) / THREADS;
  const i64 place = i64(blockIdx.x % batches) * THREADS + threadIdx.x, first_row = i64(blockIdx.x / batches) * ROWS;
  if (threadIdx.x == 0 && blockIdx.x < FIRST_WAVE) warm(x + rows.offset(first_row)), warm(out);
  if (place >= count) return;
  const u64 chosen = index[place];
  if (!in_range(chosen, n)) return;
  x += chosen * rows.step, out += place * rows.inner;

  Unit loaded[ROWS];
  if (rows.dims == 1) {  // tested once, since each jump over the general code would miss the instruction cache
#pragma unroll
    for (int r = 0; r < ROWS; r++) loaded[r] = __ldg(x + least(first_row + r, rows.count - 1) * rows.strides[0]);
  } else {
#pragma unroll
    for (int r = 0; r < ROWS; r++) loaded[r] = __ldg(x + rows.offset(least(first_row + r, rows.count - 1)));
  }
  if (rows.inner == 1) {
#pragma unroll
    for (int r = 0; r < ROWS; r++)
      if (first_row + r < rows.count) out[(first_row + r) * count] = loaded[r];
    return;
  }
#pragma unroll
  for (int r = 0; r < ROWS; r++)
    if (first_row + r < rows.count) out[rows.output_offset(first_row + r, count)] = loaded[r];
}

KERNEL(THREADS) gather_two_rows(const Unit* x, Unit* out, Index index, Rows rows, i64 n, i64 count) {
  gather_rows<2>(x, out, index, rows, n, count);
}

// For a large output, so that fewer loads are those of the index.
KERNEL(THREADS) gather_many_rows(const Unit* x, Unit* out, Index index, Rows rows, i64 n, i64 count) {
  gather_rows<BYTES <= 4 ? 8 : 4>(x, out, index, rows, n, count);
}

// Where dense rows are short and their indices many, each element is wanted several times, and shared memory serves scattered
// loads far quicker than the L1 cache. A block holds `rows_each` rows of a matrix, and serves `count_each` indices from them.
KERNEL(1024) gather_from_shared(const Unit* x, Unit* out, Index index, i64 rows, i64 stride, u32 n, u32 count, u32 rows_each, u32 count_each) {
  constexpr int EACH = 4;
  constexpr u32 VECTOR = 16 / BYTES;
  const u32 threads = blockDim.x, batches = divide_up(count, count_each);
  const u32 begin = blockIdx.x % batches * count_each, end = least(count, begin + count_each);
  const i64 first_row = i64(blockIdx.x / batches) * rows_each;
  const u32 held = least<i64>(rows_each, rows - first_row);
  x += first_row * stride, out += first_row * count;
  // A row's copy starts as far past a 16-byte boundary as the row does, so that whole vectors can be copied.
  const u32 pitch = n + (u32(stride) - n) % VECTOR;
  Unit* copies = &shared_as<Unit>() + reinterpret_cast<u64>(x) / BYTES % VECTOR;

  u64 chosen[EACH];
  const auto fetch_indices = [&](u32 first) {
#pragma unroll
    for (int e = 0; e < EACH; e++) chosen[e] = index[least(first + e * threads, end - 1)];
  };
  fetch_indices(begin + threadIdx.x);
  const u32 warps_each = most(threads / 32 / rows_each, 1u), lanes = 32 * warps_each, lane = threadIdx.x % lanes;
#pragma unroll 1
  for (u32 r = threadIdx.x / lanes; r < held; r += threads / lanes) {
    const Unit* row = x + r * stride;
    Unit* copy = copies + r * pitch;
    const u32 head = least<u32>(-reinterpret_cast<u64>(row) / BYTES % VECTOR, n), vectors = (n - head) / VECTOR;
#pragma unroll 1
    for (u32 v = lane; v < vectors; v += lanes) start_copy<16>(copy + head + v * VECTOR, row + head + v * VECTOR);
    if (const u32 at = lane < head ? lane : lane + vectors * VECTOR; at < n) copy[at] = __ldg(row + at);
  }
  finish_copies();
  __syncthreads();

#pragma unroll 1
  for (u32 first = begin + threadIdx.x; first < end; first += EACH * threads) {
    u32 places[EACH];
    u64 highest = 0;
#pragma unroll
    for (int e = 0; e < EACH; e++) places[e] = chosen[e], highest = most(highest, chosen[e]);
    if (!in_range(highest, n)) return;
    if (first + EACH * threads < end) fetch_indices(first + EACH * threads);
    Unit* target = out + first;
#pragma unroll 2
    for (u32 r = 0; r < held; r++, target += count) {
#pragma unroll
      for (int e = 0; e < EACH; e++)
        if (first + e * threads < end) target[e * threads] = copies[r * pitch + places[e]];
    }
  }
}
