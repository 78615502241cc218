// The last step after a sorted top-k: a block for each row, and a thread for each of its k tokens.
#include "chance.cuh"

KERNEL(1024) draw_among_sorted(const Bits* values, const i64* indices, u32 k, Settings settings, i64* tokens) {
  __shared__ double of_warp[32], kept_mass;
  const u32 row = blockIdx.x;
  const float temperature = settings.temperature.of(row), top_p = settings.top_p.of(row), min_p = settings.min_p.of(row);
  await_previous_kernel();
  const double share = uniform(settings.seeds[row], 0);
  values += u64(row) * k, indices += u64(row) * k;
  const i64 index = indices[least(threadIdx.x, k - 1)];
  const float weight = threadIdx.x < k ? Weigher(widen(values[0]), temperature)(widen(values[threadIdx.x])) : 0;

  double through = weight;
  for (u32 step = 1; step < 32; step *= 2) {
    const double below = __shfl_up_sync(ALL_LANES, through, step);
    if (lane_id() >= step) through += below;
  }
  if (lane_id() == 31) of_warp[warp_id()] = through;
  __syncthreads();
  double total = 0;
  for (u32 warp = 0; warp < blockDim.x / 32; warp++) {
    if (warp == warp_id()) through += total;
    total += of_warp[warp];
  }

  const double before = through - weight;
  const bool is_kept = threadIdx.x == 0 || (weight > 0 && weight >= min_p && (top_p >= 1 || before < top_p * total));
  const u32 kept = __syncthreads_count(is_kept);
  if (threadIdx.x == kept - 1) kept_mass = through;
  __syncthreads();
  const u32 reached = __syncthreads_count(threadIdx.x == 0 || (threadIdx.x < kept && before <= share * kept_mass));
  if (threadIdx.x == reached - 1) tokens[row] = index;
}
