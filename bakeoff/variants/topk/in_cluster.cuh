// A top-k with a block or a thread block cluster for each row. It draws no sample, so no input is unlucky.
//
// The row is dealt into groups, and the best element of a group is its leader. If each of the C blocks has k / C leaders
// that meet a bound, then so do all k winners. One read finds the leaders. Only the groups whose leaders meet the bound
// are read again, or only a part of each, and the cluster's first block finishes among the few elements that pass.
#pragma once
#include "../common/device/cluster.cuh"
#include "finish.cuh"
#include "share.cuh"

constexpr u32 MOST_BLOCKS = 8;
// Up to this rank, a bound comes from the best leader in each of the 32 lanes. This many warps share the ranking.
constexpr u32 MOST_FROM_LANES = 20, RANKING_WARPS = least(THREADS / 32, 4);
// Where the blocks' k best are no more than this in all, each block keeps to its own bound, which saves a meeting.
constexpr u32 MOST_UNSHARED = 96;
// A share is full of ties if this many more groups than are wanted tie with the bound.
constexpr u32 SPARE_TIES = 32;
static_assert(VECTOR <= EACH, "every group can be listed");

struct Shared {
  Select<THREADS> select;
  Pack<Key, RANKING_WARPS> bounds;  // the worst of them is the block's
  Key agreed_bound;
  u32 turns, groups, survivors;  // counts
};

// The bins are free once the bound is known. They have room for four turns a thread.
DEVICE u32* listed_turns(Shared& shared) { return shared.select.bins[0].at; }

template <int N> DEVICE Key best_of(const Key (&keys)[N]) {
  Key best = keys[0];
#pragma unroll
  for (int e = 1; e < N; e++) best = least(best, keys[e]);
  return best;
}

DEVICE void bound_from_lanes(Shared& shared, Key best, u32 quota) {
  Key* bests = reinterpret_cast<Key*>(shared.select.bins);
  bests[threadIdx.x] = best;
  __syncthreads();
  if (warp_id() >= RANKING_WARPS) return;
#pragma unroll
  for (int warp = 0; warp < THREADS / 32; warp++) best = least(best, bests[warp * 32 + lane_id()]);
  Key bound = 0;
#pragma unroll
  for (int turn = 0; turn < 32 / RANKING_WARPS; turn++) {
    const Key candidate = __shfl_sync(ALL_LANES, best, turn * RANKING_WARPS + warp_id());
    if (__popc(__ballot_sync(ALL_LANES, best < candidate)) < quota) bound = most(bound, candidate);
  }
  if (lane_id() == 0) shared.bounds.at[warp_id()] = bound;
}

// The worst leader in the bucket that completes the quota.
template <int N> DEVICE bool bound_from_buckets(Shared& shared, const Key (&leaders)[N], Key worst, u32 quota) {
  const Buckets<THREADS> buckets{shared.select};
  Item own[N];
  u32 places[N];
#pragma unroll
  for (int e = 0; e < N; e++) own[e] = Item(leaders[e], position(e));
  if (!buckets.count(own, N * THREADS, worst, quota, places)) return false;
  Key bound = 0;
#pragma unroll
  for (int e = 0; e < N; e++)
    if (const Bucket bucket = buckets[places[e] % 65536]; quota - 1 - bucket.begin() < bucket.size()) bound = most(bound, leaders[e]);
  if (bound) atomicMax(&shared.bounds.at[warp_id() % RANKING_WARPS], bound);
  return true;
}

// For leaders that crowd a bucket.
__device__ __noinline__ void bound_by_narrowing(Shared& shared, Pack<Key, VECTOR> leaders, u32 quota) {
  const auto each = [&](auto visit) {
#pragma unroll
    for (int e = 0; e < VECTOR; e++) visit(leaders.at[e]);
  };
  const Key bound = shared.select.narrow(each, THREADS * VECTOR, quota, quota / 4).high;
  if (threadIdx.x == 0) shared.bounds.at[0] = bound;
}

