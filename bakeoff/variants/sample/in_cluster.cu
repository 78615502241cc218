// The top-k kernel of this name, whose first block receives the sorted winners and draws among them.
#include "../topk/in_cluster.cuh"
#include "chance.cuh"

constexpr u32 MOST_WINNERS = least(CAPACITY, 1024u);

KERNEL(THREADS, 1024 / THREADS) draw_in_cluster(Task task, Cluster cluster, Settings settings, i64* tokens) {
  struct alignas(8) Winner { float logit; u32 token; };
  __shared__ Winner winners[MOST_WINNERS];
  __shared__ Mailbox for_winners;
  __shared__ float of_warp[32];
  __shared__ u64 winner;
  const u32 row = blockIdx.x >> cluster.shift, k = task.k;
  const bool is_first = !CLUSTERED || blockIdx.x == row << cluster.shift;
  if (CLUSTERED && is_first && threadIdx.x == 0) for_winners.open(1), for_winners.announce(0, k * sizeof(Winner));
  select_row(task.row(row), k, cluster, true, [=](u32 rank, Item item) {
    const Winner found{widen(from_key(item.key() ^ LAST_KEY)), item.index()};
    if (CLUSTERED) for_winners.send(0, winners + rank, found);
    else winners[rank] = found;
  });
  if (!is_first) return;
  await_previous_kernel();
  const u64 seed = settings.seeds[row];
  if (threadIdx.x == 0) winner = NO_ENTRY;
  if (CLUSTERED) for_winners.wait();
  else __syncthreads();

  // Each thread has a run of the winners.
  const u32 each = (k - 1) / THREADS + 1, begin = threadIdx.x * each, end = least(begin + each, k);
  const Weigher weigh(winners[0].logit, settings.temperature.value);
  float through = 0;
#pragma unroll 2
  for (u32 at = begin; at < end; at++) through += weigh(winners[at].logit);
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
    const float weight = weigh(winners[at].logit);
    if (at == 0 || (weight >= settings.min_p.value && (top_p >= 1 || before < kept_below)))
      best = least(best, entry(weight, random_bits(seed, at), winners[at].token));
    before += weight;
  }
  if (best = least_of_lanes(best); lane_id() == 0 && best != NO_ENTRY) atomicMin(&winner, best);
  __syncthreads();
  if (threadIdx.x == 0) tokens[row] = u32(winner);
}
