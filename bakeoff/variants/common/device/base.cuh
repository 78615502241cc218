// Integer names and the few instructions that depend on the architecture.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

template <bool CONDITION, class A, class B> struct Either { using Type = A; };
template <class A, class B> struct Either<false, A, B> { using Type = B; };

// What moves this many bytes in one instruction.
template <int SIZE> struct WordOf { using Type = uint4; };
template <> struct WordOf<1> { using Type = u8; };
template <> struct WordOf<2> { using Type = u16; };
template <> struct WordOf<4> { using Type = u32; };
template <> struct WordOf<8> { using Type = u64; };
template <int SIZE> using Word = typename WordOf<SIZE>::Type;

template <class T> DEVICE constexpr T least(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE constexpr T most(T a, T b) { return a < b ? b : a; }
DEVICE constexpr int log2_of(u64 power) { return power > 1 ? 1 + log2_of(power / 2) : 0; }

// Rounds up, and cannot overflow.
DEVICE constexpr u32 divide_up(u32 a, u32 b) { return a / b + (a % b != 0); }

// A 64-bit division costs about five 32-bit ones, and is seldom needed.
DEVICE u64 divide(u64 a, u64 b) { return (a | b) >> 32 ? a / b : u32(a) / u32(b); }

// The same value, which the compiler must now keep whole, and cannot fold into the arithmetic that uses it.
template <class T> DEVICE T opaque(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8) asm("" : "+l"(x));
  else asm("" : "+r"(x));
#endif
  return x;
}

// A short kernel gains from the macro DENSE_ROWS, which leaves out the code for other layouts.
#ifndef DENSE_ROWS
#define DENSE_ROWS 0
#endif

// The address start + i * step in global memory, in one multiply-add where the step is known and in two where it is not.
template <class T> DEVICE T* element(T* start, u32 i, i64 step) {
#ifdef __CUDA_ARCH__
  const i64 step_bytes = DENSE_ROWS ? step * i64(sizeof(T)) : opaque(step * i64(sizeof(T)));
  return static_cast<T*>(__cvta_global_to_generic(opaque(__cvta_generic_to_global(start)) + i * step_bytes));
#else
  return start + i * step;
#endif
}

// N values moved by one instruction, or by several of 16 bytes.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

extern __shared__ __align__(16) u8 dynamic_shared[];
template <class T> DEVICE T& shared_as() { return *reinterpret_cast<T*>(dynamic_shared); }

// For a kernel launched with `overlap`: wait until the previous one has finished and its writes are visible.
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets a kernel launched with `overlap` take its seats, so that its start-up hides behind this one.
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Both, as a kernel in the middle of a chain begins.
DEVICE void join_chain() {
  admit_next_kernel();
  await_previous_kernel();
}

// Starts to fetch a line that will be needed later. After a long read, even its address translation is cold.
DEVICE void warm(const void* line) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
#endif
}

// Scrambles a counter, for sampling that no regular pattern in the data can follow.
DEVICE u32 scramble(u32 x) {
  x = (x + 0x632be5abu) * 0x9e3779b1u;
  x = (x ^ x >> 15) * 0x85ebca77u;
  return (x ^ x >> 13) * 0xc2b2ae3du;
}

// The i-th of `count` samples of [0, n): one from each of `count` equal strata, so no two are the same.
DEVICE u32 sample_position(u32 i, u32 count, u32 n, u32 salt) {
  const u32 width = n / count, wider = n % count;
  const u32 begin = i * width + least(i, wider);
  return begin + __umulhi(scramble(i + salt * 0x10001u), width + (i < wider));
}
