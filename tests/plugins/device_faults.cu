// Copies a row's winners, with one of two real faults.
extern "C" __global__ void copy_rounding_up(const float* from, float* to, long long count) {
  const long long i = blockIdx.x * 64ll + threadIdx.x;
  if (i < (count + 3) / 4 * 4) to[i] = from[i < count ? i : 0];
}

extern "C" __global__ void assert_short(long long n) { assert(n <= 1000); }

// Neighbours in different warps swap through shared memory, with no barrier between the write and the read.
extern "C" __global__ void race(float* sink) {
  __shared__ float passed[64];
  passed[threadIdx.x] = threadIdx.x;
  sink[threadIdx.x] = passed[63 - threadIdx.x];
}
