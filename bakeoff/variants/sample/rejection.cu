// Sampling with no sort, by a cluster for each row. It draws a token, and one more read shows whether the settings keep it.
// If not, they keep only tokens that rank ahead of it, so the next is drawn among those, from the sums of that same read.
// Each rejection takes a uniform share of the mass, so a top-p of p takes 1 - ln(p) draws on average.
#include "../common/device/cluster.cuh"
#include "../common/device/vectors.cuh"
#include "chance.cuh"

constexpr u32 MOST_THREADS = 512, MOST_BLOCKS = 8, BINS = 2048, DIGIT_BITS = 11, IN_FLIGHT = sizeof(Bits);
constexpr float LARGEST = 3.4028235e38f;
constexpr Bits NOTHING = SIGN | DTYPE::INFINITE;

// Of some tokens: their mass, their number, and the least of a word that the threads give.
struct Tally {
  u64 lowest;
  float mass;
  u32 count;

  DEVICE void add_up_lanes() { lowest = least_of_lanes(lowest), mass = sum_of_lanes(mass), count = warp_sum(count); }
};

struct Cluster {
  u32 blocks;
  u32 turn = 0;

  DEVICE void sync() const { blocks > 1 ? cluster_sync() : __syncthreads(); }

  // Of a shared variable, over the blocks.
  DEVICE u32 sum(const u32* own) const {
    if (blocks == 1) return *own;
    u32 sum = 0;
#pragma unroll
    for (u32 block = 0; block < MOST_BLOCKS; block++) sum += block < blocks ? *in_block(own, block) : 0;
    return sum;
  }

  // The same in every thread, and on every call. A block's part stays readable until the call after the next.
  DEVICE Tally total(Tally own) {
    __shared__ Tally of_warp[32], of_block[2], of_cluster;
    own.add_up_lanes();
    if (lane_id() == 0) of_warp[warp_id()] = own;
    __syncthreads();
    turn ^= 1;
    if (warp_id() == 0) {
      own = lane_id() < blockDim.x / 32 ? of_warp[lane_id()] : Tally{NO_ENTRY};
      own.add_up_lanes();
      if (lane_id() == 0) of_block[turn] = own;
    }
    sync();
    if (blocks == 1) return of_block[turn];
    if (warp_id() == 0) {
      own = lane_id() < blocks ? *in_block(of_block + turn, lane_id()) : Tally{NO_ENTRY};
      own.add_up_lanes();
      if (lane_id() == 0) of_cluster = own;
    }
    __syncthreads();
    return of_cluster;
  }
};

// NaN and +inf count as the largest number.
DEVICE float logit_of(Bits bits) { return fminf(widen(bits), LARGEST); }

// Larger logits have smaller keys.
DEVICE u32 key_of(float logit) {
  const u32 bits = __float_as_uint(logit + 0.0f);
  return bits >> 31 ? bits : bits ^ 0x7fffffffu;
}
DEVICE float logit_with(u32 key) { return __uint_as_float(key >> 31 ? key : key ^ 0x7fffffffu); }

// A thread's tokens in a dense row: every `stride`-th of its aligned vectors, and one at each of its unaligned ends.
struct Tokens {
  const Bits* row;
  u32 thread, stride, n, head, vectors;

  DEVICE Tokens(const Bits* row, u32 thread, u32 stride, u32 n) : row(row), thread(thread), stride(stride), n(n) {
    head = least<u32>(-reinterpret_cast<u64>(row) % 16 / sizeof(Bits), n), vectors = (n - head) / VECTOR;
  }

  // The index of a thread's token with this number, or at least n if it has none. The first two are at the ends.
  DEVICE u32 index(u32 of_thread, u32 number) const {
    if (number < 2) return number ? head + vectors * VECTOR + of_thread : of_thread < head ? of_thread : n;
    const u32 v = of_thread + (number - 2) / VECTOR * stride;
    return v < vectors ? head + v * VECTOR + (number - 2) % VECTOR : n;
  }

  DEVICE Bits at(u32 index) const { return index < n ? __ldg(row + index) : NOTHING; }

  // Calls visit(logit, index) in the order of the indices, and may add some at -inf.
  template <class Visit> DEVICE void for_each(Visit visit) const {
    const Bits first = at(index(thread, 0)), last = at(index(thread, 1));
    Word<16> loaded[IN_FLIGHT];
    const auto load = [&](u32 u, u32 v) {
      if (v < vectors) loaded[u] = __ldg(reinterpret_cast<const Word<16>*>(row + head) + v);
    };
#pragma unroll
    for (u32 u = 0; u < IN_FLIGHT; u++) load(u, thread + u * stride);
    visit(logit_of(first), thread);
#pragma unroll 1
    for (u32 v = thread; v < vectors;) {
#pragma unroll
      for (u32 u = 0; u < IN_FLIGHT && v < vectors; u++, v += stride) {
        Vector vector;
        memcpy(&vector, loaded + u, sizeof vector);
#pragma unroll
        for (u32 e = 0; e < VECTOR; e++) visit(logit_of(vector.at[e]), head + v * VECTOR + e);
        load(u, v + IN_FLIGHT * stride);
      }
    }
    visit(logit_of(last), index(thread, 1));
  }
};

