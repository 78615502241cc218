// A top-k in one launch, with a thread block cluster for each row. It draws no sample, so no input is unlucky.
//
// The row is dealt into groups, and the best element of a group is its leader. If each of the C blocks has k / C leaders
// that meet a bound, then so do all k winners. One read finds the leaders. Only the groups whose leaders meet the bound
// are read again, from the cache, and the cluster's first block finishes among the few elements that pass.
#pragma once
#include "../common/device/cluster.cuh"
#include "finish.cuh"

constexpr u32 MOST_BLOCKS = 8;
constexpr int IN_FLIGHT = 8, BATCH = 4;
// Up to this rank, a bound comes from the best leader in each of the 32 lanes.
constexpr u32 MOST_FROM_LANES = 20;
// A share is full of ties if this many more groups than are wanted tie with the bound.
constexpr u32 SPARE_TIES = 32;

// Element by element, the one that ranks ahead. A NaN may lose its payload.
DEVICE Vector better(Vector a, Vector b, Key flip) {
#ifdef __CUDA_ARCH__
  if constexpr (IS_FLOAT && !WIDE) {
    u32 x[4], y[4];
    memcpy(x, &a, sizeof a), memcpy(y, &b, sizeof b);
#define BETTER(type)                                                   \
  if (flip) asm("max.NaN." type " %0, %0, %1;" : "+r"(x[w]) : "r"(y[w])); \
  else asm("min." type " %0, %0, %1;" : "+r"(x[w]) : "r"(y[w]))
#pragma unroll
    for (int w = 0; w < 4; w++) {
      if constexpr (KEY_BITS == 32) { BETTER("f32"); }
      else if constexpr (DTYPE::INFINITE == float16::INFINITE) { BETTER("f16x2"); }
      else { BETTER("bf16x2"); }
    }
    memcpy(&a, x, sizeof a);
    return a;
  }
#endif
#pragma unroll
  for (int e = 0; e < VECTOR; e++)
    if ((to_key(b.at[e]) ^ flip) < (to_key(a.at[e]) ^ flip)) a.at[e] = b.at[e];
  return a;
}

// A block's share of a row. The row's aligned vectors are dealt to the blocks 32 at a time, so that all see alike values.
// A group is one element of each vector that one thread reads. The few elements at the row's ends are in no group.
struct Share {
  Row row;
  u32 shift, rank;  // the cluster has 2^shift blocks
  u32 head, vectors;

  DEVICE Share(const Row& row, u32 shift, u32 rank) : row(row), shift(shift), rank(rank) {
    head = row.step == 1 ? least(row.unaligned(0), row.n) : 0;
    vectors = (row.n - head) / VECTOR;
  }

  DEVICE u32 stride() const { return THREADS << shift; }
  DEVICE u32 first_vector(u32 thread) const { return (thread / 32 << shift | rank) * 32 + thread % 32; }
  // How many threads have a vector, in the block that has fewest.
  DEVICE u32 busy_threads() const { return least<u32>(shift ? vectors >> shift & ~31u : vectors, THREADS); }

  // The element at the row's ends that falls to this thread, if it is below n.
  DEVICE u32 end_index() const { return rank ? row.n : threadIdx.x < head ? threadIdx.x : threadIdx.x + vectors * VECTOR; }

  DEVICE Vector vector(u32 v) const {
    if (row.step == 1) return load_vector(row.x + head + v * VECTOR);
    Vector loaded;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) loaded.at[e] = row.bits(v * VECTOR + e);
    return loaded;
  }

  DEVICE void find_leaders(Key (&leaders)[VECTOR]) const {
    Vector best;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) best.at[e] = from_key(row.worst_key() ^ row.flip);
    if (row.step == 1) {
#pragma unroll 1
      for (u32 first = first_vector(threadIdx.x); first < vectors; first += IN_FLIGHT * stride()) {
        Vector loaded[IN_FLIGHT];
#pragma unroll
        for (int u = 0; u < IN_FLIGHT; u++) {
          const u32 v = first + u * stride();
          loaded[u] = v < vectors ? load_vector(row.x + head + v * VECTOR) : best;
        }
#pragma unroll
        for (int u = 0; u < IN_FLIGHT; u++) best = better(best, loaded[u], row.flip);
      }
    } else {
#pragma unroll 1
      for (u32 v = first_vector(threadIdx.x); v < vectors; v += stride()) best = better(best, vector(v), row.flip);
    }
