#include "in_cluster.cuh"

KERNEL(THREADS, 1024 / THREADS) select_in_cluster(Task task, u32 shift, u32 whole_up_to, u32 sorted) {
  select_row(task, shift, whole_up_to, sorted);
}
