// The blocks of a cluster merge their lists of survivors. Each sends its list to all, and so can rank its own items.
#pragma once
#include "../common/device/mailbox.cuh"
#include "finish.cuh"

// Lists of fewer items than this need not be sorted.
constexpr u32 SHORT = 32;
// The items between two received lists, which put their starts in different banks.
constexpr u32 GAP = WIDE ? 4 : 2;

// The received lists lie behind the sort's memory, and the block's own sorted list behind them. Python knows their size.
// Each ends in padding, unless it was too long to be sent whole. A block has a warp for each block of its cluster.
struct Merge {
  Mailbox& mailbox;
  u32 shift, rank;  // the cluster has 2^shift blocks
  u32 room;         // for a received list: a power of two, from SHORT on

  DEVICE Item* sorted() const { return received(1u << shift); }

  // No block may send its sorted list until it has had some message from each of the others, sent after this.
  DEVICE void pad_lists() const {
    uint4* start = reinterpret_cast<uint4*>(received(0));
#pragma unroll 1
    for (u32 at = threadIdx.x; at < chunks(((room + GAP) << shift) + room); at += THREADS) start[at] = {~0u, ~0u, ~0u, ~0u};
  }

  // Each of these calls emit(rank, item) for those of the block's `count` items that are among the cluster's k best.
  // This one takes the items as they are listed. If any block has too many, it does nothing and returns false.
  template <class Emit> DEVICE bool short_lists(u32 count, u32 k, Emit emit) const {
    exchange(listed(), SHORT);
    const Item* list = received(below(shift, threadIdx.x));
    if (__any_sync(ALL_LANES, !is_padding(list[SHORT - 1]))) return false;
    if (warp_id() * 32 >> shift >= count) return true;
    const Item item = listed()[threadIdx.x >> shift];
    u32 ahead[2] = {};
    const Pack<Item, 4>* packs = reinterpret_cast<const Pack<Item, 4>*>(list);
    Pack<Item, 4> others;
#pragma unroll 1
    do {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        others = *packs++;
#pragma unroll
        for (int e = 0; e < 4; e++) ahead[half] = count_if_ahead(ahead[half], others.at[e], item);
      }
    } while (!is_padding(others.at[3]));
    emit_if_winner(item, ahead[0] + ahead[1], shift, threadIdx.x >> shift < count, k, emit);
    return true;
  }

  // The items are in `sorted()`. As many lanes share the bisections for one as the block can spare. It returns false
  // if any list was too long to be sent whole.
  template <class Emit> DEVICE bool sorted_lists(u32 count, u32 k, Emit emit) const {
    __syncthreads();
    exchange(sorted(), least(count, room));
    // The lanes look at each list's last place, and at a half, a quarter and an eighth of its room.
    const bool reaches = !is_padding(received(below(shift, lane_id()))[(room >> (3 - lane_id() / 8)) - 1]);
    const u32 first_step = room >> __clz(__ballot_sync(ALL_LANES, reaches)) / 8;
    if (first_step == room) return false;
    const u32 lane_bits = least<u32>(shift, (8 * count <= THREADS) + (4 * count <= THREADS) + (2 * count <= THREADS));
    const u32 each_bits = shift - lane_bits;
    for_each_item(count, lane_bits, k, emit, [&](Item item, u32 part) {
      const u32 first = part << each_bits;
      if (each_bits == 0) return bisect<1>(first, first_step, item);
      if (each_bits == 1) return bisect<2>(first, first_step, item);
      return each_bits == 2 ? bisect<4>(first, first_step, item) : bisect<8>(first, first_step, item);
    });
    return true;
  }

  // Sorted lists of any length. With `are_sent`, their starts have been received, and serve for the items that they reach.
  // For the others, a list is bisected where it lies.
  template <class Emit> static __device__ __noinline__ void long_lists(Merge merge, bool are_sent, u32 count, u32 k, Emit emit) {
    __shared__ u32 length;
    if (threadIdx.x == 0) length = count;
    cluster_sync();
    merge.for_each_item(count, merge.shift, k, emit, [&](Item item, u32 block) {
      if (are_sent && !is_ahead(merge.received(block)[merge.room - 1], item)) return merge.bisect<1>(block, merge.room / 2, item);
      const Item* list = in_block(merge.sorted(), block);
      u32 low = are_sent ? merge.room : 0;
      for (u32 high = *in_block(&length, block); low < high;) {
        if (const u32 middle = (low + high) / 2; is_ahead(list[middle], item)) low = middle + 1;
        else high = middle;
      }
      return low;
    });
    cluster_sync();
  }

 private:
  // The lowest bits of a number.
  static DEVICE u32 below(u32 bits, u32 number) { return number & ((1u << bits) - 1); }
  // Of 16 bytes.
  static DEVICE u32 chunks(u32 items) { return (items * u32(sizeof(Item)) + 15) / 16; }

  DEVICE Item* received(u32 sender) const { return reinterpret_cast<Item*>(&shared_as<Sort>() + 1) + sender * (room + GAP); }

  DEVICE void exchange(const Item* list, u32 length) const {
    const u32 receiver = below(shift, warp_id()), first = (warp_id() >> shift) * 32 + lane_id();
    if (first == 0) mailbox.announce(receiver, 16 * chunks(length));
    const auto send = [&](u32 at) {
      mailbox.send(receiver, reinterpret_cast<uint4*>(received(rank)) + at, reinterpret_cast<const uint4*>(list)[at]);
    };
    // A short list needs no loop.
    if (first < chunks(length)) send(first);
#pragma unroll 1
    for (u32 at = first + (THREADS >> shift); chunks(length) > 32 && at < chunks(length); at += THREADS >> shift) send(at);
    mailbox.wait();
  }

  // Each of 2^lane_bits neighbouring lanes has counted some of the items ahead of this one. Returns its rank.
  template <class Emit> static DEVICE u32 emit_if_winner(Item item, u32 ahead, u32 lane_bits, bool exists, u32 k, Emit emit) {
#pragma unroll
    for (u32 bit = 0; bit < 3; bit++) {
      const u32 theirs = __shfl_xor_sync(ALL_LANES, ahead, 1 << bit);
      if (bit < lane_bits) ahead += theirs;
    }
    if (exists & below(lane_bits, threadIdx.x) == 0 & ahead < k) emit(ahead, item);
    return ahead;
  }

  // count_ahead(item, part) is called by each of the item's lanes.
  template <class Emit, class Count> DEVICE void for_each_item(u32 count, u32 lane_bits, u32 k, Emit emit, Count count_ahead) const {
#pragma unroll 1
    for (u32 thread = threadIdx.x; (thread & ~31u) >> lane_bits < count; thread += THREADS) {
      const Item item = sorted()[least(thread >> lane_bits, count - 1)];
      const u32 ahead = count_ahead(item, below(lane_bits, thread));
      const u32 rank = emit_if_winner(item, ahead, lane_bits, thread >> lane_bits < count, k, emit);
      if (__any_sync(ALL_LANES, rank >= k)) break;
    }
  }

  // The items ahead of this one in N lists, of which each has fewer than twice `first_step`. Counting in bytes saves an
  // instruction for each load.
  template <int N> DEVICE u32 bisect(u32 first_list, u32 first_step, Item item) const {
    u32 passed[N] = {}, step = first_step * sizeof(Item), ahead = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int number = 0; number < N; number++) {
        const u8* start = reinterpret_cast<const u8*>(received(first_list + number) - 1);
        if (is_ahead(*reinterpret_cast<const Item*>(start + passed[number] + step), item)) passed[number] += step;
      }
    } while ((step /= 2) >= sizeof(Item));
#pragma unroll
    for (int number = 0; number < N; number++) ahead += passed[number];
    return ahead / sizeof(Item);
  }
};