#pragma unroll
    for (int e = 0; e < VECTOR; e++) leaders[e] = to_key(best.at[e]) ^ row.flip;
  }

  // The block visits each item of these groups once, BATCH to a thread at a time, with padding for any that are missing.
  // Neighbouring threads take neighbouring groups. A warp stays together.
  template <class Visit> DEVICE void for_each_batch(const u16* groups, u32 count, Visit visit) const {
    const u32 width_bits = least<u32>(32 - __clz(count - 1), log2_of(THREADS)), step = stride() * (THREADS >> width_bits);
#pragma unroll 1
    for (u32 done = 0; done < count; done += THREADS) {
      const u32 place = done + (threadIdx.x & ((1u << width_bits) - 1)), group = groups[least(place, count - 1)];
      const u32 start = head + group % VECTOR;
      u32 first = place < count ? first_vector(group / VECTOR) + (threadIdx.x >> width_bits) * stride() : vectors;
#pragma unroll 1
      for (; __any_sync(ALL_LANES, first < vectors); first += BATCH * step) {
        Item items[BATCH];
        Lists{}.load(items, row, 0, row.n, [&](int u) { return first + u * step < vectors ? start + (first + u * step) * VECTOR : ~0u; });
        visit(items);
      }
    }
  }
};

struct Shared {
  Select<THREADS> select;
  Key best_of_lane[32];
  Key bound;
  u32 groups, tied_groups, survivors;  // counts
};

DEVICE void meet(u32 shift) {
  if (shift) cluster_sync();
  else __syncthreads();
}

// Leaves in `shared.bound` a key that `quota` of the block's leaders meet. The fewer are wanted, the fewer are ranked.
DEVICE void choose_bound(Shared& shared, const Key (&leaders)[VECTOR], u32 busy, u32 quota) {
  Key best = leaders[0];
#pragma unroll
  for (int e = 1; e < VECTOR; e++) best = least(best, leaders[e]);
  if (quota <= MOST_FROM_LANES && busy >= 32) {
    atomicMin(&shared.best_of_lane[lane_id()], best);
    __syncthreads();
    if (warp_id()) return;
    const Key own = shared.best_of_lane[lane_id()];
    u32 ahead = 0;
#pragma unroll
    for (int other = 0; other < 32; other++) ahead += shared.best_of_lane[other] < own;
    const Key bound = warp_max(ahead < quota ? own : 0);
    if (lane_id() == 0) shared.bound = bound;
    return;
  }
  const bool takes_all = 3 * quota > busy;
  const auto each = [&](auto visit) {
    if (threadIdx.x >= busy) return;
    if (!takes_all) return visit(best);
#pragma unroll
    for (int e = 0; e < VECTOR; e++) visit(leaders[e]);
  };
  const Key bound = shared.select.narrow(each, takes_all ? busy * VECTOR : busy, quota, quota / 4).high;
  if (threadIdx.x == 0) shared.bound = bound;
}

// The sort's counters are free until it starts.
DEVICE u16* listed_groups() { return shared_as<Sort>().buckets; }
static_assert(VECTOR <= EACH, "every group can be listed");

// Bit e says whether key e lies below the bound, or equals it if `ties_pass`.
template <int N> DEVICE u32 passing(const Key (&keys)[N], Key bound, bool ties_pass) {
  u32 hits = 0;
#pragma unroll
  for (int e = 0; e < N; e++) hits |= (keys[e] < bound | (ties_pass & keys[e] == bound)) << e;
  return hits;
}

