// One block for each row finds the k-th key digit by digit, then gathers.
#include "radix.cuh"

KERNEL(1024) select_in_block(Task task, Item* lists, u32 digit_bits) {
  admit_next_kernel();
  const Winners winners(task, blockIdx.x, lists);
  radix_select(winners.row, task.n, task.k, digit_bits, &shared_as<u32>(),
               [&](u32 place, Item item) { winners.put(place, item); });
}
