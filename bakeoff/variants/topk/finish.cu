// A block for each row makes its top k out of the survivors that an earlier kernel has listed.
// If they are too few, or did not all fit in the list, it selects from the whole row.
#include "finish.cuh"

KERNEL(THREADS, 1024 / THREADS) finish_rows(Task task, Lists lists, u32 sorted) {
  __shared__ Select<THREADS> select;
  const Row row = task.row(blockIdx.x);
  const u32 k = task.k;
  const Item* list = lists.items + u64(blockIdx.x) * lists.length;
  await_previous_kernel();

  Item own[EACH];
  u32 count = lists.count(blockIdx.x);
  const bool is_listed = k <= count && count <= lists.length;
  if (is_listed && count <= CAPACITY) {
    hold(own, list, count);
  } else {
    select_slowly(select, row, is_listed ? list : nullptr, is_listed ? count : row.n, k);
    hold(own, listed(), count = k);
  }
  finish(select, row, own, count, k, sorted, [=](u32 rank, Item item) { row.emit(rank, item); });
}
