// Where the rows of a strided tensor lie. Python packs this in rows.py.
#pragma once
#include "base.cuh"

constexpr int OUTER_DIMS = 5;

struct Rows {
  i64 count;  // of rows
  i64 step;   // between the elements of a row
  i64 inner;  // the product of the sizes after dim
  i64 dims;   // in use below: the other dimensions, merged where they can be, innermost first
  i64 sizes[OUTER_DIMS], strides[OUTER_DIMS];

  // The loop is not unrolled, since a jump over much code misses the instruction cache, which shows in a short kernel.
  DEVICE i64 offset(i64 row) const {
    i64 offset = 0, stride = strides[0];
#pragma unroll 1
    for (int d = 1; d < dims; stride = strides[d++]) {
      const i64 outer = divide(row, sizes[d - 1]);
      offset += (row - outer * sizes[d - 1]) * stride;
      row = outer;
    }
    return offset + row * stride;
  }

  // Where a row starts in a contiguous output whose dim has this length. Its step there is `inner`.
  DEVICE i64 output_offset(i64 row, i64 length) const {
    if (inner == 1) return row * length;
    return row + i64(divide(row, inner)) * inner * (length - 1);
  }
};