// Of 32 counts in ascending order, each a lane's: the one that holds this rank. The rank becomes that within it.
DEVICE u32 lane_with(u32& rank, u32 count) {
  const u32 through = warp_inclusive_sum(count), lane = __popc(__ballot_sync(ALL_LANES, through < rank));
  rank -= shuffle(through - count, lane);
  return lane;
}

// The k-th largest logit, digit by digit. To find a digit, a warp reads the sums of 32 groups of bins, and then one group.
__device__ __noinline__ float kth_logit(Cluster cluster, Tokens tokens, u32 k) {
  constexpr u32 GROUP = BINS / 32;
  static_assert(GROUP == 64, "a lane takes two bins of a group");
  __shared__ u32 bins[BINS], groups[32], digit, rank;
  u32 prefix = 0;
  for (u32 left = 32; left;) {
    const u32 bits = least(left, DIGIT_BITS);
    left -= bits;
    for (u32 bin = threadIdx.x; bin < BINS; bin += blockDim.x) bins[bin] = 0;
    __syncthreads();
    tokens.for_each([&](float logit, u32) {
      if (const u32 bin = (key_of(logit) >> left) - (prefix << bits); bin < 1u << bits) atomicAdd(bins + bin, 1);
    });
    __syncthreads();
    for (u32 group = warp_id(); group < 32; group += blockDim.x / 32) {
      const u32 sum = warp_sum(bins[group * GROUP + lane_id()] + bins[group * GROUP + 32 + lane_id()]);
      if (lane_id() == 0) groups[group] = sum;
    }
    cluster.sync();
    if (warp_id() == 0) {
      const u32* pair = bins + lane_with(k, cluster.sum(groups + lane_id())) * GROUP + 2 * lane_id();
      const u32 first = cluster.sum(pair), lane = lane_with(k, first + cluster.sum(pair + 1));
      if (lane_id() == lane) digit = pair - bins + (k > first), rank = k > first ? k - first : k;
    }
    cluster.sync();
    prefix = prefix << bits | digit, k = rank;
  }
  return logit_with(prefix);
}

KERNEL(MOST_THREADS, 2) draw_by_rejection(const Bits* logits, i64 row_stride, u32 n, Settings settings, i64* drawn, u32 block_bits) {
  Cluster cluster{1u << block_bits};
  const u32 number = blockIdx.x >> block_bits, own_id = (blockIdx.x & (cluster.blocks - 1)) * blockDim.x + threadIdx.x;
  const Tokens tokens(logits + number * row_stride, own_id, blockDim.x << block_bits, n);
  const float nothing = logit_of(NOTHING);

  float top = nothing;
  u32 token = own_id;
  tokens.for_each([&](float logit, u32 index) {
    if (logit > top) top = logit, token = index;
  });
  await_previous_kernel();
  const u64 seed = settings.seeds[number];
  const float temperature = settings.temperature.of(number), top_p = settings.top_p.of(number), min_p = settings.min_p.of(number);
  const i64 top_k = settings.top_k.of(number);
  const u32 k = !(temperature > 0) ? 1 : 0 < top_k && top_k < n ? top_k : n;
  const u64 best = cluster.total({u64(key_of(top)) << 32 | token}).lowest;
  top = logit_with(best >> 32), token = best;

  if (k > 1 && top > nothing) {
    const Weigher weigh(top, temperature);
    const float least_weight = fminf(min_p, 1);
    // In the first round, the tokens that tie with the k-th enter the race too. Those too many are rejected by their count.
    float bound = k < n ? kth_logit(cluster, tokens, k) : nothing, tied = bound, kept_below = 0;
    token = 0;
    const auto is_ahead = [&](float logit, u32 index) { return logit > bound | (logit == bound & index < token); };
    const auto stake = [&](float logit, u32 index, float weight) {
      return (is_ahead(logit, index) | logit == tied) & weight >= least_weight ? weight : 0;
    };
#pragma unroll 1
    for (u64 round = 0;; round++) {
      Tally ahead{};
      float staked = 0;
      tokens.for_each([&](float logit, u32 index) {
        const float weight = weigh.of_finite(logit);
        if (is_ahead(logit, index)) ahead.mass += weight, ahead.count++;
        staked += stake(logit, index, weight);
      });
      ahead.lowest = entry(staked, random_bits(seed, round << 33 | own_id), own_id);
      ahead = cluster.total(ahead);
      if (round == 0) kept_below = top_p * (ahead.mass + (k - ahead.count) * weigh.of_finite(bound));
      else if (ahead.lowest == NO_ENTRY || (ahead.count < k && (top_p >= 1 || ahead.mass < kept_below))) break;

      // Every warp runs the same race among the tokens of the thread that won.
      u64 best = NO_ENTRY;
#pragma unroll 1
      for (u32 at = lane_id(); at < 2 + VECTOR * divide_up(tokens.vectors, tokens.stride); at += 32) {
        const u32 index = tokens.index(ahead.lowest, at);
        const float logit = logit_of(tokens.at(index)), own = stake(logit, index, weigh.of_finite(logit));
        best = least(best, entry(own, random_bits(seed, (2 * round + 1) << 32 | index), index));
      }
      token = least_of_lanes(best);
      const float logit = logit_of(tokens.at(token));
      if (top_p >= 1 && logit > tied) break;
      bound = logit, tied = __uint_as_float(0x7fffffffu);
    }
  }
  if (own_id == 0) drawn[number] = token;
  cluster.sync();  // the others may still be reading this block's part of the last total
}
