// CUB's top-k on contiguous rows, unsorted. LONGEST is the bound on n that DeviceBatchedTopK is specialised
// for, or 0 for DeviceTopK, which takes one row a call.
#if LONGEST
#include <cub/device/device_batched_topk.cuh>
#else
#include <cub/device/device_topk.cuh>
#endif
#include <cuda/iterator>
#include <cuda/stream>

#include "../common/device/cub_library.cuh"

namespace execution = cuda::execution;

#if LARGEST
#define PAIRS MaxPairs
#else
#define PAIRS MinPairs
#endif

// With no workspace, it only sets *bytes to the size that it needs.
EXPORT cudaError_t topk(void* workspace, size_t* bytes, cudaStream_t stream, const Value* x, Value* values,
                        int64* indices, int64 rows, int64 n, int64 k);

#if LONGEST
template <class T> static auto each_row(T* data, int64 length) {
  return cuda::make_strided_iterator(cuda::make_counting_iterator(data), length);
}

cudaError_t topk(void* workspace, size_t* bytes, cudaStream_t stream, const Value* x, Value* values,
                 int64* indices, int64 rows, int64 n, int64 k) {
  const auto freedoms = execution::require(execution::determinism::not_guaranteed, execution::tie_break::unspecified,
                                           execution::output_ordering::unsorted);
  const auto bounded = [](int64 size) { return cuda::args::immediate{int32(size), cuda::args::bounds<1, LONGEST>()}; };
  return cub::DeviceBatchedTopK::PAIRS(workspace, *bytes, each_row(x, n), each_row(values, k),
                                       cuda::make_constant_iterator(cuda::make_counting_iterator(int32(0))),
                                       each_row(indices, k), bounded(n), bounded(k), rows,
                                       cuda::std::execution::env{cuda::stream_ref{stream}, freedoms});
}

#else
cudaError_t topk(void* workspace, size_t* bytes, cudaStream_t stream, const Value* x, Value* values,
                 int64* indices, int64 rows, int64 n, int64 k) {
  const auto freedoms = execution::require(execution::determinism::not_guaranteed, execution::output_ordering::unsorted);
  for (int64 row = 0; row < (workspace ? rows : 1); row++) {
    const cudaError_t error = cub::DeviceTopK::PAIRS(
        workspace, *bytes, x + row * n, values + row * k, cuda::make_counting_iterator(std::uint32_t(0)),
        indices + row * k, std::uint32_t(n), std::uint32_t(k), cuda::std::execution::env{cuda::stream_ref{stream}, freedoms});
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}
#endif
