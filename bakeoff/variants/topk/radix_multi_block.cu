// Radix select with many blocks for each row, and a launch for each digit.
//
// A launch gathers the keys that the last digit put ahead, and counts the next digit of those still in play.
// Once these are few it also copies them to a buffer, and later launches read that instead of the row. So
// most inputs are read twice. The last block to finish a row extends the prefix for the next launch.
#include "../common/device/stage.cuh"
#include "radix.cuh"

constexpr int STAGED = 1024;

// One for each row, zero at first. Python knows its size.
struct alignas(64) Progress {
  Prefix prefix;
  Key gathered_below;  // smaller keys are among the winners already
  u32 buffered;        // how many items the last launch left in its buffer, or 0
  u32 done;
  u32 ahead, tied, kept, tickets;
};

struct Plan {
  Progress* progress;
  u32* histograms;  // [row][MOST_BINS], zero at first and after each launch; unused with one block a row
  Item* buffers;    // [row][2][capacity]
  Item* winners;
  u32 capacity, chunks, digit_bits;
};

KERNEL(512) select_digit(Task task, Plan plan, u32 pass) {
  __shared__ u32 counts[MOST_BINS];
  __shared__ Stage<STAGED> ahead, in_play;
  // Rows that lie side by side share cache lines, so their blocks run together.
  const u32 rows = task.rows.count;
  const u32 number = task.rows.step == 1 ? blockIdx.x / plan.chunks : blockIdx.x % rows;
  const u32 chunk = task.rows.step == 1 ? blockIdx.x % plan.chunks : blockIdx.x / rows;
  const Winners winners(task, number, plan.winners);
  const u32 bins = 1u << plan.digit_bits;
  for (u32 digit = threadIdx.x; digit < bins; digit += blockDim.x) counts[digit] = 0;
  if (threadIdx.x == 0) ahead.clear(), in_play.clear();
  join_chain();

  Progress& progress = plan.progress[number];
  if (progress.done) return;
  const Prefix prefix = pass ? progress.prefix : Prefix::empty(task.n, task.k);
  const Key last = prefix.last_match(), gathered_below = progress.gathered_below;
  const u32 shift = prefix.next_shift(plan.digit_bits), buffered = progress.buffered;
  const bool settled = prefix.is_settled(), keep = !settled && prefix.matches <= plan.capacity;
  const Item* source = plan.buffers + (2 * u64(number) + (pass + 1) % 2) * plan.capacity;
  Item* buffer = plan.buffers + (2 * u64(number) + pass % 2) * plan.capacity;
  __syncthreads();

  // Winners fill the output from the front, and the ties at the k-th key fill it from the back.
  const auto put_ahead = [&](u32 place, Item item) { winners.put(place, item); };
  const auto put_in_play = [&](u32 place, Item item) {
    if (!settled) buffer[place] = item;
    else if (place < prefix.wanted) winners.put(task.k - 1 - place, item);
  };
  u32* in_play_length = settled ? &progress.tied : &progress.kept;
  const auto visit = [&](Item item) {
    const Key key = item.key();
    if (key > last) return;
    if (key < prefix.bits) {
      if (key >= gathered_below) ahead.push(item, &progress.ahead, put_ahead);
      return;
    }
    if (!settled) atomicAdd(&counts[(key - prefix.bits) >> shift], 1);
    if (settled || keep) in_play.push(item, in_play_length, put_in_play, settled ? prefix.wanted : ~0u);
  };

  // A buffer is short, so it is shared among fewer blocks. The idle ones still take a ticket below:
  // `progress` must not change until every block has read it.
  const u32 length = buffered ? buffered : task.n;
  const u32 share = most(divide_up(divide_up(length, plan.chunks), 32) * 32, 4 * blockDim.x);
  const u32 begin = least<u64>(u64(chunk) * share, length), end = begin + least(share, length - begin);
  if (buffered) for (u32 i = begin + threadIdx.x; i < end; i += blockDim.x) visit(source[i]);
  else winners.row.for_each(begin, end, visit);
  __syncthreads();
  ahead.flush(&progress.ahead, put_ahead);
  in_play.flush(in_play_length, put_in_play);

  // Add up the row's histogram, in the last block to finish.
  if (plan.chunks > 1) {
    u32* histogram = plan.histograms + u64(number) * MOST_BINS;
    for (u32 digit = threadIdx.x; digit < bins; digit += blockDim.x)
      if (counts[digit]) atomicAdd(&histogram[digit], counts[digit]);
    if (!arrives_last(&progress.tickets, plan.chunks)) return;
    for (u32 digit = threadIdx.x; digit < bins; digit += blockDim.x) {
      counts[digit] = __ldcg(&histogram[digit]);
      histogram[digit] = 0;
    }
    __syncthreads();
  }
  if (settled) {
    if (threadIdx.x == 0) progress.done = 1;
    return;
  }
  const Prefix longer = extend(prefix, plan.digit_bits, [&](u32 digit) { return counts[digit]; });
  if (threadIdx.x == 0) {
    progress.prefix = longer;
    progress.gathered_below = prefix.bits;
    progress.buffered = keep ? prefix.matches : 0;
    progress.kept = 0;
  }
}
