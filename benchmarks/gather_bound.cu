// The least that any gather does: it reads an index, then the element, and writes that.
extern "C" __global__ void gather_one(const int* x, const long long* index, int* out) { *out = x[*index]; }
