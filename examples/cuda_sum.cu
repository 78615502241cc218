// A thread for each output of a contiguous (outer, n, inner) tensor. BLOCK is set by cuda_sum.py.
extern "C" __global__ void sum_columns(const float* x, float* out, long long outputs, long long n, long long inner) {
  const long long output = blockIdx.x * (long long)BLOCK + threadIdx.x;
  if (output >= outputs) return;
  const float* column = x + output / inner * n * inner + output % inner;
  float sum = 0;
  for (long long i = 0; i < n; i++) sum += column[i * inner];
  out[output] = sum;
}