// A warp's room in a list for its hits, of which a lane has up to N. Calls put(place, e) for each.
template <int N, class Put> DEVICE void list_hits(u32 hits, u32& length, Put put) {
  u32 voters[N], total = 0;
#pragma unroll
  for (int e = 0; e < N; e++) total += __popc(voters[e] = __ballot_sync(ALL_LANES, hits >> e & 1));
  u32 place = shuffle(lane_id() == 0 && total ? atomicAdd(&length, total) : 0, 0);
#pragma unroll
  for (int e = 0; e < N; place += __popc(voters[e++]))
    if (hits >> e & 1) put(place + __popc(voters[e] & ((1u << lane_id()) - 1)), e);
}

// Lists the first k items of the share that tie with the bound, since no later one can win.
__device__ __noinline__ void list_first_ties(Shared& shared, Share share, Key bound, u32 k) {
  __shared__ u32 sums[32];
  const u32 start = shared.survivors;
  u32 found = 0;
  for (u32 done = 0; found < k && done < share.vectors; done += IN_FLIGHT * share.stride()) {
    const u32 first = share.first_vector(threadIdx.x) + done;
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
  if (threadIdx.x == 0) shared.survivors = start + least(found, k), shared.groups = 0;
  __syncthreads();
}

// Where a block's survivors overflow its list, it lists just the k best of its share.
__device__ __noinline__ void select_in_share(Shared& shared, Share share, Key bound, u32 k) {
  const auto each = [&](auto visit) {
    if (share.end_index() < share.row.n) visit(share.row.item(share.end_index()));
    for (u32 v = share.first_vector(threadIdx.x); v < share.vectors; v += share.stride()) {
      const Vector loaded = share.vector(v);
#pragma unroll
      for (int e = 0; e < VECTOR; e++)
        if (const Item item = share.row.item(loaded.at[e], share.head + v * VECTOR + e); item.key() <= bound) visit(item);
    }
  };
  list_best(shared.select, each, ~0u, k);
  if (threadIdx.x == 0) shared.survivors = k;
}

// Where the blocks' lists together overflow the first one's, that block lists their k best.
__device__ __noinline__ void select_in_lists(Shared& shared, u32 blocks, u32 total, u32 k) {
  Item own[EACH];
  hold_listed(own, shared.survivors);
  const auto each = [&](auto visit) {
    each_held<THREADS>(own, shared.survivors)(visit);
    for (u32 rank = 1; rank < blocks; rank++) {
      const u32 count = *in_block(&shared.survivors, rank);
      for (u32 i = threadIdx.x; i < count; i += THREADS) visit(in_block(listed(), rank)[i]);
    }
  };
  list_best(shared.select, each, total, k);
}

// The first block takes all the blocks' lists into its registers, end to end, and returns their length.
DEVICE u32 hold_all_lists(Shared& shared, Item (&own)[EACH], u32 blocks, u32 k) {
  const u32 count = lane_id() < blocks ? *in_block(&shared.survivors, lane_id()) : 0;
  const u32 total = warp_sum(count), start = warp_inclusive_sum<MOST_BLOCKS>(count) - count;
  if (total > CAPACITY) return select_in_lists(shared, blocks, total, k), hold_listed(own, k), k;
#pragma unroll
  for (int e = 0; e < EACH; e++) own[e] = padding();
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    if (e * THREADS >= total) break;
    u32 rank = 0;
#pragma unroll
    for (u32 step = MOST_BLOCKS / 2; step; step /= 2) rank += shuffle(start, rank + step) <= position(e) ? step : 0;
    const u32 place = position(e) - shuffle(start, rank);
    if (position(e) < total) own[e] = in_block(listed(), rank)[place];
  }
  // Storing the items shows that they have arrived, which a fence would take far longer to do.
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (position(e) < total) listed()[position(e)] = own[e];
  return total;
}

