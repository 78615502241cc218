// A counting sort of long rows. Each block counts how many elements of its segment fall into each part of the row,
// the counts are summed, and the block then moves its segment into those parts, a tile at a time.
#pragma once
#include "../common/ordering/sample_sort.cuh"

// A thread keeps the counts of two neighbouring parts, as the halves of a word.
constexpr u32 PARTS = 2 * THREADS, WARPS = THREADS / 32;

struct Segments {
  u32* counts;  // [row][count][parts]; then how many each part got from earlier segments
  u32* totals;  // [row][parts]
  u32 count, length;
  u32 parts;  // at most PARTS

  // By a block for each segment.
  DEVICE void store(const u32* of_part) const {
    for (u32 part = threadIdx.x; part < parts; part += THREADS) counts[u64(blockIdx.x) * parts + part] = of_part[part];
  }

  // By a block for every 8 parts of a row, with 8 threads for a run of segments.
  DEVICE void sum() const {
    constexpr u32 ACROSS = 8, RUNS = THREADS / ACROSS, IN_FLIGHT = 16;
    __shared__ u32 of_run[RUNS][ACROSS];
    const u32 number = blockIdx.x / (parts / ACROSS), column = threadIdx.x % ACROSS, part = blockIdx.x % (parts / ACROSS) * ACROSS + column;
    const u32 run = threadIdx.x / ACROSS, each = divide_up(count, RUNS), begin = run * each, end = least(begin + each, count);
    u32* of_part = counts + u64(number) * count * parts + part;
    const auto for_each_count = [&](auto visit) {
#pragma unroll 1
      for (u32 first = begin; first < end; first += IN_FLIGHT) {
        u32 loaded[IN_FLIGHT];
#pragma unroll
        for (u32 u = 0; u < IN_FLIGHT; u++) loaded[u] = of_part[least(first + u, end - 1) * parts];
#pragma unroll
        for (u32 u = 0; u < IN_FLIGHT; u++)
          if (first + u < end) visit(first + u, loaded[u]);
      }
    };
    join_chain();
    u32 total = 0;
    for_each_count([&](u32, u32 of_segment) { total += of_segment; });
    of_run[run][column] = total;
    __syncthreads();
    u32 before = 0;
    for (u32 earlier = 0; earlier < run; earlier++) before += of_run[earlier][column];
    if (run == RUNS - 1) totals[u64(number) * parts + part] = before + total;
    for_each_count([&](u32 segment, u32 of_segment) { of_part[segment * parts] = before, before += of_segment; });
  }
};

// The block's share of a row.
struct Segment {
  u32 number, begin, end;

  DEVICE Segment(const Segments& segments, u32 n)
      : number(blockIdx.x / segments.count), begin(blockIdx.x % segments.count * segments.length),
        end(begin + least(segments.length, n - begin)) {}
};

// Where the thread's two parts take their next items from the block's segment. A thread past the last part holds garbage.
struct Cursors {
  u32 next[2];

  DEVICE Cursors(const Segments& segments, u32 number) {
    __shared__ u32 sums[32];
    const u32 even = least(2 * threadIdx.x, segments.parts - 2);
    const u32* totals = segments.totals + u64(number) * segments.parts + even;
    const u32* earlier = segments.counts + u64(blockIdx.x) * segments.parts + even;
    next[0] = earlier[0], next[1] = earlier[1] + totals[0];
    const u32 start = block_sums(totals[0] + totals[1], sums).before;
    next[0] += start, next[1] += start;
  }

  // Takes a tile's counts, and returns the parts' starts within the tile. Adding `shifts[part]` to a place in the tile
  // gives the place in the row, after the next barrier.
  DEVICE u32 advance(u32 counts, u32* shifts, u32* sums) {
    const u32 even = counts % 65536, odd = counts / 65536, start = block_sums(even + odd, sums).before;
    shifts[2 * threadIdx.x] = next[0] - start, shifts[2 * threadIdx.x + 1] = next[1] - start - even;
    next[0] += even, next[1] += odd;
    return start | (start + even) << 16;
  }
};

