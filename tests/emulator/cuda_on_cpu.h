// Enough of CUDA to run our .cu files on a CPU. Blocks run one after another, each thread as a fiber that
// yields at barriers and warp intrinsics. Blocks and threads take turns in a shuffled order, and shared
// memory starts out as garbage, so that a missing barrier or initialisation shows. The blocks of a cluster take turns
// between its barriers, and can read each other's shared memory.
// A test run compiles this hundreds of times, so it uses no container of the C++ library and links with libc and libm alone.
#pragma once
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Nothing else here is thread-local, so the library's TLS block is exactly the shared memory.
#define __shared__ thread_local
// By sanitizer.h.
#define UNCHECKED __attribute__((no_sanitize_thread))

struct uint3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static uint3 threadIdx, blockIdx, blockDim, gridDim;

constexpr size_t MOST_SHARED_BYTES = 228 * 1024;
alignas(16) thread_local unsigned char dynamic_shared[MOST_SHARED_BYTES];

namespace emulator {

constexpr size_t STACK_BYTES = 64 * 1024;
constexpr unsigned char GARBAGE = 0xa5;

// Where a fiber or the scheduler goes on. GCC's own setjmp takes a fraction of the time of libc's.
using Place = void* [5];

// GCC's longjmp must not be in the same function as its setjmp.
__attribute__((noinline, noreturn)) static void jump_to(Place place) { __builtin_longjmp(place, 1); }

struct Fiber {
  Place state;
  void* stack;  // allocated on first use, since a test run loads hundreds of these libraries
  bool started, finished;
  const unsigned* watched;  // it sleeps while *watched == seen
  unsigned seen;
};

// A meeting point. Values of consecutive meetings alternate between two buffers.
template <int SIZE> struct Meeting {
  unsigned round, arrived;
  uint64_t values[2][SIZE];
};

constexpr unsigned MOST_IN_CLUSTER = 8;

struct Block {
  Fiber fibers[1024];
  Meeting<32> warps[32];
  Meeting<1> all;
  unsigned alive, at_cluster_barrier;
  unsigned char* put_aside;  // its shared memory, while another block of the cluster runs
};

static Block cluster[MOST_IN_CLUSTER];
static Block* block;
static unsigned cluster_round;
static unsigned char* shared_start;
static size_t shared_size, dynamic_bytes;
static Place scheduler;
static void (*body)();
static void** arguments;
static const char* fault;

// The numbers below `count` in a new order each time: a random start, and a step that is a large prime.
struct Shuffled {
  uint64_t count, start, step;

