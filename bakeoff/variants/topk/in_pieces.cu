// A cluster for each piece of a long row lists that piece's winners, among which finish.cu then selects.
#include "in_cluster.cuh"

// The last piece takes what the others leave over.
KERNEL(THREADS, 1024 / THREADS) select_in_pieces(Task task, Cluster cluster, u32 piece_shift, u32 length, Item* lists) {
  admit_next_kernel();
  const u32 number = blockIdx.x >> cluster.shift, last = (1u << piece_shift) - 1, begin = (number & last) * length;
  Row piece = task.row(number >> piece_shift);
  piece.x += begin * piece.step, piece.n = (number & last) == last ? task.n - begin : length;
  Item* list = lists + u64(number) * task.k;
  select_row(piece, task.k, cluster, false, [=](u32 rank, Item item) { list[rank] = Item(item.key(), begin + item.index()); });
}
