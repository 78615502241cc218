#include "in_cluster.cuh"

KERNEL(THREADS, 1024 / THREADS) select_in_cluster(Task task, u32 shift, u32 whole_up_to, u32 sorted) {
  const Row row = task.row(blockIdx.x >> shift);
  select_row(row, task.k, shift, whole_up_to, sorted, [=](u32 rank, Item item) { row.emit(rank, item); });
}
