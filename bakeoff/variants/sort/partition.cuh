// The first level of two_levels.cu: one block moves a segment of a row into the row's parts, a tile at a time.
#pragma once
#include "counting.cuh"

// What a row's sample shows. A part with a single key needs no more sorting if it is filled in order. There are such parts
// - where the keys lie close together: each key from `first` on has one, and the first and the last part take the others;
// - where few keys make up much of the row: each of those `frequent` keys has an odd part, with the others in between.
struct Survey {
  Key low, high;
  u32 frequent;  // 0 unless they have their own parts

  DEVICE bool is_narrow() const { return high - low < PARTS - 2; }
  DEVICE Key first() const { return low - least<Key>(low, (PARTS - 3 - (high - low)) / 2); }
  static DEVICE u32 part_of(Key key, Key first) { return key < first ? 0 : least<Key>(key - first, PARTS - 2) + 1; }
  DEVICE bool has_one_key(u32 part) const { return is_narrow() ? part && part < PARTS - 1 : frequent && part % 2; }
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

// Writes the outputs for the parts with one key, which is key_of(part), and lists the other items.
template <class PartAt, class KeyOf>
DEVICE void scatter_by_key(const Row& row, const Segment& segment, Survey survey, PartAt part_at, KeyOf key_of, Cursors cursors, Item* list) {
  scatter_stably<PARTS>(segment, cursors, [&](u32 i, u32) { return part_at(i); }, [](u32 part) { return part; },
                        [&](u32 rank, u32 part, u32 i, u32) {
    if (survey.has_one_key(part)) row.emit(rank, Item(key_of(part), i));
    else list[rank] = row.item(i);
  });
}