// The lanes that have the same part as this one.
template <u32 USED> DEVICE u32 lanes_alike(u32 part) {
  u32 alike = ALL_LANES;
#pragma unroll
  for (u32 bit = 1; bit < USED; bit *= 2) {
    u32 agreeing;
#ifdef __CUDA_ARCH__
    // The compiler takes twice as many instructions.
    asm volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }" : "=r"(agreeing) : "r"(part & bit));
#else
    agreeing = __ballot_sync(ALL_LANES, part & bit) ^ (part & bit ? 0 : ALL_LANES);
#endif
    alike &= agreeing;
  }
  return alike;
}

// Keeps the order within each part. An element is known by label_at(index, position in its tile), which has 16 bits, and
// part_of(label) is below USED. Calls put(rank, label, index, position in its tile) for each.
template <u32 USED, class LabelAt, class PartOf, class Put>
DEVICE void scatter_stably(const Segment& segment, Cursors cursors, LabelAt label_at, PartOf part_of, Put put) {
  struct Shared {
    u32 marks[TILE];  // label | position in the tile << 16
    u32 of_warp[WARPS][USED / 2];  // counts, then starts
    u32 shifts[PARTS], sums[32];
  };
  Shared& shared = shared_as<Shared>();
  u16* const own_warps = reinterpret_cast<u16*>(shared.of_warp[warp_id()]);
  const auto own_position = [](int e) { return (warp_id() * EACH + e) * 32 + lane_id(); };
  const bool keeps_counts = 2 * threadIdx.x < USED;
#pragma unroll 1
  for (u32 first = segment.begin; first < segment.end; first += TILE) {
    const u32 in_tile = least(segment.end - first, TILE);
    u32 labels[EACH];
#pragma unroll
    for (int e = 0; e < EACH; e++) labels[e] = label_at(first + least(own_position(e), in_tile - 1), own_position(e));
#pragma unroll
    for (u32 pair = 0; pair < USED / 2; pair += 32) shared.of_warp[warp_id()][pair + lane_id()] = 0;

    // What lies past the segment's end ranks last.
    u32 places[EACH];  // part | the number ahead in the warp << 16
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      const u32 part = opaque(part_of(labels[e]) | (own_position(e) < in_tile ? 0 : USED - 1));
      const u32 alike = lanes_alike<USED>(part), in_lower_lanes = __popc(alike & ((1u << lane_id()) - 1));
      __syncwarp();
      const u32 earlier = own_warps[part];
      __syncwarp();
      if (in_lower_lanes == 0) own_warps[part] = earlier + __popc(alike);
      places[e] = part | (earlier + in_lower_lanes) << 16;
    }
    __syncthreads();

    u32 counts = 0;
#pragma unroll
    for (u32 warp = 0; keeps_counts && warp < WARPS; warp++) counts += shared.of_warp[warp][threadIdx.x];
    u32 starts = cursors.advance(counts, shared.shifts, shared.sums);
#pragma unroll
    for (u32 warp = 0; keeps_counts && warp < WARPS; warp++) {
      const u32 of_warp = shared.of_warp[warp][threadIdx.x];
      shared.of_warp[warp][threadIdx.x] = starts;
      starts += of_warp;
    }
    __syncthreads();
#pragma unroll
    for (int e = 0; e < EACH; e++) shared.marks[own_warps[places[e] % 65536] + places[e] / 65536] = labels[e] | own_position(e) << 16;
    __syncthreads();

#pragma unroll 4
    for (u32 place = threadIdx.x; place < in_tile; place += THREADS) {
      const u32 label = shared.marks[place] % 65536, position = shared.marks[place] / 65536;
      put(shared.shifts[part_of(label)] + place, label, first + position, position);
    }
    __syncthreads();
  }
}
