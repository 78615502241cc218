// What one block of a cluster reads of its row (in_cluster.cuh).
#pragma once
#include "leaders.cuh"

constexpr int BATCH = 4;

// The vectors are dealt to the blocks 32 at a time, so that all see alike values.
struct Share : Reader {
  u32 shift, rank;  // the cluster has 2^shift blocks

  DEVICE Share(const Row& row, u32 shift, u32 rank)
      : Reader(row, (warp_id() << shift | rank) * 32 + lane_id(), THREADS << shift), shift(shift), rank(rank) {}

  // About how many of a block's threads have a vector.
  DEVICE u32 busy_threads() const { return least<u32>(vectors >> shift, THREADS); }

  // The element at the row's ends that falls to this thread, if it is below n.
  DEVICE u32 end_index() const { return rank ? row.n : threadIdx.x < head ? threadIdx.x : threadIdx.x + vectors * VECTOR; }

  // The most elements that a group has.
  DEVICE u32 group_length() const { return ((vectors - 1) / THREADS >> shift) + 1; }

  // Where this thread's group e starts, and the turn of its leader.
  DEVICE u32 group(u32 e) const { return first_vector * VECTOR + e; }
  DEVICE u32 turn(const Leaders& leaders, u32 e) const { return group(e) + u8(leaders.turns >> 8 * e) * IN_FLIGHT * stride * VECTOR; }

  // Up to this many groups, a block has a thread for each of their elements.
  DEVICE u32 most_with_a_thread_each() const { return THREADS >> width_bits(group_length()); }

  // The block visits the groups at `count` starts, with a thread for each element. `visit` is as for `for_each_batch`.
  template <class Visit> DEVICE void for_own_element(const u16* starts, u32 count, Visit visit) const {
    const u32 width = log2_of(THREADS) - width_bits(group_length()), place = threadIdx.x & ((1u << width) - 1);
    if (place >= count) return;
    const u32 index = starts[place] + (threadIdx.x >> width) * stride * VECTOR;
    if (index >= vectors * VECTOR) return;
    const Item items[] = {row.item(head + index)};
    visit(items, 1);
  }

  // From each of `count` starts, the block visits `length` items of that group, a batch to a thread at a time.
  // Bit u of `present` says whether item u is one. `thread` numbers the block's threads, in any order.
  template <class Start, class Visit>
  DEVICE void for_each_batch(u32 thread, const Start* starts, u32 count, u32 length, Visit visit) const {
    const u32 step = stride * VECTOR, end = head + vectors * VECTOR;
    const u32 width = width_bits(count);
#pragma unroll 1
    for (u32 task = thread; count && (task >> width) * BATCH < length; task += THREADS) {
      const u32 place = task & ((1u << width) - 1);
      if (place >= count) continue;
      const u32 start = head + starts[place], first = start + (task >> width) * BATCH * step;
      Item items[BATCH];
      u32 present = 0;
#pragma unroll
      for (int u = 0; u < BATCH; u++) {
        const u32 index = first + u * step;
        items[u] = row.item(row.bits(index < end ? index : start), index), present |= (index < end) << u;
      }
      visit(items, present);
    }
  }

 private:
  // Neighbouring threads take neighbouring groups, whose number is rounded up to a power of two.
  static DEVICE u32 width_bits(u32 count) { return 32 - __clz(most(count, 2u) - 1); }
};