  explicit Shuffled(uint64_t count) : count(count) {
    static uint64_t state;
    constexpr uint64_t PRIMES[] = {1000003, 2147483647, 15485863, 32452843, 49979687, 86028121, 179424673};
    state = state * 6364136223846793005u + 1442695040888963407u;
    start = state >> 33, step = PRIMES[(state >> 20) % 7];
    if (count % step == 0) step = 1;
  }
  uint64_t operator[](uint64_t i) const { return (start + i * step) % count; }
};

inline void sleep_until_changed(const unsigned& round) {
  Fiber& self = block->fibers[threadIdx.x];
  self.watched = &round, self.seen = round;
  if (!__builtin_setjmp(self.state)) jump_to(scheduler);
}

inline void release_block_if_complete() {
  auto& all = block->all;
  if (all.arrived < block->alive || !block->alive) return;
  all.arrived = 0;
  all.values[++all.round % 2][0] = 0;
}

// Returns the sum of all threads' votes.
inline unsigned meet_block(bool vote) {
  auto& all = block->all;
  const unsigned round = all.round;
  all.values[round % 2][0] += vote;
  all.arrived++;
  release_block_if_complete();
  if (all.round == round) sleep_until_changed(all.round);
  return all.values[round % 2][0];
}

// Returns every lane's value. The last lane to arrive calls `complete` on them.
template <class T, class Complete> const uint64_t* meet_warp(unsigned mask, T value, Complete complete) {
  if (mask != ~0u) fault = "a warp intrinsic with a partial mask, which is not emulated";
  auto& warp = block->warps[threadIdx.x / 32];
  uint64_t* values = warp.values[warp.round % 2];
  memcpy(&values[threadIdx.x % 32], &value, sizeof value);
  if (++warp.arrived < 32) sleep_until_changed(warp.round);
  else warp.arrived = 0, warp.round++, complete(values);
  return values;
}

template <class T> const uint64_t* meet_warp(unsigned mask, T value) {
  return meet_warp(mask, value, [](uint64_t*) {});
}

template <class T> T lane_value(const uint64_t* values, unsigned lane) {
  T value;
  memcpy(&value, &values[lane % 32], sizeof value);
  return value;
}

template <class Combine> unsigned reduce_warp(unsigned mask, unsigned value, Combine combine) {
  return *meet_warp(mask, uint64_t(value), [=](uint64_t* values) {
    for (unsigned lane = 1; lane < 32; lane++) values[0] = combine(values[0], values[lane], lane);
  });
}

// A fiber's stack is set up once. It then runs one thread of every block.
static void run_threads() {
  while (true) {
    body();
    Fiber& self = block->fibers[threadIdx.x];
    self.finished = true;
    block->alive--;
    release_block_if_complete();
    if (!__builtin_setjmp(self.state)) jump_to(scheduler);
  }
}

inline void resume(unsigned thread) {
  Fiber* const fibers = block->fibers;
  threadIdx = {thread, 0, 0};
  if (__builtin_setjmp(scheduler)) return;
  if (std::exchange(fibers[thread].started, true)) jump_to(fibers[thread].state);
  ucontext_t context;
  getcontext(&context);
  if (!fibers[thread].stack) fibers[thread].stack = malloc(STACK_BYTES);
  context.uc_stack = {fibers[thread].stack, 0, STACK_BYTES};
  makecontext(&context, run_threads, 0);
  setcontext(&context);
}

inline std::pair<unsigned char*, size_t> shared_memory() {
  std::pair<unsigned char*, size_t> found{dynamic_shared, 0};
  dl_iterate_phdr([](dl_phdr_info* library, size_t, void* data) {
    auto& [inside, size] = *static_cast<std::pair<unsigned char*, size_t>*>(data);
    auto* start = static_cast<unsigned char*>(library->dlpi_tls_data);
    for (int i = 0; i < library->dlpi_phnum; i++) {
      const auto& segment = library->dlpi_phdr[i];
      if (segment.p_type == PT_TLS && start && start <= inside && inside < start + segment.p_memsz)
        return inside = start, size = segment.p_memsz, 1;
    }
    return 0;
  }, &found);
  return found;
}

inline void start_block() {
  block->alive = blockDim.x, block->at_cluster_barrier = 0, block->all = {};
  for (unsigned t = 0; t < blockDim.x; t++) block->fibers[t].finished = false, block->fibers[t].watched = nullptr;
  for (auto& warp : block->warps) warp.arrived = 0;
}

// To its end, or to the cluster's next barrier.
inline void run_block() {
  const Shuffled lanes(32);
  // Each warp runs as far ahead as it can, as a real one may.
  while (block->alive > block->at_cluster_barrier && !fault) {
    bool block_moved = false;
    const Shuffled order(blockDim.x / 32);
    for (unsigned turn = 0; turn < order.count; turn++) {
      const unsigned warp = order[turn];
      for (bool moved = true; moved; block_moved |= moved) {
        moved = false;
        for (unsigned lane = 0; lane < 32; lane++) {
          const unsigned thread = warp * 32 + (lanes.start + lane * lanes.step) % 32;
          Fiber& fiber = block->fibers[thread];
          if (fiber.finished || (fiber.watched && *fiber.watched == fiber.seen)) continue;
          fiber.watched = nullptr;
          resume(thread);
          moved = true;
        }
      }
    }
    if (!block_moved) fault = "a deadlock: threads wait at different barriers";
  }
}

inline void forget_fibers() {
  for (Block& one : cluster)
    for (Fiber& fiber : one.fibers) fiber.started = false;
}

// `first` is the number of its first block. A block that has ended leaves garbage for the others to read.
template <class Scrub> void run_cluster(uint64_t first, unsigned blocks, Scrub scrub) {
  for (block = cluster; block < cluster + blocks; block++) {
    start_block();
    if (blocks == 1) continue;
    if (!block->put_aside) block->put_aside = static_cast<unsigned char*>(malloc(shared_size));
    memset(block->put_aside, GARBAGE, shared_size);
  }
  for (bool is_running = true; is_running && !fault; cluster_round++) {
    is_running = false;
    const Shuffled order(blocks);
    for (unsigned turn = 0; turn < blocks; turn++) {
      block = cluster + order[turn];
      if (!block->alive) continue;
      const uint64_t b = first + order[turn];
      blockIdx = {unsigned(b % gridDim.x), unsigned(b / gridDim.x % gridDim.y), unsigned(b / gridDim.x / gridDim.y)};
      if (blocks > 1) memcpy(shared_start, block->put_aside, shared_size);
      block->at_cluster_barrier = 0;
      run_block();
      if (block->alive) is_running = true;
      else scrub();
      if (blocks > 1) memcpy(block->put_aside, shared_start, shared_size);
    }
  }
}

// Returns null, or what went wrong.
inline const char* run_grid(const unsigned* grid, unsigned threads, unsigned blocks_in_cluster, unsigned shared_bytes) {
  gridDim = {grid[0], grid[1], grid[2]}, blockDim = {threads, 1, 1};
  fault = nullptr;
  // A fiber may hold the address of the last thread's shared memory.
  static const void* last_shared;
  if (std::exchange(last_shared, dynamic_shared) != dynamic_shared) forget_fibers();
  const Shuffled order(uint64_t(grid[0]) * grid[1] * grid[2] / blocks_in_cluster);
  const auto memory = shared_memory();
  shared_start = memory.first, shared_size = memory.second, dynamic_bytes = shared_bytes;
  memset(shared_start, GARBAGE, shared_size);
  unsigned char *const beyond = dynamic_shared + shared_bytes, *const end = dynamic_shared + MOST_SHARED_BYTES;
  const auto scrub = [&] {
    memset(shared_start, GARBAGE, beyond - shared_start), memset(end, GARBAGE, shared_start + shared_size - end);
  };
  for (uint64_t turn = 0; turn < order.count && !fault; turn++) run_cluster(order[turn] * blocks_in_cluster, blocks_in_cluster, scrub);
  if (*beyond != GARBAGE || memcmp(beyond, beyond + 1, MOST_SHARED_BYTES - shared_bytes - 1))
    fault = "a write past the dynamic shared memory that the launch asked for";
  if (fault) forget_fibers();
  return fault;
}

template <class T> UNCHECKED T parameter(const void* bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

template <class... Parameters, size_t... I> UNCHECKED void call(void (*kernel)(Parameters...), std::index_sequence<I...>) {
  kernel(parameter<Parameters>(arguments[I])...);
}

template <class... Parameters> void call(void (*kernel)(Parameters...)) {
  call(kernel, std::index_sequence_for<Parameters...>());
}

// Ends with a zero.
template <class... Parameters> const unsigned* sizes(void (*)(Parameters...)) {
  static const unsigned list[] = {sizeof(Parameters)..., 0};
  return list;
}

}  // namespace emulator

#define EMULATE(kernel)                                                                                       \
  extern "C" const unsigned* sizes_of_##kernel() { return emulator::sizes(kernel); }                          \
  extern "C" const char* launch_##kernel(const unsigned* grid, unsigned threads, unsigned cluster,          \
                                         unsigned shared, void** at) {                                        \
    emulator::arguments = at, emulator::body = [] { emulator::call(kernel); };                                \
    return emulator::run_grid(grid, threads, cluster, shared);                                                \
  }

