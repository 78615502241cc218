// A gather with its work taken out: it reads one word of each line that is needed, and writes as many bytes as the output has.
// `lines` has the numbers of those lines in ascending order, and stands for the index. If it is null, every line is read.
template <int EACH> __device__ void move(const unsigned* x, const unsigned* lines, unsigned count, uint4* out, unsigned vectors) {
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  unsigned numbers[EACH], word = 0;
#pragma unroll
  for (int e = 0; e < EACH; e++) numbers[e] = min(first + e * threads, count - 1);
  if (first < count) {
#pragma unroll
    for (int e = 0; e < EACH; e++) numbers[e] = lines ? __ldg(lines + numbers[e]) : numbers[e];
#pragma unroll
    for (int e = 0; e < EACH; e++) word |= __ldg(x + numbers[e] * 16ull);
  }
  // No word of the source has this value, but the loads must have arrived before a thread can know that.
  if (word == 0x7fc12345) out[0].x = word;
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (first + e * threads < vectors) out[first + e * threads] = {word, word, word, word};
}

extern "C" __global__ void move_1(const unsigned* x, const unsigned* lines, unsigned count, uint4* out, unsigned vectors) {
  move<1>(x, lines, count, out, vectors);
}

extern "C" __global__ void move_4(const unsigned* x, const unsigned* lines, unsigned count, uint4* out, unsigned vectors) {
  move<4>(x, lines, count, out, vectors);
}
