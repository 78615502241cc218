// The element type, chosen by the macro DTYPE, and the unsigned keys that order it.
#pragma once
#include "base.cuh"

// Elements are handled as their bits. INFINITE is the bits of +inf, or 0 for an integer type.
template <class B, B INF, bool HAS_SIGN = true> struct Format {
  using Bits = B;
  static constexpr B INFINITE = INF;
  static constexpr bool IS_SIGNED = HAS_SIGN;
};
using float16 = Format<u16, 0x7c00>;
using bfloat16 = Format<u16, 0x7f80>;
using float32 = Format<u32, 0x7f800000u>;
using float64 = Format<u64, 0x7ff0000000000000ull>;
using int8 = Format<u8, 0>;
using uint8 = Format<u8, 0, false>;
using int16 = Format<u16, 0>;
using int32 = Format<u32, 0>;
using int64 = Format<u64, 0>;

using Bits = DTYPE::Bits;
using Key = Either<sizeof(Bits) == 8, u64, u32>::Type;
constexpr int KEY_BITS = 8 * sizeof(Bits);
constexpr bool WIDE = KEY_BITS == 64;
constexpr bool IS_FLOAT = DTYPE::INFINITE != 0;
constexpr Key SIGN = Key(1) << (KEY_BITS - 1);
constexpr Key LAST_KEY = SIGN | (SIGN - 1);

// Keys ascend with the values. Every NaN is the last key, and -0.0 has the key of +0.0.
DEVICE Key to_key(Bits bits) {
  if constexpr (!IS_FLOAT) return bits ^ SIGN * DTYPE::IS_SIGNED;
#ifdef __CUDA_ARCH__
  // The same in three instructions. On a GPU, adding zero turns -0.0 into +0.0 and every NaN into 0x7fffffff.
  if constexpr (DTYPE::INFINITE == float32::INFINITE || DTYPE::INFINITE == bfloat16::INFINITE) {
    constexpr int SHORT_OF_WORD = KEY_BITS == 16 ? 16 : 0;
    const int sum = __float_as_int(__fadd_rn(__uint_as_float(u32(bits) << SHORT_OF_WORD), 0.0f));
    return (u32(abs(sum)) | (~sum & 0x80000000u)) >> SHORT_OF_WORD;
  }
#endif
  const Key magnitude = bits & (SIGN - 1);
  return magnitude > DTYPE::INFINITE ? LAST_KEY : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
}

// Whether several bit patterns share this key, so that from_key may not give the original.
DEVICE bool is_ambiguous(Key key) { return IS_FLOAT && (key == SIGN || key == LAST_KEY); }

DEVICE Bits from_key(Key key) {
  if constexpr (!IS_FLOAT) return key ^ SIGN * DTYPE::IS_SIGNED;
  return key & SIGN ? key - SIGN : (SIGN - key) | SIGN;
}

DEVICE int leading_zeros(Key key) { return WIDE ? __clzll(key) : __clz(u32(key)); }
