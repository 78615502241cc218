// The top-k kernel of this name, whose first block receives the sorted winners and draws among them.
#include "../topk/in_cluster.cuh"
#include "chance.cuh"

struct alignas(8) Winner {
  float logit;
  u32 token;
};

struct Drawing {
  Pack<Winner, 2> pairs[least(THREADS, 512)];  // the winners, in their order
  Mailbox for_winners;
  float mass_of_warp[32];
  u64 best_of_warp[32];
};

// A thread has two of the winners. The last warps take them, since they have the time to prepare while the others merge.
// One warp alone needs no barrier.
DEVICE void draw(Drawing& shared, const Settings& settings, u32 k, u64 seed, i64& token) {
  const u32 warps = divide_up(k, 64), warp = THREADS / 32 - 1 - warp_id(), first = 2 * (warp * 32 + lane_id());
  Weigher weigh(0, settings.temperature.value);
  weigh.scale = __shfl_sync(ALL_LANES, weigh.scale, 0);  // or the compiler would fetch the settings only after the wait
  float times[2] = {};
  if (first < k) times[0] = unit_time(random_bits(seed, first)), times[1] = unit_time(random_bits(seed, first + 1));
  if (CLUSTERED) shared.for_winners.wait();
  else __syncthreads();
  if (warp >= warps) return;

  weigh.top = shared.pairs[0].at[0].logit;
  const Pack<Winner, 2> own = shared.pairs[first < k ? first / 2 : 0];
  const float weights[] = {first < k ? weigh(own.at[0].logit) : 0, first + 1 < k ? weigh(own.at[1].logit) : 0};
  float through = weights[0] + weights[1];
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    const float below = __shfl_up_sync(ALL_LANES, through, step);
    if (lane_id() >= step) through += below;
  }
  const float below = __shfl_up_sync(ALL_LANES, through, 1), top_p = settings.top_p.value;
  float before = lane_id() ? below : 0, total = __shfl_sync(ALL_LANES, through, 31);
  if (warps > 1) {
    if (lane_id() == 0) shared.mass_of_warp[warp] = total;
    __syncthreads();
    const float of_lane = lane_id() < warps ? shared.mass_of_warp[lane_id()] : 0;
    total = sum_of_lanes(of_lane), before += sum_of_lanes(lane_id() < warp ? of_lane : 0);
  }

  u64 best = NO_ENTRY;
#pragma unroll
  for (int e = 0; e < 2; before += weights[e++]) {
    const bool is_kept = first + e == 0 | (weights[e] >= settings.min_p.value & (top_p >= 1 | before < top_p * total));
    best = least(best, entry_after(times[e], is_kept ? weights[e] : 0, own.at[e].token));
  }
  best = least_of_lanes(best);
  if (warps > 1) {
    if (lane_id() == 0) shared.best_of_warp[warp] = best;
    __syncthreads();
    best = least_of_lanes(shared.best_of_warp[least(lane_id(), warps - 1)]);
  }
  if (first == 0) token = u32(best);
}

// k is at most 1,024, and at most twice the threads.
KERNEL(THREADS, 1024 / THREADS) draw_in_cluster(Task task, Cluster cluster, Settings settings, i64* tokens) {
  __shared__ Drawing shared;
  const u32 row = blockIdx.x >> cluster.shift;
  const bool is_first = !CLUSTERED || blockIdx.x == row << cluster.shift;
  const auto put = [](u32 rank, Item item) {
    Winner* place = reinterpret_cast<Winner*>(shared.pairs) + rank;
    const Winner found{widen(from_key(item.key() ^ LAST_KEY)), item.index()};
    if (CLUSTERED) shared.for_winners.send(0, place, found);
    else *place = found;
  };
  // The seed is on its way while the winners are found.
  u64 seed;
  const auto fetch_seed = [&] { await_previous_kernel(), seed = settings.seeds[row]; };
  select_row(task.row(row), task.k, cluster, true, put, [&](const Share& share, auto meanwhile) {
    const Leaders leaders = share.find_leaders([&] {
      if (CLUSTERED && is_first && threadIdx.x == 32)
        shared.for_winners.open(1), shared.for_winners.announce(0, task.k * sizeof(Winner));
      meanwhile();
    });
    fetch_seed();
    return leaders;
  });
  if (!is_first) return;
  if (WHOLE) fetch_seed();
  draw(shared, settings, task.k, seed, tokens[row]);
}
