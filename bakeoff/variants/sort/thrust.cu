// Sorts rows by two stable sorts of the whole array: by key, then by row.
#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sort.h>

#include <cub/util_type.cuh>

#include "../common/device/cub_library.cuh"

using u32 = std::uint32_t;
using Key = cub::Traits<Value>::UnsignedBits;

// Hands out the caller's workspace, so that Thrust neither calls cudaMalloc nor waits for the device.
struct Workspace {
  using value_type = char;
  char *next, *end;

  char* allocate(std::ptrdiff_t bytes) {
    if (bytes > end - next) throw std::bad_alloc();
    return std::exchange(next, next + (bytes + 255) / 256 * 256);
  }
  void deallocate(char* block, size_t) { next = block; }
  template <class T> T* take(int64 count) { return reinterpret_cast<T*>(allocate(count * sizeof(T))); }
};

// Thrust sorts in place, so the input is copied anyway. The copy puts NaN last and makes the zeros equal.
struct Prepare {
  const Value* x;
  Key *keys, flip;
  u32* places;

  __device__ void operator()(u32 i) const {
    const Value value = x[i] == Value(0) ? Value(0) : x[i];
    keys[i] = (value != value ? Key(-1) : cub::Traits<Value>::TwiddleIn(reinterpret_cast<const Key&>(value))) ^ flip;
    places[i] = i;
  }
};

struct FindRow {
  const u32* places;
  u32 *rows, n;

  __device__ void operator()(u32 i) const { rows[i] = places[i] / n; }
};

struct Finish {
  const Value* x;
  const u32* places;
  Value* values;
  int64* indices;
  u32 n;

  __device__ void operator()(u32 i) const { values[i] = x[places[i]], indices[i] = places[i] % n; }
};

// With no workspace, it only sets *bytes to the size that it needs.
EXPORT cudaError_t sort(void* memory, size_t* bytes, cudaStream_t stream, const Value* x, Value* values,
                        int64* indices, int64 rows, int64 n, int64 descending) try {
  const u32 count = rows * n;
  // Our three arrays, Thrust's second copy of two, and under two bytes an element of bookkeeping.
  if (!memory) return *bytes = count * (2 * std::max(sizeof(Key), sizeof(u32)) + 14) + (1 << 20), cudaSuccess;

  Workspace workspace{static_cast<char*>(memory), static_cast<char*>(memory) + *bytes};
  Key* keys = workspace.take<Key>(count);
  u32 *places = workspace.take<u32>(count), *row_of = workspace.take<u32>(count);
  const auto policy = thrust::cuda::par_nosync(workspace).on(stream);
  const thrust::counting_iterator<u32> all(0);

  thrust::for_each_n(policy, all, count, Prepare{x, keys, Key(-descending), places});
  thrust::stable_sort_by_key(policy, keys, keys + count, places);
  if (rows > 1) {
    thrust::for_each_n(policy, all, count, FindRow{places, row_of, u32(n)});
    thrust::stable_sort_by_key(policy, row_of, row_of + count, places);
  }
  thrust::for_each_n(policy, all, count, Finish{x, places, values, indices, u32(n)});
  return cudaSuccess;
} catch (const thrust::system_error& error) {
  return cudaError_t(error.code().value());
} catch (const std::bad_alloc&) {
  return cudaErrorMemoryAllocation;
}
