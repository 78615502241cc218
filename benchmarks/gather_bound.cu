// The least that any gather does: a thread reads an index, then the element, and writes that.
extern "C" __global__ void gather(const int* x, const long long* index, int* out) { out[threadIdx.x] = x[index[threadIdx.x]]; }

// With no index to wait for.
extern "C" __global__ void copy(const int* x, const long long* index, int* out) { out[threadIdx.x] = x[threadIdx.x]; }

// Reads one word in every `gap`.
extern "C" __global__ void touch(const int* x, int* out, unsigned gap) {
  int any = 0;
#pragma unroll
  for (int u = 0; u < 4; u++) any |= x[((blockIdx.x * 4ull + u) * blockDim.x + threadIdx.x) * gap];
  if (any) *out = any;
}
