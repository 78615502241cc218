// A top-k with a block or a thread block cluster for each row. It draws no sample, so no input is unlucky.
//
// The row is dealt into groups, and the best element of a group is its leader. If each of the C blocks has k / C leaders
// that meet a bound, then so do all k winners. One read finds the leaders. Only the groups whose leaders meet the bound
// are read again, or only a part of each, and each block orders the few elements that pass. The blocks then merge their lists.
#pragma once
#include "merge_lists.cuh"
#include "share.cuh"

constexpr u32 MOST_BLOCKS = 8;
// Up to this rank, a bound comes from the best leader in each of the 32 lanes. This many warps share the ranking.
constexpr u32 MOST_FROM_LANES = 20, RANKING_WARPS = least(THREADS / 32, 4);
// A share is full of ties if this many more groups than are wanted tie with the bound.
constexpr u32 SPARE_TIES = 32;
static_assert(VECTOR <= EACH, "every group can be listed");

// A thread has registers and code for this many survivors, which is what a bound usually leaves. More take a slower way.
constexpr int MOST_HELD = WHOLE || RAGGED ? EACH : CLUSTERED ? 2 : least(VECTOR, EACH);
// Up to this quota, a block's list of survivors is seldom long. Up to this k each block of a cluster keeps to its own bound.
constexpr u32 MOST_FOR_SHORT_LISTS = 8;

// How a row is shared. cluster.py packs it, and defines the macros CLUSTERED if `shift` is not 0, and WHOLE if no row is
// longer than `whole_up_to`.
struct Cluster {
  u32 shift;        // it has 2^shift blocks
  u32 room;         // see Merge
  u32 whole_up_to;  // a row of up to this many elements is its own list of survivors, in the first block
};

