// A scan along the last dim. The tensor is one run of memory, whose totals start afresh every n elements.
// A block holds a tile in registers. Each warp has a run of it, and scans 32 vectors at a time with shuffles.
#include "tree.cuh"

// More blocks on a multiprocessor would leave too few registers.
constexpr u32 SEATS = DTYPE::INFINITE == bfloat16::INFINITE ? 3 : 4;
constexpr u32 WARPS = THREADS / 32, ROUNDS = 8, SPAN = 16 / sizeof(Result), ROUND = 32 * SPAN, RUN = ROUNDS * ROUND, TILE = WARPS * RUN;

// A lane's terms of one round. Held as whole words, two 16-bit terms share a register.
struct Terms {
  Word<SPAN * sizeof(Bits)> words;

  DEVICE Sum operator[](u32 e) const {
    Pack<Bits, SPAN> terms;
    memcpy(&terms, &words, sizeof terms);
    return widen(terms.at[e]);
  }
};

KERNEL(THREADS) clear(u64* workspace, u64 words) { clear_words(workspace, words); }

// `since` counts the elements from the last fresh start to the warp's run. Returns the sum from the run's last fresh start on.
DEVICE Sum tail_of(const Terms (&terms)[ROUNDS], u32 since, u32 n) {
  const u32 end = since + RUN, length = end <= n ? RUN : (end - 1) % n + 1;
  const int from = int(RUN - least(length, RUN)) - int(lane_id() * SPAN);
  Sum sum = 0;
#pragma unroll
  for (int r = 0; r < ROUNDS; r++) {
    if (length < RUN && (r + 1) * ROUND + length <= RUN) continue;
    Sum own = 0;
    if (length + r * ROUND >= RUN) {
#pragma unroll
      for (int e = 0; e < SPAN; e++) own += terms[r][e];
    } else {
#pragma unroll
      for (int e = 0; e < SPAN; e++) own += int(r * ROUND + e) >= from ? terms[r][e] : 0;
    }
    sum += own;
  }
  return sum_of_lanes(sum);
}

DEVICE Pack<Result, SPAN> narrowed(const Sum (&sums)[SPAN]) {
  Pack<Result, SPAN> results;
#pragma unroll
  for (u32 e = 0; e < SPAN; e += 2) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Result) == 2) {
      u32 pair;
      if constexpr (IS_HALF) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(float(sums[e + 1])), "f"(float(sums[e])));
      else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(float(sums[e + 1])), "f"(float(sums[e])));
      memcpy(results.at + e, &pair, 4);
      continue;
    }
#endif
    results.at[e] = narrow(sums[e]), results.at[e + 1] = narrow(sums[e + 1]);
  }
  return results;
}

// The totals of one round. `since` is that of the lane's vector, and `carry` goes from round to round.
template <bool HAS_STARTS> DEVICE Pack<Result, SPAN> scan_round(const Terms& terms, u32 since, u32 n, u32 starts, Sum& carry) {
  const u32 until = !HAS_STARTS ? SPAN : since ? n - since : 0;
  starts = until < SPAN ? starts << until & ((1u << SPAN) - 1) : 0;
  Sum sums[SPAN];
#pragma unroll
  for (u32 e = 0; e < SPAN; e++) sums[e] = terms[e] + (e && !(starts >> e & 1) ? sums[e - 1] : Sum(-0.0));

  // A lane's tail takes in those of this many lanes before it, and the carry if there are not as many.
  const u32 reach = !HAS_STARTS ? 32 : starts ? 0 : divide_up(since, SPAN), lanes = least(reach, lane_id());
  Sum tail = sums[SPAN - 1];
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    const Sum below = __shfl_up_sync(ALL_LANES, tail, step);
    if (step <= lanes) tail += below;
  }
  if (reach > lane_id()) tail += carry;
  const Sum below = __shfl_up_sync(ALL_LANES, tail, 1), before = lane_id() ? below : carry;
  carry = __shfl_sync(ALL_LANES, tail, 31);
#pragma unroll
  for (u32 e = 0; e < SPAN; e++)
    if (e < until) sums[e] += before;
  return narrowed(sums);
}