// Leaves in `shared.bounds` a key that `quota` of the block's leaders meet. The fewer are wanted, the fewer are ranked.
// An empty group has the worst key, and with that as the bound everything survives.
DEVICE void choose_bound(Shared& shared, const Key (&leaders)[VECTOR], Key worst, u32 busy, u32 quota) {
  const Key best[] = {best_of(leaders)};
  if (quota <= MOST_FROM_LANES) return bound_from_lanes(shared, best[0], quota);
  if (3 * quota > busy ? bound_from_buckets(shared, leaders, worst, quota) : bound_from_buckets(shared, best, worst, quota)) return;
  Pack<Key, VECTOR> copy;
  memcpy(&copy, leaders, sizeof copy);
  bound_by_narrowing(shared, copy, quota);
}

// The worst bound of the first 2^shift blocks, or this block's own if `shift` is 0.
DEVICE Key agree_on_bound(Shared& shared, u32 shift) {
  if (shift) {
    cluster_sync();
    // A block serves only one read from another in five cycles, so one warp reads for all.
    if (warp_id() == 0) {
      const Key bound = warp_max(*in_block(&shared.bounds.at[lane_id() % RANKING_WARPS], lane_id() / RANKING_WARPS & ((1u << shift) - 1)));
      if (lane_id() == 0) shared.agreed_bound = bound;
    }
  }
  __syncthreads();
  if (shift) return shared.agreed_bound;
  const Pack<Key, RANKING_WARPS> bounds = shared.bounds;
  Key bound = 0;
#pragma unroll
  for (int warp = 0; warp < RANKING_WARPS; warp++) bound = most(bound, bounds.at[warp]);
  return bound;
}

// Bit e says whether key e meets the bound.
template <int N> DEVICE u32 meeting(const Key (&keys)[N], Key bound) {
  u32 hits = 0;
#pragma unroll
  for (int e = 0; e < N; e++)
    if (keys[e] <= bound) hits |= 1u << e;
  return hits;
}

// For an atomic that few lanes make. Its address is disguised, or the compiler would spend 250 cycles on merging theirs.
DEVICE u32 add_alone(u32& counter, u32 count) { return atomicAdd(&counter + (opaque(count) >> 31), count); }

// Takes room in a list for a thread's hits, of which it has up to N. Calls put(place, e) for each.
template <int N, class Put> DEVICE void list_hits(u32 hits, u32& length, Put put) {
  if (!hits) return;
  u32 place = add_alone(length, __popc(hits));
#pragma unroll
  for (int e = 0; e < N; e++)
    if (hits >> e & 1) put(place++, e);
}

// Reads the listed groups and turns again. A list of survivors that overflows keeps only its length.
DEVICE void list_survivors(Shared& shared, const Share& share, Key bound) {
  const auto list = [&](const auto& items, u32 present) {
    constexpr int N = sizeof items / sizeof(Item);
    Key keys[N];
#pragma unroll
    for (int u = 0; u < N; u++) keys[u] = items[u].key();
    list_hits<N>(meeting(keys, bound) & present, shared.survivors, [&](u32 place, u32 u) {
      if (place < CAPACITY) listed()[place] = items[u];
    });
  };
  // The last threads take the turns, and the first ones the groups, so that both are read at once.
  if (NOTES_TURNS) share.for_each_batch<BATCH>(THREADS - 1 - threadIdx.x, listed_turns(shared), shared.turns, IN_FLIGHT, list);
  // Where there is a thread for each element, it is quickest to use them all.
  if (!NOTES_TURNS && share.has_a_thread_each(shared.groups)) share.for_each_batch<1>(threadIdx.x, beside_list(), shared.groups, share.group_length(), list);
  else share.for_each_batch<BATCH>(threadIdx.x, beside_list(), shared.groups, share.group_length(), list);
}

