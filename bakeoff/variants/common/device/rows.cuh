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

  // Unrolled, since a variable index would make each thread copy this struct to local memory.
  DEVICE i64 offset(i64 row) const {
    if (dims == 1) return row * strides[0];
    i64 offset = 0;
#pragma unroll
    for (int d = 0; d < OUTER_DIMS; d++) {
      if (d >= dims) break;
      const i64 outer = d + 1 < dims ? divide(row, sizes[d]) : 0;
      offset += (row - outer * sizes[d]) * strides[d];
      row = outer;
    }
    return offset;
  }

  // Where a row starts in a contiguous output whose dim has this length. Its step there is `inner`.
  DEVICE i64 output_offset(i64 row, i64 length) const {
    if (inner == 1) return row * length;
    return row + i64(divide(row, inner)) * inner * (length - 1);
  }
};