// Bit i * n of `starts` is set.
KERNEL(THREADS, SEATS) scan_last_dim(const Bits* x, Result* out, i64 total, i64 length, u32 starts, u64* workspace) {
  __shared__ Sum tails[WARPS], levels[WARPS];
  if (workspace) warm_run(x, i64(blockIdx.x) * TILE, TILE, total);
  const u32 tile = take_ticket(workspace), offset = warp_id() * RUN + lane_id() * SPAN;
  const i64 first = i64(tile) * TILE;
  const u32 count = least<i64>(total - first, TILE);
  const bool is_whole = count == TILE && reinterpret_cast<u64>(x) % sizeof(Terms) == 0;
  x += first + offset, out += first + offset;

  Terms terms[ROUNDS];
  if (is_whole) {
#pragma unroll
    for (u32 r = 0; r < ROUNDS; r++) terms[r].words = __ldg(reinterpret_cast<const decltype(Terms::words)*>(x + r * ROUND));
  } else {
#pragma unroll
    for (u32 r = 0; r < ROUNDS; r++) {
      Bits loaded[SPAN];
#pragma unroll
      for (u32 e = 0; e < SPAN; e++) loaded[e] = offset + r * ROUND + e < count ? __ldg(x + r * ROUND + e) : 0;
      memcpy(terms + r, loaded, sizeof loaded);
    }
  }

  // Within a tile, a very long row looks like a shorter one that has its fresh start in the same place.
  const u64 whole_since = remainder_of(first, length);
  const u32 n = least<u64>(length, 4 * TILE), until = least<u64>(length - whole_since, 2 * TILE);
  const u32 tile_since = length == n || !whole_since ? whole_since : n - until, run_since = (tile_since + warp_id() * RUN) % n;
  const Sum tail = tail_of(terms, run_since, n);
  if (lane_id() == 0) tails[warp_id()] = tail;
  __syncthreads();
  // The sum of the `length` elements before the end of the first `warps` runs, as far as they lie in the tile.
  const auto within_tile = [&](u32 warps, u32 length) {
    return sum_of_lanes(lane_id() < warps && (warps - 1 - lane_id()) * RUN < length ? tails[lane_id()] : 0);
  };
  Sum carry = within_tile(warp_id(), run_since);

  if (workspace) {
    // Each warp gathers one level of the tree.
    const Leaf<5> leaf{tile, u32(divide(first - whole_since, TILE))};
    const u32 level = tile_since && tile_since + TILE <= n ? leaf.level() : 0;
    const auto gather = [&] {
      Sum sum = 0;
      if (const int other = leaf.publisher(warp_id(), lane_id()); other >= 0)
        while (!nodes_in(workspace)[other].read(sum)) {}
      sum = sum_of_lanes(sum);
      if (lane_id() == 0) levels[warp_id()] = sum;
    };
    if (warp_id() < level) gather();
    if (level) __syncthreads();
    if (warp_id() == WARPS - 1) {
      const Sum own = within_tile(WARPS, (tile_since + TILE - 1) % n + 1), below = sum_of_lanes(lane_id() < level ? levels[lane_id()] : 0);
      if (lane_id() == 0) nodes_in(workspace)[tile].publish(below + own);
    }
    if (warp_id() >= level) gather();
    __syncthreads();
    if (run_since > warp_id() * RUN) carry += sum_of_lanes(lane_id() < WARPS ? levels[lane_id()] : 0);
  }

  const u32 advance = ROUND % n;
  u32 since = (run_since + lane_id() * SPAN) % n, round_since = run_since;
#pragma unroll
  for (u32 r = 0; r < ROUNDS; r++) {
    const bool has_starts = !round_since || round_since + ROUND > n;
    const auto results = has_starts ? scan_round<true>(terms[r], since, n, starts, carry) : scan_round<false>(terms[r], 0, n, 0, carry);
    if (const u32 at = offset + r * ROUND; at + SPAN <= count) {
      *reinterpret_cast<Pack<Result, SPAN>*>(out + r * ROUND) = results;
    } else if (at < count) {
#pragma unroll
      for (u32 e = 0; e < SPAN; e++)
        if (at + e < count) out[r * ROUND + e] = results.at[e];
    }
    since = least(since + advance, since + advance - n), round_since = least(round_since + advance, round_since + advance - n);
  }
}
