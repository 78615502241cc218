// CUB's stable sorts on contiguous rows, carrying 32-bit indices that a last pass widens.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cuda/iterator>

#include "../common/device/cub_library.cuh"

__global__ void number_rows(int32* indices, int64 count, std::uint32_t n) {
  const int64 i = blockIdx.x * 256ll + threadIdx.x;
  if (i < count) indices[i] = std::uint32_t(i) % n;
}

__global__ void widen(const int32* from, int64* to, int64 count) {
  const int64 i = blockIdx.x * 256ll + threadIdx.x;
  if (i < count) to[i] = from[i];
}

template <class... Arguments> static cudaError_t sort_pairs(bool descending, Arguments&&... arguments) {
#if SEGMENTED
  using Sort = cub::DeviceSegmentedSort;
  return descending ? Sort::StableSortPairsDescending(arguments...) : Sort::StableSortPairs(arguments...);
#else
  using Sort = cub::DeviceRadixSort;
  return descending ? Sort::SortPairsDescending(arguments...) : Sort::SortPairs(arguments...);
#endif
}

// With no workspace, it only sets *bytes to the size that it needs. `narrow` holds two indices an element.
EXPORT cudaError_t sort(void* workspace, size_t* bytes, cudaStream_t stream, const Value* x, Value* values,
                        int64* indices, int32* narrow, int64 rows, int64 n, int64 descending) {
  const int64 count = rows * n, blocks = (count + 255) / 256;
  int32* sorted = narrow + count;
  const int64 numbered = SEGMENTED ? count : n;
  if (workspace) number_rows<<<(numbered + 255) / 256, 256, 0, stream>>>(narrow, numbered, n);
#if SEGMENTED
  const auto starts = cuda::make_strided_iterator(cuda::make_counting_iterator(int32(0)), int32(n));
  cudaError_t error = sort_pairs(descending, workspace, *bytes, x, values, narrow, sorted, count, rows, starts, starts + 1, stream);
#else
  cudaError_t error = cudaSuccess;
  for (int64 at = 0; at < (workspace ? count : n) && !error; at += n)
    error = sort_pairs(descending, workspace, *bytes, x + at, values + at, narrow, sorted + at, int32(n), 0, 8 * int(sizeof(Value)), stream);
#endif
  if (error || !workspace) return error;
  widen<<<blocks, 256, 0, stream>>>(sorted, indices, count);
  return cudaGetLastError();
}
