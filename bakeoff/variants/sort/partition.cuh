// The first level of two_levels.cu: one block moves a segment of a row into the row's parts, a tile at a time.
#pragma once
#include "../common/ordering/sample_sort.cuh"

// A thread keeps the counts of two neighbouring parts, as the halves of a word.
constexpr u32 PARTS = 2 * THREADS, WARPS = THREADS / 32;

// Where a sample's keys lie close together, each key from `low` on has a part of its own. Those parts need no more
// sorting if they are filled in order. The first and the last part take the keys on either side of the window.
struct Window {
  Key low, high;  // of the sample

  DEVICE bool is_narrow() const { return high - low < PARTS - 2; }
  DEVICE Key first() const { return low - least<Key>(low, (PARTS - 3 - (high - low)) / 2); }
  static DEVICE u32 part_of(Key key, Key first) { return key < first ? 0 : least<Key>(key - first, PARTS - 2) + 1; }
};

// Where the thread's two parts take their next items from this segment.
struct Cursors {
  u32 next[2];

  // Takes a tile's counts, and returns the parts' starts within the tile. Adding `shifts[part]` to a place in the tile
  // gives the place in the row, after the next barrier.
  DEVICE u32 advance(u32 counts, u32* shifts, u32* sums) {
    const u32 even = counts % 65536, odd = counts / 65536, start = block_sums(even + odd, sums).before;
    shifts[2 * threadIdx.x] = next[0] - start, shifts[2 * threadIdx.x + 1] = next[1] - start - even;
    next[0] += even, next[1] += odd;
    return start | (start + even) << 16;
  }
};

// `part_of` holds each element's part. Within a part, the items come in no order.
DEVICE void scatter_by_splitters(const Row& row, u32 begin, u32 end, const u16* part_of, Cursors cursors, Item* list) {
  struct Shared {
    Item items[TILE];
    u16 parts[TILE];
    u32 counts[THREADS], starts[THREADS], shifts[PARTS], sums[32];
  };
  Shared& shared = shared_as<Shared>();
  shared.counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 1
  for (u32 first = begin; first < end; first += TILE) {
    const u32 in_tile = least(end - first, TILE);
    Bits bits[EACH];
    u32 places[EACH];  // part | the number that arrived earlier << 16
#pragma unroll
    for (int e = 0; e < EACH; e++) places[e] = position(e) < in_tile ? part_of[first + position(e)] : 0;
#pragma unroll
    for (int e = 0; e < EACH; e++) bits[e] = position(e) < in_tile ? row.bits(first + position(e)) : 0;
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      const u32 half = places[e] % 2 * 16;
      if (position(e) < in_tile) places[e] |= atomicAdd(&shared.counts[places[e] / 2], 1u << half) >> half << 16;
    }
    __syncthreads();
    shared.starts[threadIdx.x] = cursors.advance(shared.counts[threadIdx.x], shared.shifts, shared.sums);
    shared.counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      if (position(e) >= in_tile) break;
      const u32 part = places[e] % 65536, place = reinterpret_cast<const u16*>(shared.starts)[part] + places[e] / 65536;
      shared.items[place] = row.item(bits[e], first + position(e)), shared.parts[place] = part;
    }
    __syncthreads();
#pragma unroll
    for (int e = 0; e < EACH; e++)
      if (position(e) < in_tile) list[shared.shifts[shared.parts[position(e)]] + position(e)] = shared.items[position(e)];
  }
}

// The lanes that have the same part as this one.
DEVICE u32 lanes_alike(u32 part) {
  u32 alike = ALL_LANES;
#pragma unroll
  for (u32 bit = 1; bit < PARTS; bit *= 2) alike &= __ballot_sync(ALL_LANES, part & bit) ^ (part & bit ? 0 : ALL_LANES);
  return alike;
}

// A stable counting sort. It writes the outputs for the keys within the window, and lists the other items.
DEVICE void scatter_by_key(const Row& row, u32 begin, u32 end, Key first_key, Cursors cursors, Item* list) {
  struct Shared {
    u32 marks[TILE];  // part | position in the tile << 16
    u32 of_warp[WARPS][THREADS];  // counts, then starts
    u32 shifts[PARTS], sums[32];
  };
  Shared& shared = shared_as<Shared>();
  u16* const own_warps = reinterpret_cast<u16*>(shared.of_warp[warp_id()]);
  const auto own_position = [](int e) { return (warp_id() * EACH + e) * 32 + lane_id(); };
#pragma unroll 1
  for (u32 first = begin; first < end; first += TILE) {
    const u32 in_tile = least(end - first, TILE);
    Bits bits[EACH];
#pragma unroll
    for (int e = 0; e < EACH; e++) bits[e] = own_position(e) < in_tile ? row.bits(first + own_position(e)) : 0;
    for (u32 pair = lane_id(); pair < THREADS; pair += 32) shared.of_warp[warp_id()][pair] = 0;

    // What lies past the segment's end ranks last.
    u32 places[EACH];  // part | the number ahead in the warp << 16
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      const u32 part = own_position(e) < in_tile ? Window::part_of(row.item(bits[e], 0).key(), first_key) : PARTS - 1;
      const u32 alike = lanes_alike(part), in_lower_lanes = __popc(alike & ((1u << lane_id()) - 1));
      __syncwarp();
      const u32 earlier = own_warps[part];
      __syncwarp();
      if (in_lower_lanes == 0) own_warps[part] = earlier + __popc(alike);
      places[e] = part | (earlier + in_lower_lanes) << 16;
    }
    __syncthreads();

    u32 counts = 0;
#pragma unroll
    for (u32 warp = 0; warp < WARPS; warp++) counts += shared.of_warp[warp][threadIdx.x];
    u32 starts = cursors.advance(counts, shared.shifts, shared.sums);
#pragma unroll
    for (u32 warp = 0; warp < WARPS; warp++) {
      const u32 of_warp = shared.of_warp[warp][threadIdx.x];
      shared.of_warp[warp][threadIdx.x] = starts;
      starts += of_warp;
    }
    __syncthreads();
#pragma unroll
    for (int e = 0; e < EACH; e++)
      shared.marks[own_warps[places[e] % 65536] + places[e] / 65536] = places[e] % 65536 | own_position(e) << 16;
    __syncthreads();

#pragma unroll 4
    for (u32 place = threadIdx.x; place < in_tile; place += THREADS) {
      const u32 part = shared.marks[place] % 65536, index = first + shared.marks[place] / 65536, rank = shared.shifts[part] + place;
      if (part == 0 || part == PARTS - 1) list[rank] = row.item(index);
      else row.emit(rank, Item(first_key + (part - 1), index));
    }
  }
}