// Every block lists the survivors of its share, and returns their number.
DEVICE u32 find_survivors(Shared& shared, const Share& share, u32 quota, u32 k) {
  const Row& row = share.row;
  const u32 end_index = share.end_index();
  const Bits end_bits = end_index < row.n ? row.bits(end_index) : 0;
  if (threadIdx.x < 32) shared.best_of_lane[threadIdx.x] = LAST_KEY;
  if (threadIdx.x == 0) shared.groups = shared.tied_groups = shared.survivors = 0;
  Key leaders[VECTOR];
  share.find_leaders(leaders);
  __syncthreads();
  choose_bound(shared, leaders, share.busy_threads(), quota);
  meet(share.shift);

  const Key bound = share.shift ? warp_max(*in_block(&shared.bound, lane_id() & ((1u << share.shift) - 1))) : shared.bound;
  const u32 valid = share.first_vector(threadIdx.x) < share.vectors ? ~0u : 0;
  const u32 meeting = passing(leaders, bound, true) & valid, ahead = passing(leaders, bound, false) & valid;
  const auto put_group = [&](u32 place, u32 e) { listed_groups()[place] = threadIdx.x * VECTOR + e; };
  if (meeting != ahead) atomicAdd(&shared.tied_groups, __popc(meeting ^ ahead));
  list_hits<VECTOR>(meeting, shared.groups, put_group);
  if (const Item item = row.item(end_bits, end_index); end_index < row.n && item.key() <= bound)
    listed()[atomicAdd(&shared.survivors, 1)] = item;
  __syncthreads();

  // Every tie survives where they are few. Where they are many, the first are listed apart, and their groups are not read.
  const bool has_few_ties = shared.tied_groups <= quota + SPARE_TIES;
  if (!has_few_ties) {
    list_first_ties(shared, share, bound, k);
    list_hits<VECTOR>(ahead, shared.groups, put_group);
    __syncthreads();
  }
  share.for_each_batch(listed_groups(), shared.groups, [&](const Item (&items)[BATCH]) {
    Key keys[BATCH];
    u32 valid = 0;
#pragma unroll
    for (int u = 0; u < BATCH; u++) keys[u] = items[u].key(), valid |= (items[u].index() != ~0u) << u;
    list_hits<BATCH>(passing(keys, bound, has_few_ties) & valid, shared.survivors, [&](u32 place, u32 u) {
      if (place < CAPACITY) listed()[place] = items[u];
    });
  });
  __syncthreads();
  const u32 found = shared.survivors;
  if (found > CAPACITY) select_in_share(shared, share, bound, k);
  return found > CAPACITY ? k : found;
}

// A row of up to `whole_up_to` elements is its own list of survivors.
DEVICE void select_row(Task task, u32 shift, u32 whole_up_to, u32 sorted) {
  __shared__ Shared shared;
  const u32 number = blockIdx.x >> shift, rank = blockIdx.x - (number << shift), k = task.k;
  const Row row = task.row(number);
  if (RAGGED && row.n <= k) return rank ? void() : row.emit_all(k);
  const Share share(row, shift, rank);
  const u32 quota = ((k - 1) >> shift) + 1;

  Item own[EACH];
  u32 count = row.n;
  if (row.n > whole_up_to && quota <= share.busy_threads() * VECTOR) {
    count = find_survivors(shared, share, quota, k);
    if (shift) {
      // The other blocks must stay until the first has read their lists.
      cluster_sync();
      if (rank) return cluster_sync();
      count = hold_all_lists(shared, own, 1u << shift, k);
      cluster_arrive();
    } else {
      hold_listed(own, count);
    }
  } else if (rank) {
    return;
  } else if (count <= CAPACITY) {
    Lists{}.load(own, row, 0, count, position);
  } else {
    select_slowly(shared.select, row, nullptr, count, k);
    hold_listed(own, count = k);
  }
  finish(shared.select, row, own, count, k, sorted);
}