// Lists the first k items of the share that tie with the bound, since no later one can win.
__device__ __noinline__ void list_first_ties(Shared& shared, Share share, Key bound, u32 k) {
  __shared__ u32 sums[32];
  const u32 start = shared.survivors;
  u32 found = 0;
  for (u32 done = 0; found < k && done < share.vectors; done += IN_FLIGHT * share.stride()) {
    const u32 first = share.first_vector() + done;
    u32 ties[IN_FLIGHT] = {};
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; u++) {
      const u32 v = first + u * share.stride();
      const Vector loaded = share.vector(least(v, share.vectors - 1));
#pragma unroll
      for (int e = 0; e < VECTOR; e++) ties[u] |= (v < share.vectors & (to_key(loaded.at[e]) ^ share.row.flip) == bound) << e;
    }
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; u++) {
      if (found >= k || !__syncthreads_or(ties[u])) continue;
      const Sums counts = block_sums(__popc(ties[u]), sums);
      for (u32 place = found + counts.before, left = ties[u]; left && place < k; left &= left - 1)
        listed()[start + place++] = Item(bound, share.head + (first + u * share.stride()) * VECTOR + __ffs(left) - 1);
      found += counts.total;
    }
  }
  if (threadIdx.x == 0) shared.survivors = start + least(found, k), shared.turns = shared.groups = 0;
  __syncthreads();
}

// Where a block's survivors overflow its list, it lists just the k best of its share.
__device__ __noinline__ void select_in_share(Shared& shared, Share share, Key bound, u32 k) {
  const auto each = [&](auto visit) {
    if (share.end_index() < share.row.n) visit(share.row.item(share.end_index()));
    for (u32 v = share.first_vector(); v < share.vectors; v += share.stride()) {
      const Vector loaded = share.vector(v);
#pragma unroll
      for (int e = 0; e < VECTOR; e++)
        if (const Item item = share.row.item(loaded.at[e], share.head + v * VECTOR + e); item.key() <= bound) visit(item);
    }
  };
  list_best(shared.select, each, ~0u, k);
  if (threadIdx.x == 0) shared.survivors = k;
  __syncthreads();
}

// Where the blocks' lists together overflow the first one's, that block lists their k best. Its own are the first `count`.
__device__ __noinline__ void select_in_lists(Shared& shared, u32 blocks, u32 count, u32 total, u32 k) {
  Item own[EACH];
  hold(own, listed(), count);
  const auto each = [&](auto visit) {
    each_held<THREADS>(own, count)(visit);
    for (u32 rank = 1; rank < blocks; rank++) {
      const u32 length = *in_block(&shared.survivors, rank);
      for (u32 i = threadIdx.x; i < length; i += THREADS) visit(in_block(listed(), rank)[i]);
    }
  };
  list_best(shared.select, each, total, k);
  __syncthreads();
}

// The first block appends the others' lists to the `count` items of its own, and returns the length of all.
// A warp copies a run of one list at a time, and asks for the first items before it knows whether there are any.
DEVICE u32 join_lists(Shared& shared, u32 shift, u32 count, u32 k) {
  constexpr u32 WARPS = THREADS / 32, RUN = 32 * BATCH;
  const u32 others = (1u << shift) - 1, step = most(WARPS >> shift, 1u) * RUN;
#pragma unroll 1
  for (u32 turn = warp_id(); turn < most(WARPS, others + 1); turn += WARPS) {
    if (!(turn & others)) continue;
    const Item* list = in_block(listed(), turn & others);
    const u32 length = *in_block(&shared.survivors, turn & others);
    u32 first = (turn >> shift) * RUN;
    Item items[BATCH] = {list[first + lane_id()]};
#pragma unroll 1
    for (; first < length; first += step) {
      const u32 own = first + lane_id();
#pragma unroll
      for (int u = 0; u < BATCH; u++)
        if ((u || first >= step) && own + 32 * u < length) items[u] = list[own + 32 * u];
      const u32 start = shuffle(lane_id() ? 0 : add_alone(shared.survivors, least(length - first, RUN)), 0);
#pragma unroll
      for (int u = 0; u < BATCH; u++)
        if (const u32 place = start + lane_id() + 32 * u; own + 32 * u < length && place < CAPACITY) listed()[place] = items[u];
    }
  }
  __syncthreads();
  const u32 total = shared.survivors;
  if (total > CAPACITY) select_in_lists(shared, others + 1, count, total, k);
  return total > CAPACITY ? k : total;
}