inline void __syncthreads() { emulator::meet_block(false); }
inline int __syncthreads_count(int vote) { return emulator::meet_block(vote); }
inline int __syncthreads_or(int vote) { return emulator::meet_block(vote) != 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator::meet_warp(mask, 0); }
inline void __threadfence() {}

// In place of cluster.cuh.
inline void cluster_sync() { emulator::block->at_cluster_barrier++, emulator::sleep_until_changed(emulator::cluster_round); }
template <class T> T* in_block(T* own, unsigned rank) {
  const emulator::Block& other = emulator::cluster[rank];
  const size_t offset = reinterpret_cast<const unsigned char*>(own) - emulator::shared_start;
  return &other == emulator::block ? own : reinterpret_cast<T*>(other.put_aside + offset);
}

template <class T> T __shfl_sync(unsigned mask, T value, unsigned lane) {
  return emulator::lane_value<T>(emulator::meet_warp(mask, value), lane);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned by) {
  return __shfl_sync(mask, value, threadIdx.x % 32 >= by ? threadIdx.x - by : threadIdx.x);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by) {
  return __shfl_sync(mask, value, threadIdx.x % 32 + by < 32 ? threadIdx.x + by : threadIdx.x);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::reduce_warp(mask, unsigned(vote != 0), [](unsigned all, unsigned one, unsigned lane) { return all | one << lane; });
}
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) == ~0u; }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline unsigned __reduce_add_sync(unsigned mask, unsigned value) {
  return emulator::reduce_warp(mask, value, [](unsigned a, unsigned b, unsigned) { return a + b; });
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value) {
  return emulator::reduce_warp(mask, value, [](unsigned a, unsigned b, unsigned) { return a < b ? a : b; });
}

template <class T, class U> T atomicAdd(T* at, U value) { return std::exchange(*at, T(*at + value)); }
template <class T> T atomicMin(T* at, T value) { return std::exchange(*at, value < *at ? value : *at); }
template <class T> T atomicMax(T* at, T value) { return std::exchange(*at, *at < value ? value : *at); }
inline unsigned atomicInc(unsigned* at, unsigned last) { return std::exchange(*at, *at >= last ? 0 : *at + 1); }

// A GPU faults on a misaligned access, where a CPU might not.
template <class T> T __ldg(const T* at) {
  if (reinterpret_cast<uintptr_t>(at) % sizeof(T) == 0) return *at;
  emulator::fault = "a misaligned load";
  return {};
}
template <class T> T __ldcg(const T* at) { return __ldg(at); }
template <class T> T __ldcs(const T* at) { return __ldg(at); }

extern "C" float exp2f(float);
extern "C" float log1pf(float);
extern "C" float sqrtf(float);
extern "C" float fminf(float, float);
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) << (shift < 32 ? shift : 32) >> 32;
}
#define assert(condition) ((condition) || (emulator::fault = "a device-side assert: " #condition))

inline float from_half(unsigned short bits) { return emulator::parameter<_Float16>(&bits); }
inline unsigned short to_half(float value) {
  const _Float16 half = value;
  return emulator::parameter<unsigned short>(&half);
}
inline float __uint_as_float(unsigned bits) { return emulator::parameter<float>(&bits); }
inline unsigned __float_as_uint(float value) { return emulator::parameter<unsigned>(&value); }
inline double __longlong_as_double(long long bits) { return emulator::parameter<double>(&bits); }
inline long long __double_as_longlong(double value) { return emulator::parameter<long long>(&value); }
