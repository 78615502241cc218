// The top-k kernel of this name, whose first block goes on to draw among the sorted winners.
#include "../topk/in_cluster.cuh"
#include "chance.cuh"

constexpr u32 MOST_WINNERS = least(CAPACITY, 1024u);

KERNEL(THREADS, 1024 / THREADS) draw_in_cluster(Task task, u32 shift, u32 whole_up_to, Settings settings, i64* tokens) {
  __shared__ float logits[MOST_WINNERS], of_warp[32];
  __shared__ u32 candidates[MOST_WINNERS];
  __shared__ u64 winner;
  const u32 row = blockIdx.x >> shift, k = task.k;
  select_row(task.row(row), k, shift, whole_up_to, true, [](u32 rank, Item item) {
    logits[rank] = widen(from_key(item.key() ^ LAST_KEY)), candidates[rank] = item.index();
  });
  if (blockIdx.x != row << shift) return;
  await_previous_kernel();
  const u64 seed = settings.seeds[row];
  if (threadIdx.x == 0) winner = NO_ENTRY;
  __syncthreads();

  // Each thread has a run of the winners.
  const u32 each = (k - 1) / THREADS + 1, begin = threadIdx.x * each, end = least(begin + each, k);
  const Weigher weigh(logits[0], settings.temperature.value);
  float through = 0;
#pragma unroll 2
  for (u32 at = begin; at < end; at++) through += weigh(logits[at]);
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    const float below = __shfl_up_sync(ALL_LANES, through, step);
    if (lane_id() >= step) through += below;
  }
  if (lane_id() == 31) of_warp[warp_id()] = through;
  const float below = __shfl_up_sync(ALL_LANES, through, 1), top_p = settings.top_p.value;
  __syncthreads();
  const float of_lane = lane_id() < THREADS / 32 ? of_warp[lane_id()] : 0, kept_below = top_p * sum_of_lanes(of_lane);
  float before = sum_of_lanes(lane_id() < warp_id() ? of_lane : 0) + (lane_id() ? below : 0);

  u64 best = NO_ENTRY;
#pragma unroll 1
  for (u32 at = begin; at < end; at++) {
    const float weight = weigh(logits[at]);
    if (at == 0 || (weight >= settings.min_p.value && (top_p >= 1 || before < kept_below)))
      best = least(best, entry(weight, random_bits(seed, at), candidates[at]));
    before += weight;
  }
  if (best = least_of_lanes(best); lane_id() == 0 && best != NO_ENTRY) atomicMin(&winner, best);
  __syncthreads();
  if (threadIdx.x == 0) tokens[row] = u32(winner);
}
