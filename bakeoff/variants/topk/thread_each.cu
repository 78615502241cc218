// A few short rows and a small k, as in routing tokens to experts: a block for each row, and a thread for each element.
// Such a call is over in a microsecond, so the way from the load to the store is as short as it can be made.
#include "../common/device/task.cuh"
#include "ahead.cuh"

constexpr u32 MOST_THREADS = 1024, MOST_WITH_ALL_TIES = 64;

// k is at most 32. The k-th of the 32 lanes' best keys bounds the winners, and the survivors are ranked by counting.
KERNEL(MOST_THREADS) select_by_threads(Task task) {
  __shared__ __align__(16) Key best_of_lane[32];
  __shared__ Item survivors[MOST_THREADS];
  __shared__ u32 found, sums[2][32];
  const Row row = task.row(blockIdx.x);
  const u32 k = task.k;
  const bool holds = threadIdx.x < row.n;
  const Bits bits = holds ? row.bits(threadIdx.x) : 0;
  if (threadIdx.x < 32) best_of_lane[threadIdx.x] = LAST_KEY;
  if (threadIdx.x == 0) found = 0;
  __syncthreads();

  const Item item = row.item(bits, threadIdx.x);
  if (holds) atomicMin(&best_of_lane[lane_id()], item.key());
  __syncthreads();
  const Key of_lane = best_of_lane[lane_id()];
  u32 lanes_ahead = 0;
#pragma unroll
  for (int other = 0; other < 32; other++) lanes_ahead = count_if_ahead(lanes_ahead, best_of_lane[other], of_lane);
  const Key bound = warp_max(lanes_ahead < k ? of_lane : 0);

  bool survives = holds && item.key() <= bound;
  if (survives) survivors[atomicAdd(&found, 1)] = item;
  __syncthreads();
  u32 count = found;
  if (count > MOST_WITH_ALL_TIES) {
    // Of the keys that tie with the bound, only the first k can win.
    const bool ties = survives && item.key() == bound;
    survives &= block_sums(ties, sums[0]).before < k || !ties;
    const Sums places = block_sums(survives, sums[1]);
    if (survives) survivors[places.before] = item;
    count = places.total;
    __syncthreads();
  }
  if (!survives) return;
  u32 rank = 0;
#pragma unroll 4
  for (u32 other = 0; other < count; other++) rank = count_if_ahead(rank, survivors[other], item);
  if (rank < k) row.values[rank * row.output_step] = bits, row.indices[rank * row.output_step] = threadIdx.x;
}