struct Shared {
  Select<THREADS> select;
  Pack<Key, RANKING_WARPS> bounds;  // the worst of them is the block's
  Key bounds_of_blocks[MOST_BLOCKS];
  Mailbox for_bounds, for_lists;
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

// The worst bound of the 2^shift blocks, or this block's own if `shift` is 0.
DEVICE Key agree_on_bound(Shared& shared, u32 shift, u32 rank) {
  __syncthreads();
  const Pack<Key, RANKING_WARPS> bounds = shared.bounds;
  Key bound = 0;
#pragma unroll
  for (int warp = 0; warp < RANKING_WARPS; warp++) bound = most(bound, bounds.at[warp]);
  if (!shift) return bound;
  if (warp_id() < 1u << shift && lane_id() == 0) shared.for_bounds.send(warp_id(), shared.bounds_of_blocks + rank, bound);
  shared.for_bounds.wait();
  return warp_max(shared.bounds_of_blocks[lane_id() & ((1u << shift) - 1)]);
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

// Takes room in a list for a thread's hits. Calls put(place, e) for each.
template <class Put> DEVICE void list_hits(u32 hits, u32& length, Put put) {
  if (!hits) return;
  u32 place = add_alone(length, __popc(hits));
#pragma unroll 1
  do put(place++, __ffs(hits) - 1);
  while (hits &= hits - 1);
}

// A list that overflows keeps only its length. The limit of `atomicInc` is there to keep the compiler from merging it.
template <int N> DEVICE void list_items(Shared& shared, const Item (&items)[N], u32 hits) {
  if (!hits) return;
  u32 place = N == 1 ? atomicInc(&shared.survivors, 1u << 31) : add_alone(shared.survivors, __popc(hits));
#pragma unroll
  for (int u = 0; u < N; u++) {
    if (hits >> u & 1 & place < CAPACITY) listed()[place] = items[u];
    place += hits >> u & 1;
  }
}

// Reads the listed groups and turns again.
DEVICE void list_survivors(Shared& shared, const Share& share, Key bound, u32 turns, u32 groups) {
  const auto list = [&](const auto& items, u32 present) {
    constexpr int N = sizeof items / sizeof(Item);
    Key keys[N];
#pragma unroll
    for (int u = 0; u < N; u++) keys[u] = items[u].key();
    list_items(shared, items, meeting(keys, bound) & present);
  };
  // The last threads take the turns, and the first ones the groups, so that both are read at once.
  if (NOTES_TURNS) share.for_each_batch(THREADS - 1 - threadIdx.x, listed_turns(shared), turns, IN_FLIGHT, list);
  // Where there is a thread for each element, it is quickest to use them all.
  if (!NOTES_TURNS && groups <= share.most_with_a_thread_each()) share.for_own_element(beside_list(), groups, list);
  else share.for_each_batch(threadIdx.x, beside_list(), groups, share.group_length(), list);
}

// Lists the first k items of the share that tie with the bound, since no later one can win.
__device__ __noinline__ void list_first_ties(Shared& shared, Share share, Key bound, u32 k) {
  __shared__ u32 sums[32];
  const u32 start = shared.survivors;
  u32 found = 0;
  for (u32 done = 0; found < k && done < share.vectors; done += IN_FLIGHT * share.stride) {
    const u32 first = share.first_vector + done;
    u32 ties[IN_FLIGHT] = {};
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; u++) {
      const u32 v = first + u * share.stride;
      const Vector loaded = share.vector(least(v, share.vectors - 1));
#pragma unroll
      for (int e = 0; e < VECTOR; e++) ties[u] |= (v < share.vectors & (to_key(loaded.at[e]) ^ share.row.flip) == bound) << e;
    }
#pragma unroll
    for (int u = 0; u < IN_FLIGHT; u++) {
      if (found >= k || !__syncthreads_or(ties[u])) continue;
      const Sums counts = block_sums(__popc(ties[u]), sums);
      for (u32 place = found + counts.before, left = ties[u]; left && place < least(k, CAPACITY - start); left &= left - 1)
        listed()[start + place++] = Item(bound, share.head + (first + u * share.stride) * VECTOR + __ffs(left) - 1);
      found += counts.total;
    }
  }
  if (threadIdx.x == 0) shared.survivors = start + least(found, k), shared.groups = 0;
  __syncthreads();
}

// Where a block's survivors overflow its list, it lists just the k best of its share.
__device__ __noinline__ void select_in_share(Shared& shared, Share share, Key bound, u32 k) {
  const auto each = [&](auto visit) {
    if (share.end_index() < share.row.n) visit(share.row.item(share.end_index()));
    for (u32 v = share.first_vector; v < share.vectors; v += share.stride) {
      const Vector loaded = share.vector(v);
#pragma unroll
      for (int e = 0; e < VECTOR; e++)
        if (const Item item = share.row.item(loaded.at[e], share.head + v * VECTOR + e); item.key() <= bound) visit(item);
    }
  };
  list_best(shared.select, each, ~0u, k);
  __syncthreads();
}

// Every block lists the survivors of its share, and returns their number. The 2^shift blocks agree on a bound.
// `prepare` is called while the block waits for its leaders.
template <class Lead, class Prepare>
DEVICE u32 find_survivors(Shared& shared, const Share& share, u32 shift, u32 quota, u32 k, Lead leaders_of, Prepare prepare) {
  const Row& row = share.row;
  u32 end_index;
  Bits end_bits;
  const Leaders leaders = leaders_of(share, [&] {
    end_index = share.end_index(), end_bits = end_index < row.n ? row.bits(end_index) : 0;
    if (threadIdx.x == 0) shared.bounds = {}, shared.turns = shared.groups = shared.survivors = 0;
    pad_list(0);
    prepare();
  });
  choose_bound(shared, leaders.keys, row.worst_key(), share.busy_threads(), quota);
  const Key bound = agree_on_bound(shared, shift, share.rank);

  const u32 own_groups = share.first_vector < share.vectors ? ~0u : 0, hits = meeting(leaders.keys, bound) & own_groups;
  const auto put_group = [&](u32 place, u32 e) { beside_list()[place] = share.group(e); };
  if (NOTES_TURNS && bound < leaders.runner_up && __popc(hits) <= 4)
    list_hits(hits, shared.turns, [&](u32 place, u32 e) { listed_turns(shared)[place] = share.turn(leaders, e); });
  else list_hits(hits, shared.groups, put_group);
  if (end_index < row.n) {
    const Item at_end[] = {row.item(end_bits, end_index)};
    list_items(shared, at_end, at_end[0].key() <= bound);
  }
  __syncthreads();

  // Every tie survives where they are few. Where they are many, the first are listed apart, and their groups are not read.
  Key limit = bound;
  u32 turns = NOTES_TURNS ? shared.turns : 0, groups = shared.groups;
  if (__builtin_expect(turns + groups > 2 * quota + SPARE_TIES, false)) {
    const u32 ahead = bound ? meeting(leaders.keys, bound - 1) & own_groups : 0;
    if (block_sums(__popc(hits ^ ahead), shared.select.sums).total > quota + SPARE_TIES) {
      list_first_ties(shared, share, limit--, k);
      list_hits(ahead, shared.groups, put_group);
      __syncthreads();
      turns = 0, groups = shared.groups;
    }
  }
  list_survivors(shared, share, limit, turns, groups);
  __syncthreads();
  const u32 found = shared.survivors;
  if (__builtin_expect(found <= CAPACITY, true)) return found;
  select_in_share(shared, share, bound, k);
  return k;
}

struct ByReading {
  template <class Meanwhile> DEVICE Leaders operator()(const Share& share, Meanwhile meanwhile) const {
    return share.find_leaders(meanwhile);
  }
};

// Calls emit(rank, item) for each winner, in the block that found it. A thread gets its leaders from `leaders_of`.
template <class Emit, class Lead = ByReading>
DEVICE void select_row(const Row& row, u32 k, Cluster cluster, bool sorted, Emit emit, Lead leaders_of = {}) {
  __shared__ Shared shared;
  const u32 shift = CLUSTERED ? cluster.shift : 0, rank = blockIdx.x & ((1u << shift) - 1);
  const u32 agreeing = k > MOST_FOR_SHORT_LISTS ? shift : 0, quota = ((k - 1) >> agreeing) + 1;
  if (RAGGED && row.n <= k) return rank ? void() : row.emit_all(k);
  const bool is_whole = WHOLE || (RAGGED && row.n <= cluster.whole_up_to), merges = CLUSTERED && !is_whole;
  const bool is_short = quota <= MOST_FOR_SHORT_LISTS;
  const Merge merge{shared.for_lists, shift, rank, cluster.room};
  const auto put = [=](u32 place, Item item) {
    if (merges) merge.sorted()[place] = item;
    else emit(place, item);
  };

  Item own[MOST_HELD];
  u32 count = row.n;
  if (!is_whole) {
    const auto prepare = [&] {
      if (!CLUSTERED) return;
      if (threadIdx.x == 0) {
        shared.for_lists.open(1u << shift), shared.for_bounds.open(1);
        if (agreeing) shared.for_bounds.announce(rank, u32(sizeof(Key)) << shift);
      }
      if (!is_short) merge.pad_lists();  // the blocks will exchange their bounds before their lists
      await_mailboxes();
    };
    count = find_survivors(shared, Share(row, shift, rank), agreeing, quota, k, leaders_of, prepare);
    if (merges && is_short && merge.short_lists(count, k, emit)) return;
    if (count > FEW) hold(own, listed(), count);
  } else if (rank) {
    return;
  } else if (count <= CAPACITY) {
    hold(own, row, count, [](u32 place) { return place; });
  } else {
    select_slowly(shared.select, row, nullptr, count, k);
    hold(own, listed(), count = k);
  }
  if (!is_whole && count <= FEW) rank_by_counting(listed(), count, k, put);
  else finish(shared.select, row, own, count, least(count, k), sorted || merges, put);
  if (merges && (is_short || !merge.sorted_lists(least(count, k), k, emit)))
    Merge::long_lists(merge, !is_short, least(count, k), k, emit);
}
