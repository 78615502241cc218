// Checks each memory access of an emulated kernel, much as compute-sanitizer's memcheck and racecheck do.
// With -fsanitize=thread, GCC calls a function before each access. Those functions are defined here, in place of libtsan's.
#pragma once
#include <dlfcn.h>
#include <stdio.h>

#include "cuda_on_cpu.h"

// The linker puts these around the library.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace sanitizer {
using namespace emulator;

// When a thread made an access: how many barriers of each kind lay behind it.
struct Access {
  uint64_t cluster_round;  // differs between libraries too, since they share one history
  unsigned block_round, warp_round, place_in_code;
  unsigned short thread;
  unsigned char rank;
  bool is_atomic;
};

// Of one byte of shared memory. The second read is an earlier one that nothing orders before the first.
struct History { Access write, reads[2]; };

// As in sanitizer.py.
constexpr size_t MOST_TENSORS = 4096, MOST_BYTES_OF_BLOCK = 1 << 19;
struct Memory {
  uint64_t tensors;
  struct { uintptr_t begin, end; } extents[MOST_TENSORS];
  History histories[MOST_IN_CLUSTER][MOST_BYTES_OF_BLOCK];
};

static Memory* memory;
static bool is_in_atomic;
static unsigned synced_round[MOST_IN_CLUSTER][32];  // of each warp's last __syncwarp

// The thread ends before it makes the access.
UNCHECKED static void report(const char* what, unsigned place, unsigned other = 0) {
  static char message[4096];
  Dl_info library;
  dladdr(&memory, &library);
  if (!fault) snprintf(message, sizeof message, "%s (addr2line -ie %s %#x %#x)", what, library.dli_fname, place, other ? other : place);
  fault = fault ? fault : message;
  block->fibers[threadIdx.x].finished = true, is_in_atomic = false;
  jump_to(scheduler);
}

UNCHECKED static bool is_unordered(const Access& earlier, const Access& now) {
  if (earlier.cluster_round != now.cluster_round || earlier.is_atomic && now.is_atomic) return false;
  if (earlier.rank != now.rank) return true;
  if (earlier.block_round != now.block_round || earlier.thread == now.thread) return false;
  return earlier.thread / 32 != now.thread / 32 || earlier.warp_round >= synced_round[now.rank][now.thread / 32];
}

UNCHECKED static void check_shared(unsigned owner, size_t offset, size_t size, bool writes, unsigned place) {
  const size_t dynamic = dynamic_shared - shared_start;
  if (offset + size > dynamic + dynamic_bytes && offset < dynamic + MOST_SHARED_BYTES) report("an access past the dynamic shared memory", place);
  if (!cluster[owner].alive) report("an access to a block that has ended", place);
  const Access now{uintptr_t(&memory) >> 12 << 32 | cluster_round, block->all.round, block->warps[threadIdx.x / 32].round, place,
                   (unsigned short)threadIdx.x, (unsigned char)(block - cluster), is_in_atomic};
  for (History* byte = memory->histories[owner] + offset; size--; byte++) {
    if (is_unordered(byte->write, now)) report("a race in shared memory", byte->write.place_in_code, place);
    if (writes) {
      for (const Access& read : byte->reads)
        if (is_unordered(read, now)) report("a race in shared memory", read.place_in_code, place);
      byte->write = now;
    } else {
      const Access& last = byte->reads[0];
      const bool is_of_other_warp = last.rank != now.rank || last.thread / 32 != now.thread / 32;
      if (is_unordered(last, now) && (is_of_other_warp || !is_unordered(byte->reads[1], now))) byte->reads[1] = last;
      byte->reads[0] = now;
    }
  }
}

UNCHECKED static void check(const void* pointer, size_t size, size_t alignment, bool writes, const void* caller) {
  if (!block || block >= cluster + MOST_IN_CLUSTER) return;
  const uintptr_t at = uintptr_t(pointer), stack = uintptr_t(block->fibers[threadIdx.x].stack);
  const bool is_scheduler = uintptr_t(__builtin_frame_address(0)) - stack >= STACK_BYTES;
  if (is_scheduler || at - stack < STACK_BYTES || at - uintptr_t(__ehdr_start) < size_t(_end - __ehdr_start)) return;

  const unsigned place = static_cast<const char*>(caller) - 1 - __ehdr_start;
  if (at % alignment) report("a misaligned access", place);
  if (at - uintptr_t(shared_start) < shared_size) return check_shared(block - cluster, at - uintptr_t(shared_start), size, writes, place);
  for (unsigned rank = 0; rank < MOST_IN_CLUSTER; rank++)
    if (const uintptr_t start = uintptr_t(cluster[rank].put_aside); start && at - start < shared_size)
      return check_shared(rank, at - start, size, writes, place);
  for (uint64_t tensor = memory->tensors; tensor--;)
    if (memory->extents[tensor].begin <= at && at + size <= memory->extents[tensor].end) return;
  report(writes ? "a write outside every tensor" : "a read outside every tensor", place);
}

template <class Update> auto atomically(Update update) {
  is_in_atomic = true;
  const auto earlier = update();
  is_in_atomic = false;
  return earlier;
}

// Shuffles and votes order no memory.
inline void sync_warp(unsigned mask = ~0u) {
  __syncwarp(mask);
  synced_round[block - cluster][threadIdx.x / 32] = block->warps[threadIdx.x / 32].round;
}

}  // namespace sanitizer

#define __syncwarp sanitizer::sync_warp
#define ATOMICALLY(name) ([](auto* at, auto value) { return sanitizer::atomically([=] { return (name)(at, value); }); })
#define atomicAdd(...) ATOMICALLY(atomicAdd)(__VA_ARGS__)
#define atomicMin(...) ATOMICALLY(atomicMin)(__VA_ARGS__)
#define atomicMax(...) ATOMICALLY(atomicMax)(__VA_ARGS__)
#define atomicInc(...) ATOMICALLY(atomicInc)(__VA_ARGS__)

#define CHECK(name, size, alignment, writes, ...) \
  UNCHECKED void __tsan_##name(void* at, ##__VA_ARGS__) { sanitizer::check(at, size, alignment, writes, __builtin_return_address(0)); }
#define CHECKS(size) CHECK(read##size, size, size, false) CHECK(write##size, size, size, true)

extern "C" {
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
CHECK(read_range, size, 1, false, size_t size) CHECK(write_range, size, 1, true, size_t size)
UNCHECKED void __tsan_init() {}
UNCHECKED void watch(sanitizer::Memory* memory) { sanitizer::memory = memory; }
}
