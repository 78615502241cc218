// A gather with its work taken out: it reads one word of each line that is needed, and writes as many bytes as the output has.
// `lines` has the numbers of those lines in ascending order, and stands for the index. If it is null, every line is read.
// As in any gather, no store can go before a load of the source. Threads with no line of their own share one for each block.
extern "C" __global__ void move(const unsigned* x, const unsigned* lines, unsigned count, uint4* out, unsigned vectors) {
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  const unsigned borrowed = __umulhi(blockIdx.x * 0x9e3779b1u, count);
  unsigned numbers[EACH], word = 0;
#pragma unroll
  for (int e = 0; e < EACH; e++) numbers[e] = first + e * threads < count ? first + e * threads : borrowed;
#pragma unroll
  for (int e = 0; e < EACH; e++) numbers[e] = lines ? __ldg(lines + numbers[e]) : numbers[e];
#pragma unroll
  for (int e = 0; e < EACH; e++) word |= __ldg(x + numbers[e] * 16ull);
  // No word of the source has this value, but the loads must have arrived before a thread can know that.
  if (word == 0x7fc12345) out[0].x = word;
#pragma unroll
  for (int e = 0; e < EACH; e++)
    if (first + e * threads < vectors) out[first + e * threads] = {word, word, word, word};
}
