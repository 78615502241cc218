// k = 1 needs no bound and no list: every block keeps its best item, and the last to finish picks among them.
#include "../common/device/task.cuh"

DEVICE Item warp_best(Item own) {
  const Key key = warp_min(own.key());
  return Item(key, warp_min(own.key() == key ? own.index() : ~0u));
}

// In thread 0.
DEVICE Item block_best(Item own, Item* scratch) {
  own = warp_best(own);
  if (lane_id() == 0) scratch[warp_id()] = own;
  __syncthreads();
  return warp_best(lane_id() < blockDim.x / 32 ? scratch[lane_id()] : padding());
}

KERNEL(512) find_best(Task task, Item* leaders, u32* tickets, u32 chunk) {
  __shared__ Item scratch[32];
  const u32 chunks = divide_up(task.n, chunk), number = blockIdx.x / chunks, begin = blockIdx.x % chunks * chunk;
  const Row row = task.row(number);
  if (threadIdx.x == 0 && chunks > 1) warm(tickets + number), warm(leaders + blockIdx.x);
  Item best = padding();
  row.for_each(begin, begin + least(chunk, task.n - begin), [&](Item item) { best = least(best, item); });
  best = block_best(best, scratch);
  if (chunks > 1) {
    if (threadIdx.x == 0) leaders[blockIdx.x] = best;
    if (!arrives_last(tickets + number, chunks)) return;
    for (u32 i = threadIdx.x; i < chunks; i += blockDim.x) best = least(best, load_coherent(leaders + number * chunks + i));
    best = block_best(best, scratch);
  }
  if (threadIdx.x == 0) row.emit(0, best);
}
