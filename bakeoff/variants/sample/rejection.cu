// Sampling with no sort, by a cluster for each row. It draws a token, and one more read shows whether the settings keep it.
// If not, they keep only tokens that rank ahead of it, so the next is drawn among those, from the sums of that same read.
// Each rejection takes a uniform share of the mass, so a top-p of p takes 1 - ln(p) draws on average.
#include "../common/device/cluster.cuh"
#include "chance.cuh"

constexpr u32 MOST_THREADS = 1024, BINS = 2048, DIGIT_BITS = 11;

// Of some tokens: their mass, their number, and the least of a word that the threads give.
struct Tally {
  double mass;
  u64 lowest;
  u32 count;

  DEVICE void add(const Tally& other) { mass += other.mass, lowest = least(lowest, other.lowest), count += other.count; }

  DEVICE void add_up_lanes() {
    for (u32 step = 1; step < 32; step *= 2)
      add({__shfl_xor_sync(ALL_LANES, mass, step), __shfl_xor_sync(ALL_LANES, lowest, step), __shfl_xor_sync(ALL_LANES, count, step)});
  }
};

constexpr u64 NONE = ~u64(0);

struct Cluster {
  u32 blocks;
  u32 turn = 0;

  DEVICE void sync() const { blocks > 1 ? cluster_sync() : __syncthreads(); }
  template <class T> DEVICE T read(const T* own, u32 block) const { return *(blocks > 1 ? in_block(own, block) : own); }

  // The same in every thread, and on every call. A block's part stays readable until the call after the next.
  DEVICE Tally total(Tally own) {
    __shared__ Tally of_warp[32], of_block[2];
    own.add_up_lanes();
    if (lane_id() == 0) of_warp[warp_id()] = own;
    __syncthreads();
    turn ^= 1;
    if (warp_id() == 0) {
      own = lane_id() < blockDim.x / 32 ? of_warp[lane_id()] : Tally{0, NONE, 0};
      own.add_up_lanes();
      if (lane_id() == 0) of_block[turn] = own;
    }
    sync();
    own = lane_id() < blocks ? read(of_block + turn, lane_id()) : Tally{0, NONE, 0};
    own.add_up_lanes();
    return own;
  }
};

// The k-th smallest key, digit by digit. each(visit) visits the block's share of the items.
template <class Each> DEVICE u32 kth_key(Cluster& cluster, Each each, u32 k) {
  __shared__ u32 bins[BINS], scratch[32], found_bin, found_before;
  const u32 bins_each = BINS / blockDim.x;
  u32 prefix = 0;
  for (u32 left = KEY_BITS; left; ) {
    const u32 bits = least(left, DIGIT_BITS);
    left -= bits;
    for (u32 bin = threadIdx.x; bin < BINS; bin += blockDim.x) bins[bin] = 0;
    __syncthreads();
    each([&](Item item) {
      if (const u32 bin = (item.key() >> left) - (prefix << bits); bin < 1u << bits) atomicAdd(bins + bin, 1);
    });
    cluster.sync();
    const auto count_of = [&](u32 bin) {
      u32 count = 0;
      for (u32 block = 0; block < cluster.blocks; block++) count += cluster.read(bins + bin, block);
      return count;
    };
    u32 own = 0, bin = threadIdx.x * bins_each;
    for (u32 b = 0; b < bins_each; b++) own += count_of(bin + b);
    if (u32 before = block_sums(own, scratch).before; k - before - 1 < own) {
      for (u32 count; before + (count = count_of(bin)) < k; bin++) before += count;
      found_bin = bin, found_before = before;
    }
    cluster.sync();
    prefix = prefix << bits | found_bin, k -= found_before;
  }
  return prefix;
}

// The number of threads is a power of two. Larger logits have smaller keys.
KERNEL(MOST_THREADS) draw_by_rejection(Task task, Settings settings, u32 block_bits) {
  Cluster cluster{1u << block_bits};
  const u32 number = blockIdx.x >> block_bits, block = blockIdx.x & (cluster.blocks - 1), own_id = block * MOST_THREADS + threadIdx.x;
  const Row row = task.row(number);
  const u32 share = divide_up(task.n, cluster.blocks), begin = least(block * share, task.n), end = least(begin + share, task.n);
  const auto each = [&](auto visit) { row.for_each(begin, end, visit); };
  const auto logit_of = [&](u32 key) -> float { return widen(from_key(key ^ row.flip)); };
  const float temperature = settings.temperature.of(number), top_p = settings.top_p.of(number), min_p = settings.min_p.of(number);
  const i64 top_k = settings.top_k.of(number);
  const u32 k = !(temperature > 0) ? 1 : 0 < top_k && top_k < task.n ? top_k : task.n;
  const u64 seed = settings.seeds[number];

  Item token = padding();
  each([&](Item item) { token = least(token, item); });
  token.word = cluster.total({0, token.word, 0}).lowest;
  if (k > 1) {
    const Weigher weigh(logit_of(token.key()), temperature);
    // Tokens that tie with the k-th take part at first, and are rejected by their count.
    token = Item(k < task.n ? kth_key(cluster, each, k) : LAST_KEY, ~0u);
    double kept_below = 0;
    for (u64 round = 0;; round++) {
      float mass = 0;
      u32 count = 0;
      each([&](Item item) {
        if (item < token) mass += weigh(logit_of(item.key())), count++;
      });
      // A race: each thread waits for an exponential time at the rate of its mass, and the first one draws.
      const u64 stream = round * 2 * 8 * MOST_THREADS + 2 * own_id;
      const u64 time = mass > 0 ? u64(__double_as_longlong(-log(uniform(seed, stream)) / mass)) & -u64(8 * MOST_THREADS) | own_id : NONE;
      const Tally ahead = cluster.total({mass, time, count});
      const float weight = weigh(logit_of(token.key()));
      if (round == 0) kept_below = top_p * (ahead.mass - (ahead.count > k ? double(ahead.count - k) * weight : 0));
      else if (ahead.lowest == NONE || (ahead.count < k && weight >= min_p && (top_p >= 1 || ahead.mass < kept_below))) break;

      Item drawn = padding();
      if (time == ahead.lowest) {
        const double target = uniform(seed, stream + 1) * mass;
        float before = 0;
        each([&](Item item) {
          const float own = item < token ? weigh(logit_of(item.key())) : 0;
          if (own > 0 && before <= target) drawn = item;
          before += own;
        });
      }
      token.word = cluster.total({0, drawn.word, 0}).lowest;
      if (k == task.n && top_p >= 1 && !(min_p > 0)) break;
    }
  }
  if (own_id == 0) row.indices[0] = token.index();
  cluster.sync();  // the others may still be reading this block's part of the last total
}
