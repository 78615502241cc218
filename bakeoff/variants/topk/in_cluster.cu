#include "in_cluster.cuh"

KERNEL(THREADS, 1024 / THREADS) select_in_cluster(Task task, Cluster cluster, u32 sorted) {
  const Row row = task.row(blockIdx.x >> cluster.shift);
  select_row(row, task.k, cluster, sorted, [=](u32 rank, Item item) { row.emit(rank, item); });
}
