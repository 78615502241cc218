// Medium lists: one block sorts each in shared memory.
#include "../device/block_sort.cuh"
#include "../device/task.cuh"

KERNEL(THREADS, 1024 / THREADS) sort_in_block(Task task, Lists lists) {
  const Row row = task.row(blockIdx.x);
  await_previous_kernel();
  const u32 count = lists.count(blockIdx.x);
  Item own[EACH];
  lists.load(own, row, blockIdx.x, count, [](int e) { return e * THREADS + threadIdx.x; });
  shared_as<BlockSort<THREADS, EACH>>().sort(own, count, task.n, task.k,
                                             [&](u32 rank, Item item) { row.emit(rank, item); });
}