// Every block lists the survivors of its share, and returns their number. The 2^shift blocks agree on a bound.
DEVICE u32 find_survivors(Shared& shared, const Share& share, u32 shift, u32 quota, u32 k) {
  const Row& row = share.row;
  const u32 end_index = share.end_index();
  const Bits end_bits = end_index < row.n ? row.bits(end_index) : 0;
  if (threadIdx.x == 0) shared.bounds = {}, shared.turns = shared.groups = shared.survivors = 0;
  pad_list(0);
  const Leaders leaders = share.find_leaders();
  choose_bound(shared, leaders.keys, row.worst_key(), share.busy_threads(), quota);
  const Key bound = agree_on_bound(shared, shift);

  const u32 own_groups = share.first_vector() < share.vectors ? ~0u : 0, hits = meeting(leaders.keys, bound) & own_groups;
  const auto put_group = [&](u32 place, u32 e) { beside_list()[place] = share.group(e); };
  if (NOTES_TURNS && bound < leaders.runner_up && __popc(hits) <= 4)
    list_hits<VECTOR>(hits, shared.turns, [&](u32 place, u32 e) { listed_turns(shared)[place] = share.turn(leaders, e); });
  else list_hits<VECTOR>(hits, shared.groups, put_group);
  if (end_index < row.n)
    if (const Item item = row.item(end_bits, end_index); item.key() <= bound)
      list_hits<1>(1, shared.survivors, [&](u32 place, u32) { listed()[place] = item; });
  __syncthreads();

  // Every tie survives where they are few. Where they are many, the first are listed apart, and their groups are not read.
  Key limit = bound;
  if (NOTES_TURNS * shared.turns + shared.groups > 2 * quota + SPARE_TIES) {
    const u32 ahead = bound ? meeting(leaders.keys, bound - 1) & own_groups : 0;
    if (block_sums(__popc(hits ^ ahead), shared.select.sums).total > quota + SPARE_TIES) {
      list_first_ties(shared, share, limit--, k);
      list_hits<VECTOR>(ahead, shared.groups, put_group);
      __syncthreads();
    }
  }
  list_survivors(shared, share, limit);
  __syncthreads();
  const u32 found = shared.survivors;
  if (found > CAPACITY) select_in_share(shared, share, bound, k);
  return found > CAPACITY ? k : found;
}

// The first block calls emit(rank, item) for each winner. A row of up to `whole_up_to` elements is its own list of survivors.
template <class Emit> DEVICE void select_row(const Row& row, u32 k, u32 shift, u32 whole_up_to, bool sorted, Emit emit) {
  __shared__ Shared shared;
  const u32 rank = blockIdx.x & ((1u << shift) - 1);
  if (RAGGED && row.n <= k) return rank ? void() : row.emit_all(k);
  // The first lines are asked for at once, some eighty instructions before the loads. Long shares gain nothing by it.
  if (!NOTES_TURNS) warm_line(row, rank * THREADS + threadIdx.x);
  const Share share(row, shift, rank);
  const u32 agreeing = k <= MOST_FROM_LANES && k << shift <= MOST_UNSHARED ? 0 : shift, quota = ((k - 1) >> agreeing) + 1;

  u32 count = row.n;
  bool is_listed = true;
  if (row.n > whole_up_to && quota <= THREADS * VECTOR) {
    count = find_survivors(shared, share, agreeing, quota, k);
    if (shift) {
      // The other blocks must stay until the first has read their lists.
      cluster_sync();
      if (rank) return cluster_sync();
      count = join_lists(shared, shift, count, k);
      cluster_arrive();
    }
    if (count <= FEW) return rank_by_counting(listed(), count, k, emit);
  } else if (rank) {
    return;
  } else if (count <= CAPACITY) {
    is_listed = false;
  } else {
    select_slowly(shared.select, row, nullptr, count, k);
    count = k;
  }
  Item own[EACH];
  if (is_listed) hold(own, listed(), count);
  else hold(own, row, count, [](u32 place) { return place; });
  finish(shared.select, row, own, count, k, sorted, emit);
}
