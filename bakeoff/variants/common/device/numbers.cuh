// Elements as numbers: the types that a sum is taken and returned in, and the conversions.
#pragma once
#include "keys.cuh"

using Sum = Either<!IS_FLOAT, u64, Either<WIDE, double, float>::Type>::Type;
using Result = Either<IS_FLOAT, Bits, u64>::Type;
constexpr bool IS_HALF = DTYPE::INFINITE == float16::INFINITE;

#ifdef __CUDA_ARCH__
DEVICE float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE u16 to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

DEVICE Sum widen(Bits bits) {
  if constexpr (!IS_FLOAT) return WIDE ? i64(bits) : i64(int(bits));
  else if constexpr (WIDE) return __longlong_as_double(bits);
  else if constexpr (IS_HALF) return from_half(bits);
  else return __uint_as_float(u32(bits) << (32 - KEY_BITS) % 32);
}

DEVICE Result narrow(Sum sum) {
  if constexpr (!IS_FLOAT) return sum;
  else if constexpr (WIDE) return __double_as_longlong(sum);
  else if constexpr (IS_HALF) return to_half(sum);
  const u32 bits = __float_as_uint(sum);
  if constexpr (KEY_BITS == 32) return bits;
  return sum != sum ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // bfloat16, to nearest even
}
